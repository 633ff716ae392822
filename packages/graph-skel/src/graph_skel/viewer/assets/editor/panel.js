// The side panel: all supernodes, one of them, several to merge, or the results of a search.
//
// A `view` has the `graph`, its `groups`, `edges` and `pinned` nodes, the edges `drawn`, sentences on
// `lost` tokens, and the actions
// `select(group, event)`, `edit(change, ...arguments)`, `typeName(group, name)` and `goBack()`.

function groupLink(group, view) {
  const onclick = (event) => view.select(group, event);
  return button(printable(group.label), onclick, { className: "link" });
}

function groupList(groups, view) {
  const size = (group) => (group.mark?.flagged ? "⚠ " : "") + sizeOf(group);
  const item = (group) => tag("li", {}, groupLink(group, view), remark(size(group)));
  return tag("ul", { className: "groups" }, groups.map(item));
}

function nodeButton(verb, node, onclick, properties) {
  const ariaLabel = `${verb} ${titleOf(node)}`;
  return button(verb, onclick, { className: "small", ariaLabel, ...properties });
}

/** The button that gives `node` a card of its own, or that unpins it. */
function pinButton(node, view) {
  if (node.inputs === undefined)
    return remark(`too faint for this page; run with --include ${printable(node.id)}`);
  const isPinned = view.pinned.has(node);
  const properties = { key: `pin ${node.index}`, disabled: isPinned && view.pinned.size === 1 };
  const onclick = () => view.edit(isPinned ? unpin : pin, node);
  return nodeButton(isPinned ? "Unpin" : "Pin", node, onclick, properties);
}

/** The button that puts `node` into `group`, out of another group if need be, if it can join. */
function addButton(node, group, view) {
  const canJoin = node.kind === "feature" && node.inputs !== undefined && holds(group, "feature");
  if (!canJoin || group.members.includes(node)) return null;
  const verb = view.pinned.has(node) ? "Move" : "Add";
  // Once the node has joined, the focus passes to its other button.
  return nodeButton(verb, node, () => view.edit(pin, node, group), { key: `pin ${node.index}` });
}

function overview(view) {
  const height = (group) => total(group, "layer") / group.members.length;
  const { findings } = DATA;
  return [
    DATA.baseline?.task && taskPanel(DATA.baseline.task),
    findings &&
      tag(
        "div",
        { className: "measured" },
        findings.lines.map((line) => tag("p", {}, printable(line))),
        hint(findings.scale),
      ),
    view.lost.map((sentence) => tag("p", { className: "finding flagged" }, sentence)),
    tag("h2", {}, "Supernodes"),
    hint("Click one to check its members and edit it. Shift-click several to merge them."),
    groupList(descending(view.groups, height), view),
    heading("Key"),
    hint(legendOf(view.groups, view.drawn).join(" ")),
  ];
}

function several(chosen, view) {
  return [
    tag("h2", {}, `${chosen.length} selected`),
    groupList(chosen, view),
    button("Merge", () => view.edit(merge, chosen), { className: "primary" }),
  ];
}

/** The panel's elements for the search `query` or else the `chosen` groups. */
function panelFor(query, chosen, view) {
  if (!query.trim() && !chosen.length) return overview(view);
  const back = button("← Back", view.goBack, { className: "link back" });
  if (query.trim()) return [back, searchResults(query, chosen, view)];
  return [back, chosen.length > 1 ? several(chosen, view) : groupPanel(chosen[0], view)];
}
