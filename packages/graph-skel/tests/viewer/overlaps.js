// Everything that collides in the diagram, measured on the rendered SVG alone.
() => {
  const svg = document.querySelector("svg");
  const all = (selector, root = svg) => [...root.querySelectorAll(selector)];
  const boxOf = (element) => element.getBoundingClientRect();
  const meet = (a, b, slack) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > slack &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > slack;
  const inside = (a, b) =>
    a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  const faults = [];

  const boxes = all(".supernode, .logit, .token, .context, .caption text").map((element) => [
    element.textContent,
    boxOf(element),
  ]);
  boxes.forEach(([name, box], i) => {
    if (!inside(box, boxOf(svg))) faults.push(`${name} leaves the picture`);
    for (const [other, otherBox] of boxes.slice(i + 1))
      if (meet(box, otherBox, 0)) faults.push(`${name} meets ${other}`);
  });
  for (const card of all(".supernode, .logit, .token")) {
    const front = boxOf(all("rect", card).at(-1));
    for (const text of all("text", card))
      if (!inside(boxOf(text), front)) faults.push(`${text.textContent} leaves its card`);
  }
  for (const path of all(":is(.edge, .tie) path[stroke]")) {
    const [length, toScreen] = [path.getTotalLength(), path.getScreenCTM()];
    for (let along = 3; along < length - 3; along += 15) {
      const { x, y } = path.getPointAtLength(along).matrixTransform(toScreen);
      const hit = boxes.find(([, box]) => inside({ left: x, right: x, top: y, bottom: y }, box));
      if (hit) faults.push(`${path.parentNode.textContent} crosses ${hit[0]}`);
    }
  }
  return faults;
};
