// The side panel: all supernodes, one of them, several to merge, or the results of a search.
//
// A `view` has the `graph`, its `groups`, `edges` and `pinned` nodes, and the actions
// `select(group, event)`, `edit(change, ...arguments)`, `typeName(group, name)` and `goBack()`.

const MAX_RESULTS = 50;

function groupLink(group, view) {
  const onclick = (event) => view.select(group, event);
  return button(printable(group.label), onclick, { className: "link" });
}

function groupList(groups, view) {
  const size = (group) => (group.mark?.flagged ? "⚠ " : "") + sizeOf(group);
  const item = (group) => tag("li", {}, groupLink(group, view), remark(size(group)));
  return tag("ul", { className: "groups" }, groups.map(item));
}

/** The button that pins `node`, into `group` if one is given, or that unpins it. */
function pinButton(node, view, group) {
  const isPinned = view.pinned.has(node);
  const verb = isPinned ? "Unpin" : group ? "Add" : "Pin";
  const properties = { className: "small", ariaLabel: `${verb} ${titleOf(node)}` };
  properties.key = `${group ? "add" : "pin"} ${node.index}`;
  if (isPinned && view.pinned.size === 1) properties.disabled = true;
  if (node.inputs === undefined)
    return remark(`too faint for this page; run with --include ${printable(node.id)}`);
  return button(verb, () => view.edit(isPinned ? unpin : pin, node, group), properties);
}

function overview(view) {
  const height = (group) => total(group, "layer") / group.members.length;
  return [
    tag("h2", {}, "Supernodes"),
    hint("Click one to check its members and edit it. Shift-click several to merge them."),
    groupList(descending(view.groups, height), view),
  ];
}

function several(chosen, view) {
  return [
    tag("h2", {}, `${chosen.length} selected`),
    groupList(chosen, view),
    button("Merge", () => view.edit(merge, chosen), { className: "primary" }),
  ];
}

/** The nodes whose label, token, id or evidence holds `query`: whole matches, then by score. */
function searchResults(query, view) {
  const { nodes, tokens } = view.graph;
  const wanted = query.trim().toLowerCase();
  const textsOf = (node) =>
    [node.id, node.otherId, node.label, node.name, tokens[node.position], ...(node.promotes ?? [])]
      .filter(Boolean)
      .map((text) => text.trim().toLowerCase());
  const found = descending(nodes, (node) => node.score).filter((node) =>
    textsOf(node).some((text) => text.includes(wanted)),
  );
  const item = (node) => {
    const group = view.groups.find(({ members }) => members.includes(node));
    const holder = group && tag("small", {}, "in ", groupLink(group, view));
    const details = tag("div", {}, memberDetails(node, tokens), holder);
    return tag("li", {}, details, pinButton(node, view));
  };
  const shown = descending(found, (node) => textsOf(node).includes(wanted)).slice(0, MAX_RESULTS);
  return [
    tag("h2", {}, `${counted(found.length, "node")} found`),
    found.length > shown.length && hint(`These are the first ${shown.length}.`),
    tag("ul", { className: "results" }, shown.map(item)),
  ];
}

/** The panel's elements for the search `query` or else the `chosen` groups. */
function panelFor(query, chosen, view) {
  if (!query.trim() && !chosen.length) return overview(view);
  const back = button("← Back", view.goBack, { className: "link back" });
  if (query.trim()) return [back, searchResults(query, view)];
  return [back, chosen.length > 1 ? several(chosen, view) : groupPanel(chosen[0], view)];
}
