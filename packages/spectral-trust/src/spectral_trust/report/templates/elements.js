/** Append a new element to `parent`, in its namespace. The `text` is never read as markup. */
function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** The width to draw to. A window that is being resized may have none for a moment. */
const widthOf = (svg) => Math.max(svg.clientWidth, 200);

/** Round tick values from 0 to the first at or past `top`, about `count` of them. */
function ticks(top, count, smallestStep = 0) {
  const unit = 10 ** Math.floor(Math.log10(top / count));
  const step = Math.max(smallestStep, unit * [1, 2, 5, 10].find((m) => m * unit * count >= top));
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, i) => +(i * step).toPrecision(6));
}
