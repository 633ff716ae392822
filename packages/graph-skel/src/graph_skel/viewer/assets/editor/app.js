// The page's state, and the controls that change it.

const graph = readGraph(DATA.graph);
const edits = new History(graph, DATA);
// A group is remembered by its members, which outlast an edit or a change of size.
const state = { chosen: [], trail: [], extraEdges: 0, isTyping: false, offered: edits.work };
// The sliders belong to the tab, and outlast a reload.
const sliders = recall("sessionStorage", DATA.draftKey);
edits.resize(sliders?.features);
state.extraEdges = sliders?.extraEdges ?? 0;
let circuit;

/** The group on show that holds most of `members`, if any does. */
function groupHolding(members) {
  const overlap = (group) => group.members.filter((node) => members.includes(node)).length;
  return descending(circuit.groups, overlap).find(overlap);
}

const chosenGroups = () => [...new Set(state.chosen.map(groupHolding).filter(Boolean))];

const actions = {
  select(clicked, event) {
    const group = clicked?.isUnpinned ? null : clicked && groupHolding(clicked.members);
    const chosen = chosenGroups();
    const adds = event.shiftKey || event.ctrlKey || event.metaKey;
    const toggled = chosen.includes(group) ? chosen.filter((g) => g !== group) : [...chosen, group];
    // Back retraces links that were followed within the panel, and else leads to the overview.
    const here = { chosen: state.chosen, query: byId("search").value };
    state.trail = byId("panel").contains(event.target) ? [...state.trail, here] : [];
    state.chosen = (adds ? toggled : [group]).filter(Boolean).map(({ members }) => members);
    byId("search").value = "";
    showSelection();
    if (!group) return;
    openPanel();
    if (!viewport.frame.contains(event.target)) viewport.enlarge();
    viewport.reveal(group);
  },
  goBack() {
    const isSearching = byId("search").value.trim();
    const { chosen = [], query = "" } = isSearching ? state : (state.trail.pop() ?? {});
    state.chosen = chosen;
    byId("search").value = query;
    showSelection();
    viewport.reveal(chosenGroups()[0]);
  },
  edit(change, ...given) {
    // The panel's groups are stale while a name is being typed.
    const current = (item) =>
      Array.isArray(item) ? item.map(current) : item?.members ? groupHolding(item.members) : item;
    const { groups, selected } = change(circuit.groups, ...given.map(current));
    edits.record(groups);
    if (selected) state.chosen = selected.map((node) => [node]);
    redraw();
    viewport.reveal(chosenGroups()[0]);
  },
  /** Each keystroke renames, so no name can be lost, and all of them are one step to undo. */
  typeName(group, name) {
    const named = groupHolding(group.members);
    const { groups } = name
      ? rename(circuit.groups, named, name)
      : { groups: replaced(circuit.groups, [named], [group]) };
    edits.record(groups, state.isTyping);
    state.isTyping = true;
    showCircuit();
  },
  refresh: () => showSelection(),
};

const viewport = new Viewport(byId("diagram"), actions.select);
byId("undo").parentNode.before(viewport.controls);

/** Esc leaves a search, and else the selection. From the panel, the focus returns to the card. */
function leave(event) {
  if (byId("search").value) return actions.goBack();
  const [group] = chosenGroups();
  const isInPanel = document.querySelector("aside").contains(event.target);
  actions.select(null, event);
  if (narrowWindow.matches) openPanel(false);
  if (isInPanel) viewport.focus(group);
}

function showSelection() {
  const [chosen, query] = [chosenGroups(), byId("search").value];
  const view = { graph, ...circuit, pinned: new Set(membersOf(circuit.groups)), ...actions };
  const subject = query || state.chosen.map(keyOf).join(" ");
  state.isTyping = false;
  viewport.highlight(chosen);
  showPanel(subject, panelFor(query, chosen, view));
}

function showCircuit() {
  circuit = circuitOf(graph, edits.groups, state.extraEdges);
  const { groups, drawn, least, most } = circuit;
  viewport.show(drawDiagram(graph, groups, drawn, narrowWindow.matches ? { room: UPRIGHT } : {}));
  viewport.highlight(chosenGroups());

  const headline = ({ value, meaning, definition }) =>
    tag("div", { className: "figure", title: definition }, tag("b", {}, value), meaning);
  byId("figures").replaceChildren(...circuit.figures.map(headline));
  const count = drawn.length;
  Object.assign(byId("edges"), { min: least, max: most, value: count, disabled: least === most });
  byId("edge-count").textContent = count;
  byId("size").value = edits.size;
  byId("size-count").textContent = featuresOf(groups).length;
  byId("undo").disabled = edits.at === 0;
  byId("redo").disabled = edits.at === edits.steps.length - 1;
  byId("restored").hidden = !edits.isEdited || edits.work !== edits.restored;
  byId("unstored").hidden = edits.isStored;
  byId("outdated").hidden = isAsMeasured(groups);
  const tooMany = membersOf(groups).length > DATA.maxPins;
  byId("download").disabled = tooMany;
  byId("download").title = tooMany ? `A skeleton file holds at most ${DATA.maxPins} pins.` : "";
  const { extraEdges } = state;
  remember("sessionStorage", DATA.draftKey, { features: edits.counts[edits.size], extraEdges });
}

function redraw() {
  showCircuit();
  showSelection();
}

function moveInHistory(by) {
  edits.moveTo(edits.at + by);
  redraw();
}

byId("size").oninput = (event) => {
  edits.size = Number(event.target.value);
  state.extraEdges = 0;
  redraw();
};
byId("edges").oninput = (event) => {
  state.extraEdges = event.target.value - circuit.first;
  redraw();
};
byId("search").oninput = showSelection;
byId("undo").onclick = () => moveInHistory(-1);
byId("redo").onclick = () => moveInHistory(1);
byId("discard").onclick = () => {
  edits.discard();
  redraw();
};
byId("download").onclick = () => {
  state.offered = edits.work;
  saveSkeleton(circuit.groups, edits.work.unpinned);
};
byId("export").onclick = () => saveDiagram(`${DATA.name}_skeleton`, figureOf(graph, circuit));
narrowWindow.onchange = redraw;
addEventListener("keydown", (event) => {
  if (event.key === "Escape") leave(event);
  const letter = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
  // A search field with text in it has its own undo.
  if (!["z", "y"].includes(letter) || (event.target === byId("search") && event.target.value))
    return;
  event.preventDefault();
  moveInHistory(letter === "y" || event.shiftKey ? 1 : -1);
});
function followDraft() {
  if (!edits.isStored) return; // The draft lacks this tab's work.
  const wasOffered = state.offered === edits.work;
  edits.followDraft();
  if (wasOffered) state.offered = edits.work;
  redraw();
}
addEventListener("storage", (event) => event.key === DATA.draftKey && followDraft());
// A page that comes back by the browser's Back button has missed what other tabs did meanwhile.
addEventListener("pageshow", (event) => event.persisted && followDraft());
addEventListener("beforeunload", (event) => {
  // A download can be cancelled unseen, so it counts as saved only while there is a draft too.
  if (edits.isEdited && (edits.work !== state.offered || !edits.isStored)) event.preventDefault();
});
redraw();
if (narrowWindow.matches) viewport.enlarge();
