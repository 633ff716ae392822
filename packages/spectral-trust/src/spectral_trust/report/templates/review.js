// The review page: marking verdicts right or wrong, keeping the marks, and downloading labels.
const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const storedText = (number) => data.texts[number].map(([from, to]) => data.pieces.slice(from, to).join("")).join("");

// What is kept is a row's label, under a hash of the row. So it stays true, and is found again,
// when the rows are scored anew with another threshold. No text is stored.
// The tab's history holds a copy, since a browser may refuse or drop the storage of a local file.
const inThisTab = { ...history.state };
let isStorageBroken = false;

function remembered(name) {
  let stored = null;
  try {
    stored = localStorage.getItem(`spectral-trust:${name}`);
  } catch {
    isStorageBroken = true;
  }
  return (isStorageBroken ? (inThisTab[name] ?? stored) : (stored ?? inThisTab[name])) || null;
}

/** What is taken back is stored as "", so that another tab's copy does not bring it back. */
function remember(name, value) {
  if (remembered(name) === value) return;
  inThisTab[name] = value ?? "";
  try {
    localStorage.setItem(`spectral-trust:${name}`, value ?? "");
  } catch {
    isStorageBroken = true;
    find("#unsaved").hidden = false;
  }
  try {
    history.replaceState(inThisTab, "");
  } catch {
    // Safari limits how often this may be done. The next call stores it all.
  }
}

/** The label that a row gets if its verdict is right, or wrong: "1" for hallucinated. */
const labelIf = (row, isRight) => (row.flagged === isRight ? "1" : "0");

function drawRow(row) {
  const article = Object.assign(element("article"), { tabIndex: -1 });
  const passages = () => data.contexts[row.context].map((one) => ({ ...one, text: storedText(one.text) }));
  const withQuestion = (one) => ({ ...one, question: one.question === undefined ? "" : storedText(one.question) });
  const drawn = drawAnswer(article, { ...withQuestion(row), turns: row.turns?.map(withQuestion) }, passages);
  const view = { row, article, ...drawn };
  view.buttons = [true, false].map((isRight) => {
    const button = element("button", isRight ? "right" : "wrong", isRight ? "Right" : "Wrong");
    button.onclick = () => mark(view, remembered(row.key) === labelIf(row, isRight) ? null : isRight);
    return button;
  });
  view.header.prepend(element("h2", "", `Row ${row.id}`));
  view.header.append(element("span", "review", element("span", "muted", "This verdict is"), ...view.buttons));
  for (const kind of ["focusin", "click"]) article.addEventListener(kind, () => select(view));
  return view;
}

const worstFirst = data.rows.map(drawRow);
const pageKey = worstFirst.map(({ row }) => row.key).sort()[0];
let [views, current] = [worstFirst, null];

function select(view) {
  current?.article.classList.remove("current");
  view.article.classList.add("current");
  current = view;
  remember(`at:${pageKey}`, view.row.key);
}

function goTo(view) {
  if (!view) return;
  select(view);
  view.showContext();
  view.article.focus({ preventScroll: true });
  view.article.scrollIntoView();
}

function mark(view, isRight) {
  remember(view.row.key, isRight === null ? null : labelIf(view.row, isRight));
  showMarks();
}

function showMarks() {
  let [marked, wrong] = [0, 0];
  for (const { row, buttons } of views) {
    const label = remembered(row.key);
    buttons[0].setAttribute("aria-pressed", label === labelIf(row, true));
    buttons[1].setAttribute("aria-pressed", label === labelIf(row, false));
    marked += label !== null;
    wrong += label === labelIf(row, false);
  }
  find("#count").textContent = `${marked} of ${views.length} marked, ${wrong} wrong`;
  find("#download").disabled = !marked;
}

function arrange() {
  // A row's key is a hash, so its order is random, and the same after a reload.
  views = find("#random").checked ? [...worstFirst].sort((a, b) => (a.row.key < b.row.key ? -1 : 1)) : worstFirst;
  find("main").replaceChildren(...views.map((view) => view.article));
  for (const view of views) view.hideContext(); // moving a box resets its scrolling
  for (const view of views) nearby.unobserve(view.article), nearby.observe(view.article);
}

// A row's line was written by Python, and is never parsed here: that would round a long id.
function download() {
  const marked = views.map(({ row }) => row).filter((row) => remembered(row.key) !== null);
  const lines = marked.map((row) => `${storedText(row.line).slice(0, -1)}, "label": ${remembered(row.key)}}\n`);
  const link = Object.assign(element("a"), { download: "labelled.jsonl" });
  link.href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

// Only the contexts near the screen are drawn, since a thousand long ones would stall the page.
const viewOf = new Map(views.map((view) => [view.article, view]));
const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) viewOf.get(target)[isIntersecting ? "showContext" : "hideContext"]();
  },
  { rootMargin: "600px" },
);

function isOnScreen({ article }) {
  const { top, bottom } = article.getBoundingClientRect();
  return bottom > find("nav").getBoundingClientRect().bottom + 20 && top < innerHeight - 20;
}

const neighbour = (by) => views[views.indexOf(current) + by];
const KEYS = {
  j: () => goTo(neighbour(1)),
  k: () => goTo(neighbour(-1)),
  r: () => (mark(current, true), goTo(neighbour(1))),
  w: () => (mark(current, false), goTo(neighbour(1))),
  u: () => mark(current, null),
  n: () => current.step(1),
  p: () => current.step(-1),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!Object.hasOwn(KEYS, key) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.repeat && "rw".includes(key)) return;
  event.preventDefault();
  // After scrolling away, a key first chooses the row in view: it must not mark one out of sight.
  if (isOnScreen(current)) KEYS[key]();
  else goTo(views.find(isOnScreen) ?? current);
});
find("#download").onclick = download;
find("#random").onchange = () => {
  remember(`random:${pageKey}`, find("#random").checked ? "1" : null);
  arrange();
  goTo(views[0]);
};
addEventListener("storage", showMarks); // another tab has marked a row

find("#random").checked = remembered(`random:${pageKey}`) !== null;
arrange();
showMarks();
history.scrollRestoration = "manual";
const resumed = views.find(({ row }) => row.key === remembered(`at:${pageKey}`)) ?? views[0];
(resumed === views[0] ? select : goTo)(resumed);
