// The small parts that panels are made of.

const byId = (id) => document.getElementById(id);

/** An HTML element. Strings among `children` become text, never markup; false ones are left out. */
function tag(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const button = (text, onclick, properties = {}) =>
  tag("button", { type: "button", onclick, ...properties }, text);
const hint = (text) => tag("p", { className: "hint" }, text);
const remark = (text) => tag("span", { className: "remark" }, text);
const heading = (text, aside) => tag("h3", {}, text, aside && tag("span", {}, aside));
const figure = (value) => String(Number(value.toPrecision(3)));
const facts = (pairs) =>
  tag(
    "dl",
    {},
    pairs.filter(Boolean).map(([term, value]) => [tag("dt", {}, term), tag("dd", {}, value)]),
  );

/**
 * Put `children` into the panel. The same `subject` keeps its scroll position and what is open, and
 * a new one starts at the top. The keyboard's focus stays on its control, or else in the panel.
 */
function showPanel(subject, children) {
  const panel = byId("panel");
  const keyOf = (element) => element.key ?? element.ariaLabel ?? element.textContent;
  const all = (selector) => [...panel.querySelectorAll(selector)];
  const isSame = panel.subject === subject;
  const focused = panel.contains(document.activeElement) && keyOf(document.activeElement);
  const opened = new Set(all("details[open]").map(keyOf));
  const scrolled = panel.scrollTop;

  panel.replaceChildren(...children.flat(Infinity).filter(Boolean));
  panel.subject = subject;
  if (isSame) for (const details of all("details")) details.open = opened.has(keyOf(details));
  panel.scrollTop = isSame ? scrolled : 0;
  if (focused === false) return;
  const same = isSame && all(":enabled, summary").find((control) => keyOf(control) === focused);
  (same || panel).focus({ preventScroll: true });
}

const narrowWindow = matchMedia("(max-width: 760px)");

/** Bring the panel out, or put it away. */
function openPanel(isOpen = true) {
  document.querySelector("aside").hidden = !isOpen;
  byId("toggle").textContent = isOpen ? "Hide panel" : "Show panel";
  byId("toggle").ariaExpanded = isOpen;
}
byId("toggle").onclick = () => openPanel(document.querySelector("aside").hidden);
openPanel(!narrowWindow.matches);

// A click can put another control under the pointer, which the rest of a double click must not press.
let firstClicked;
function guardDoubleClick(event) {
  if (event.detail < 2) firstClicked = event.target;
  if (event.target === firstClicked) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", guardDoubleClick, { capture: true });
// Likewise for Enter that is held down.
addEventListener(
  "keydown",
  (event) => event.repeat && event.key === "Enter" && event.preventDefault(),
);

/** Offer `parts` to the user as a file. */
function saveFile(name, parts, type) {
  const href = URL.createObjectURL(new Blob(parts, { type }));
  tag("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const saveDiagram = (name, text) => saveFile(`${name}.svg`, [text], "image/svg+xml");
