// Draws a verdict beside its context, for the review page and the server's paste page.
// Offsets count code points, and JavaScript's strings count UTF-16 units, so texts are sliced as
// arrays of characters. No text is ever read as markup.
function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const percent = (probability, digits = 0) => `${+(100 * probability).toFixed(digits)}%`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const shortened = (text) => (text.length > 70 ? `${[...text].slice(0, 70).join("")}…` : text);
const textBlock = (tag, className, ...children) => Object.assign(element(tag, className, ...children), { dir: "auto" });

/** Make `node` call `action` on a click, Enter or the space bar. */
function pressable(node, action) {
  Object.assign(node, { tabIndex: 0, role: "button", onclick: action });
  node.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    action();
  });
  return node;
}

function verdictLine(verdict) {
  const what = verdict.sentences ? "hold something unsupported" : "be hallucinated";
  const threshold = verdict.threshold == null ? "" : `; the threshold is ${percent(verdict.threshold, 2)}`;
  // Rounded away from the threshold, so that the two numbers never seem to disagree with the flag.
  const shown = (verdict.flagged ? Math.ceil : Math.floor)(1000 * verdict.probability) / 1000;
  return [
    element("span", verdict.flagged ? "verdict flagged" : "verdict", verdict.flagged ? "Flagged" : "Not flagged"),
    element("span", "muted", `${percent(shown, 1)} likely to ${what}${threshold}`),
  ];
}

/** The whole context in a box that scrolls. `passages()` gives {title, text, index, message}. */
class ContextPanel {
  constructor(passages) {
    this.passages = passages;
    this.about = Object.assign(element("p", "about"), { ariaLive: "polite" });
    this.box = Object.assign(element("div", "passages"), { tabIndex: 0, role: "region", ariaLabel: "The context" });
    this.node = element("aside", "source", this.about, this.box);
    this.chosen = {};
  }

  /** `chosen` is a `sentence` of the turn at `position`, or else a cited `passage`. */
  draw() {
    const { sentence, position = Infinity, passage } = this.chosen;
    const passages = this.passages();
    const quoted = sentence?.evidence && locate(passages, sentence.evidence);
    let [target, isLater] = [null, false];
    const sections = passages.map((one) => {
      isLater ||= one.message > position;
      const body = textBlock("div", "", one.text);
      const title = element("h3", "", capital(one.title), isLater ? " (after this turn)" : "");
      const section = element("section", isLater ? "later" : "", title, body);
      if (one === quoted?.passage) {
        target = element("b", "", sentence.evidence.text);
        body.replaceChildren(one.text.slice(0, quoted.start), target, one.text.slice(quoted.start + sentence.evidence.text.length));
      } else if (passage !== undefined && one.index === passage) {
        target = Object.assign(section, { className: "cited" });
      }
      return section;
    });
    this.box.replaceChildren();
    for (const section of sections) this.box.append(section);
    this.about.textContent = this.chosen.about ?? (sentence ? aboutSentence(sentence, quoted) : "What the model was given");
    const above = target?.tagName === "B" ? this.box.clientHeight / 3 : 0;
    this.box.scrollTop = target ? target.offsetTop - above : 0;
  }

  /** Let go of the text, but keep the room that it took, so that the page does not jump. */
  clear() {
    if (this.box.firstChild) this.box.style.minHeight = `${this.box.offsetHeight}px`;
    this.box.replaceChildren();
  }
}

/** The passage that holds `evidence`, and where. Several results of tools can share an index. */
function locate(passages, { passage: index, start, text }) {
  for (const passage of passages.filter((one) => one.index === index)) {
    const hasPairs = /[\ud800-\udbff]/.test(passage.text);
    const at = hasPairs ? [...passage.text].slice(0, start).join("").length : start;
    if (passage.text.startsWith(text, at)) return { passage, start: at };
  }
  const passage = passages.find((one) => one.text.includes(text));
  return passage && { passage, start: passage.text.indexOf(text) };
}

function aboutSentence({ status, probability, evidence }, quoted) {
  const chance = `${percent(probability)} likely unsupported`;
  const place = quoted?.passage.title ?? "the context";
  if (status === "no_claim") return `No claim (${chance}).`;
  if (!evidence) return `${status ? capital(status) : "This sentence"} (${chance}). Nothing in the context bears on it.`;
  if (status === "contradicted" || status === "supported") return `${capital(status)} by ${place} (${chance}).`;
  return `${status ? "Unsupported" : "This sentence"} (${chance}). The nearest statement is in ${place}.`;
}

