/** Draw each head's eigenvalues in ascending order, with a ring on its Fiedler value. */
function drawSpectra(svg, heads) {
  svg.replaceChildren();
  const drawn = heads.filter((head) => head.spectrum);
  if (!drawn.length) return;
  const [width, height] = [widthOf(svg), svg.clientHeight];
  const last = Math.max(...drawn.map((head) => head.indices.at(-1)));
  const levels = ticks(Math.max(...drawn.flatMap((head) => head.spectrum)) || 1, 4);
  const x = (index) => 52 + ((width - 66) * index) / last;
  const y = (value) => height - 40 - ((height - 50) * value) / levels.at(-1);
  for (const level of levels) {
    add(svg, "line", { x1: 44, x2: width, y1: y(level), y2: y(level), stroke: "var(--rule)" });
    add(svg, "text", { x: 40, y: y(level) + 4, "text-anchor": "end" }, level);
  }
  for (const index of ticks(last, 5, 1).filter((index) => index <= last)) {
    add(svg, "text", { x: x(index), y: height - 22, "text-anchor": "middle" }, index);
  }
  const below = { x: width / 2, y: height - 4, "text-anchor": "middle" };
  add(svg, "text", below, "Eigenvalues in order; the ring is fiedler_value");
  for (const { indices, spectrum, colour } of drawn) {
    const points = spectrum.map((value, i) => [x(indices[i]), y(value)]);
    add(svg, "polyline", { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 1.6 });
    if (points.length <= 80) for (const [cx, cy] of points) add(svg, "circle", { cx, cy, r: 2.4, fill: colour });
    add(svg, "circle", { cx: points[1][0], cy: points[1][1], r: 6, fill: "none", stroke: colour });
  }
}
