// Posts the form to /score, and draws the verdict.
const find = (selector) => document.querySelector(selector);
const boxes = [...document.querySelectorAll("textarea")];
const LONG_TEXT = 20000; // characters
let shownFor = null; // the request that the verdict on the page answers

const splitPassages = (text) => text.split(/\n[ \t]*---[ \t]*\n/);
const boxName = (box) => box.parentElement.firstChild.textContent.trim().toLowerCase();

// Wrapped like this, a pasted text is taken as it stands, even if it looks like a list or a chat.
function cell({ value, dataset }) {
  if (dataset.role === "response") return { role: "assistant", content: value };
  return dataset.role === "context" ? splitPassages(value) : value;
}

function requestBody() {
  const row = Object.fromEntries(boxes.map((box) => [box.name, cell(box)]));
  const threshold = find("#threshold").value.trim();
  return JSON.stringify(threshold ? { ...row, threshold: Number(threshold.replace(",", ".")) } : row);
}

/** What the form lacks, and the box to go to; nothing if it can be sent. */
function fault() {
  const empty = boxes.find((box) => box.dataset.role !== "question" && !box.value.trim());
  if (empty) return [`Paste the ${boxName(empty)} first.`, empty];
  const { threshold = 0 } = JSON.parse(requestBody());
  if (threshold === null || threshold < 0 || threshold > 1) {
    return ["The threshold is a number from 0 to 1, such as 0.5.", find("#threshold")];
  }
  if (find("#key") && !/^[!-~]+$/.test(find("#key").value.trim())) {
    return ["Enter the server's key first.", find("#key")];
  }
}

/** Why a reply has no verdict, in the words of this page and not of the API. */
function refusal(status, cause) {
  const known = {
    401: "The key is wrong.",
    408: "The text took too long to upload. Try again.",
    413: "The text is more than this server takes. Shorten the context.",
    503: "The server is busy. Try again in a moment.",
  };
  if (status !== 422 || !cause) return known[status] ?? `The server failed (status ${status}). Try again.`;
  const plain = cause.replace(/\bresponse\b/g, "answer").replace(/past max_length=/, "and this server's limit is ").replace(/\bthe row\b/, "the text");
  return `Not checked: ${plain}.`;
}

async function send(body) {
  const headers = { "Content-Type": "application/json" };
  if (find("#key")) headers.Authorization = `Bearer ${find("#key").value.trim()}`;
  const reply = await fetch("score", { method: "POST", headers, body }).catch(() => {
    throw new Error("The server cannot be reached. Is it still running?");
  });
  const row = await reply.json().catch(() => ({})); // a proxy may answer with a page
  if (!reply.ok || row.probability === undefined) throw new Error(refusal(reply.status, row.error));
  return row;
}

/** The boxes that may hold evidence, as `drawAnswer` takes them. */
function passages() {
  const context = boxes.find((box) => box.dataset.role === "context");
  const texts = context ? splitPassages(context.value) : [];
  const prompts = boxes.filter((box) => box.dataset.role === "prompt");
  return [
    ...texts.map((text, index) => ({ index, text, title: texts.length > 1 ? `passage ${index + 1}` : "the context" })),
    ...prompts.map((box) => ({ text: box.value, title: `the ${boxName(box)}` })),
  ];
}

function say(text, isError = false) {
  find("#status").textContent = text;
  find("#status").classList.toggle("error", isError);
}

function markStale() {
  const isStale = shownFor !== null && shownFor !== requestBody();
  find("#stale").hidden = !isStale;
  find("article").classList.toggle("stale", isStale);
}

/** Says that the check is running, and for how long it has. Returns what stops that. */
function showWork(size) {
  const started = Date.now();
  const what = size > LONG_TEXT ? `Checking a long text, ${size.toLocaleString("en")} characters` : "Checking";
  say(`${what}…`);
  const timer = setInterval(() => say(`${what}… ${Math.round((Date.now() - started) / 1000)} s`), 1000);
  return () => clearInterval(timer);
}

async function check() {
  const [body, context, response] = [requestBody(), passages(), find("[data-role=response]").value];
  find("form button").disabled = find("article").hidden = true;
  const stop = showWork(boxes.reduce((size, box) => size + box.value.length, 0));
  try {
    const row = { ...(await send(body)), response };
    find("article").hidden = false;
    drawAnswer(find(".checked"), row, () => context).showContext();
    shownFor = body;
    markStale(); // the text may have been edited during the check
    say("");
    find("article").scrollIntoView({ block: "nearest" });
  } catch (error) {
    say(error.message, true);
  }
  stop();
  find("form button").disabled = false;
}

find("form").addEventListener("input", markStale);
find("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const [message, box] = fault() ?? [];
  if (!message) return check();
  say(message, true);
  box.focus();
});