function citationText({ text, passage, supports }) {
  if (passage === null) return `${text} names no passage`;
  const finding = supports === null ? "was not read" : supports ? "supports it" : "does not support it";
  return `${text}: passage ${passage + 1} ${finding}`;
}

/** The characters `start` to `end` of a response, with its marks and what was not checked. */
function markedText(characters, start, end, verdict) {
  const within = (parts = []) => parts.filter((part) => part.start < end && part.end > start);
  const [marks, unchecked] = [within(verdict.unsupported), within(verdict.unchecked)];
  const edges = [...marks, ...unchecked].flatMap((part) => [part.start, part.end]).filter((at) => start < at && at < end);
  const cuts = [...new Set([start, ...edges, end])].sort((a, b) => a - b);
  return cuts.slice(1).map((to, place) => {
    const [from, text] = [cuts[place], characters.slice(cuts[place], to).join("")];
    const covers = (part) => part.start <= from && from < part.end;
    const [mark, left] = [marks.find(covers), unchecked.find(covers)];
    if (left) {
      const isWrong = verdict.citations?.some((one) => covers(one) && one.supports === false);
      return Object.assign(element("span", isWrong ? "miscited" : "unchecked", text), { title: left.why });
    }
    return mark ? Object.assign(element("mark", "", text), { title: percent(mark.probability) }) : text;
  });
}

/** One response, with its citations and what was not checked. `sentences` gains its sentences. */
function drawResponse(verdict, sentences, choose) {
  const [characters, answer] = [[...verdict.response], textBlock("p", "answer")];
  let done = 0;
  for (const sentence of verdict.sentences ?? []) {
    const node = element("span", "sentence", ...markedText(characters, sentence.start, sentence.end, verdict));
    if (sentence.status) node.dataset.status = sentence.status.replace("_", " ");
    const chosen = { sentence, position: verdict.position, node };
    sentences.push(chosen);
    answer.append(...markedText(characters, done, sentence.start, verdict), pressable(node, () => choose(chosen)));
    done = sentence.end;
  }
  answer.append(...markedText(characters, done, characters.length, verdict));
  const notes = element("ul", "notes");
  for (const citation of verdict.citations ?? []) {
    const about = `Citation ${citationText(citation)}`;
    const node = element("span", citation.supports === false ? "citation miscited" : "citation", about);
    if (citation.passage !== null) pressable(node, () => choose({ passage: citation.passage, about, node }));
    notes.append(element("li", "", node));
  }
  for (const { why, text } of verdict.unchecked ?? []) {
    if (why !== "citation" || !verdict.citations?.length) notes.append(element("li", "", `Not checked (${why}): ${shortened(text)}`));
  }
  for (const fault of verdict.schema_faults ?? []) notes.append(element("li", "", `Against the schema: ${fault.message}`));
  if (verdict.suspect_argument) notes.append(element("li", "", `The argument to look at first: ${verdict.suspect_argument}`));
  return [answer, notes];
}

/** Fill `parent` with a scored row. Its context is drawn only once `showContext` is called. */
function drawAnswer(parent, row, passages) {
  const [panel, left, sentences] = [new ContextPanel(passages), element("div", "said"), []];
  const press = (chosen) => {
    panel.chosen.node?.setAttribute("aria-pressed", false);
    chosen.node.setAttribute("aria-pressed", true);
    panel.chosen = chosen;
  };
  const choose = (chosen) => {
    press(chosen);
    panel.draw();
    panel.node.scrollIntoView({ block: "nearest" });
  };
  if (row.question && !row.turns) left.append(element("h3", "", "Question"), textBlock("p", "question", row.question));
  for (const turn of row.turns ?? []) {
    const line = turn.error ? [element("span", "muted", `Not checked: ${turn.error}`)] : verdictLine(turn);
    left.append(element("header", "turn", element("h3", "", `Message ${turn.position + 1}`), ...line));
    if (turn.question) left.append(textBlock("p", "question", turn.question));
    if (!turn.error) left.append(...drawResponse(turn, sentences, choose));
  }
  if (!row.turns) left.append(element("h3", "", "Answer"), ...drawResponse(row, sentences, choose));
  const header = element("header", "", ...verdictLine(row));
  parent.replaceChildren(header, element("div", "beside", left, panel.node));
  const isWorse = (a, b) => a.sentence.probability > b.sentence.probability;
  if (sentences.length) press(sentences.reduce((worst, other) => (isWorse(other, worst) ? other : worst)));
  return {
    header,
    showContext: () => panel.box.firstChild || panel.draw(),
    hideContext: () => panel.clear(),
    step(by) {
      if (sentences.length) choose(sentences.at((sentences.indexOf(panel.chosen) + by) % sentences.length));
    },
  };
}
