// Posts the form to /score, and draws the verdict. Offsets count code points, and JavaScript's
// strings count UTF-16 units, so texts are sliced as arrays of characters.
const AROUND = 240; // characters of the context on each side of the evidence
const find = (selector) => document.querySelector(selector);
const percent = (probability) => `${Math.round(100 * probability)}%`;
const cut = (characters, start, end) => characters.slice(start, end).join("");

function surroundings(context, { start, end, text }) {
  if (cut(context, start, end) !== text) return { before: "", after: "" }; // it is from another box
  const from = Math.max(start - AROUND, 0);
  return {
    before: (from > 0 ? "…" : "") + cut(context, from, start),
    after: cut(context, end, end + AROUND) + (end + AROUND < context.length ? "…" : ""),
  };
}

function sentenceElement(sentence, marks, answer, context) {
  const element = Object.assign(textElement("span", "", "sentence"), { tabIndex: 0, role: "button" });
  Object.assign(element.dataset, surroundings(context, sentence.evidence), {
    evidence: sentence.evidence.text,
    about: `This sentence: ${percent(sentence.probability)} likely unsupported. The reader relied on this:`,
  });
  let done = sentence.start;
  for (const mark of marks.filter(({ start }) => sentence.start <= start && start < sentence.end)) {
    const marked = Object.assign(textElement("mark", mark.text), { title: percent(mark.probability) });
    element.append(cut(answer, done, mark.start), marked);
    done = mark.end;
  }
  element.append(cut(answer, done, sentence.end));
  return element;
}

function showVerdict(row, answer, context) {
  find(".verdict").textContent = row.flagged ? "Flagged" : "Not flagged";
  find(".verdict").classList.toggle("flagged", row.flagged);
  find("#chance").textContent = `${percent(row.probability)} likely to hold something unsupported`;
  find("#legend").hidden = !row.sentences; // a detector of whole answers has none
  find(".source").replaceChildren();
  find(".answer").replaceChildren();
  let done = 0;
  for (const sentence of row.sentences ?? []) {
    const element = sentenceElement(sentence, row.unsupported, answer, context);
    find(".answer").append(cut(answer, done, sentence.start), element);
    done = sentence.end;
  }
  find(".answer").append(cut(answer, done));
  find("article").hidden = false;
  if (!row.sentences) return;
  const chances = row.sentences.map((sentence) => sentence.probability);
  showEvidence(find(".answer").children[chances.indexOf(Math.max(...chances))]);
}

// Wrapped like this, a pasted text is taken as it stands, even if it looks like a list or a chat.
function cell({ value, dataset }) {
  if (dataset.role === "response") return { role: "assistant", content: value };
  return dataset.role === "context" ? [value] : value;
}

async function check() {
  const characters = (role) => [...(find(`[data-role=${role}]`)?.value ?? "")];
  const [answer, context] = [characters("response"), characters("context")];
  const boxes = [...document.querySelectorAll("textarea")];
  const headers = { "Content-Type": "application/json" };
  if (find("#key")) headers.Authorization = `Bearer ${find("#key").value}`;
  const body = JSON.stringify(Object.fromEntries(boxes.map((box) => [box.name, cell(box)])));
  const reply = await fetch("score", { method: "POST", headers, body });
  const row = await reply.json();
  if (!reply.ok) throw new Error(row.error);
  showVerdict(row, answer, context);
}

find("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  find("button").disabled = find("article").hidden = true;
  find("#status").textContent = "Checking…";
  find("#status").textContent = await check().then(() => "", (error) => `Not checked: ${error.message}`);
  find("button").disabled = false;
});
