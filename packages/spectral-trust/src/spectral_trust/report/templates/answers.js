// Shows the evidence of the sentence that was clicked, or chosen with Enter or the space bar.
function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function showEvidence(sentence) {
  const article = sentence.closest("article");
  for (const other of article.querySelectorAll(".sentence")) {
    other.setAttribute("aria-pressed", other === sentence);
  }
  const { about, before = "", evidence = "", after = "" } = sentence.dataset;
  const source = article.querySelector(".source");
  source.replaceChildren(textElement("span", about, "muted"), before, textElement("b", evidence), after);
  source.scrollIntoView({ block: "nearest" });
}

for (const kind of ["click", "keydown"]) {
  document.addEventListener(kind, (event) => {
    const sentence = event.target.closest(".sentence");
    if (!sentence || (kind === "keydown" && !["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    showEvidence(sentence);
  });
}
