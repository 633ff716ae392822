// The page's state, and the controls that change it.

const byId = (id) => document.getElementById(id);
// More edges than this cannot be read, and would be slow to lay out.
const MAX_EDGES = 400;
const EDGE_KEY = "Arrows excite, bars inhibit; width shows the share of input.";

// Each size keeps its own edits, so that a look at another one loses nothing.
const sizes = DATA.sizes.map(({ groups, ...figures }) => ({
  ...figures,
  history: [groups],
  saved: groups,
}));
const state = { size: sizes[DATA.start], chosen: [], extraEdges: 0 };
const currentGroups = () => state.size.history.at(-1);
let circuit;

const actions = {
  select(clicked, event) {
    const group = clicked?.isUnpinned ? null : clicked;
    const adds = event.shiftKey || event.ctrlKey || event.metaKey;
    const others = state.chosen.filter((other) => other !== group);
    if (!adds) state.chosen = group ? [group] : [];
    else if (group) state.chosen = state.chosen.includes(group) ? others : [...others, group];
    showSelection();
  },
  edit(change, ...rest) {
    const { groups, changed } = change(currentGroups(), ...rest);
    state.size.history.push(groups);
    redraw(changed);
  },
};

function figuresOf(groups) {
  const { features, flow, errorShare } = state.size;
  const nodes = sum(groups.map((group) => group.members.length));
  const count = groups.filter((group) => holds(group, "feature")).length;
  return {
    size: `${counted(features, "feature")} in ${counted(count, "group")}`,
    nodes: `${counted(nodes, "node")} pinned, of ${DATA.graphSize.toLocaleString("en")}`,
    flow: percent(flow),
    errors: DATA.hasErrors ? percent(errorShare) : "n/a",
  };
}

/** The figures go into the picture too, so that they stay with it when it is exported. */
function captionOf({ groups, edges, drawn }) {
  const { size, flow, errors } = figuresOf(groups);
  const unexplained = DATA.hasErrors
    ? `${errors} of influence from error nodes`
    : "no error nodes in the file";
  const hasUnpinned = drawn.some(({ source, target }) => source.isUnpinned || target.isUnpinned);
  const lost = state.size.lostTokens.map(([token, share]) => `${token} (${percent(share)})`);
  return [
    `${size} · ${flow} of flow kept · ${unexplained}`,
    lost.length && `Almost none of the flow from ${lost.join(", ")} is kept.`,
    `${drawn.length} of ${counted(edges.length, "edge")} drawn. ${EDGE_KEY}`,
    hasUnpinned && "A dashed box is not pinned.",
    tiesOf(groups).length && "A dotted line ties a token to the supernode that holds it.",
    groups.some(effectOf) && "Predicted and measured: the change in the top logit on ablation.",
  ].filter(Boolean);
}

const diagram = () =>
  drawDiagram(circuit.groups, [...circuit.drawn, ...tiesOf(circuit.groups)], captionOf(circuit));

function showSelection() {
  const isChosen = (group) => state.chosen.includes(group);
  for (const element of byId("diagram").querySelectorAll("g")) {
    if (element.group) element.classList.toggle("chosen", isChosen(element.group));
    if (element.groups)
      element.classList.toggle("aside", state.chosen.length > 0 && !element.groups.some(isChosen));
  }
  byId("panel").replaceChildren(...panelFor(state.chosen, circuit, actions));
}

function redraw(chosen = []) {
  const groups = currentGroups();
  const edges = edgesOf(groups);
  const { edges: inOrder, least, first } = prioritise(groups, edges);
  const most = clamp(MAX_EDGES, first, edges.length);
  const count = clamp(first + state.extraEdges, least, most);
  circuit = { groups, edges, first, drawn: inOrder.slice(0, count) };

  const svg = diagram();
  for (const side of ["width", "height"])
    svg.style.setProperty(`--${side}`, `${svg.getAttribute(side)}px`);
  byId("diagram").replaceChildren(svg);
  for (const [name, text] of Object.entries(figuresOf(groups)))
    byId(`figure-${name}`).textContent = text;
  Object.assign(byId("edges"), { min: least, max: most, value: count, disabled: least === most });
  byId("edge-count").textContent = count;
  byId("size-count").textContent = state.size.features;
  byId("undo").disabled = state.size.history.length < 2;
  const tooMany = sum(groups.map((group) => group.members.length)) > DATA.maxPins;
  byId("download").disabled = tooMany;
  byId("download").title = tooMany ? `A skeleton file holds at most ${DATA.maxPins} pins.` : "";
  state.chosen = chosen;
  showSelection();
}

byId("diagram").onclick = (event) => actions.select(event.target.closest("g")?.group, event);
byId("size").oninput = (event) => {
  Object.assign(state, { size: sizes[event.target.value], extraEdges: 0 });
  redraw();
};
byId("edges").oninput = (event) => {
  state.extraEdges = event.target.value - circuit.first;
  redraw(state.chosen);
};
byId("undo").onclick = () => {
  state.size.history.pop();
  redraw();
};
byId("download").onclick = () => saveSkeleton((state.size.saved = currentGroups()));
byId("export").onclick = () => saveDiagram(diagram());
addEventListener("keydown", (event) => event.key === "Escape" && actions.select(null, event));
addEventListener("beforeunload", (event) => {
  if (sizes.some(({ history, saved }) => history.length > 1 && history.at(-1) !== saved))
    event.preventDefault();
});
redraw();
