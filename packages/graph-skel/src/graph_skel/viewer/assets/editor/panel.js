// The side panel: all supernodes, one of them, several to merge, or the results of a search.
//
// A `view` has the `graph`, its `groups`, `edges` and `pinned` nodes, and the actions
// `select(group, event)`, `edit(change, ...arguments)`, `typeName(group, name)` and `goBack()`.

const NEIGHBOURS = 5;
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

function nameField(group, view) {
  if (isEndpoint(group)) return tag("h2", {}, printable(group.label));
  const name = tag("input", { value: printable(group.label), ariaLabel: "Name" });
  name.oninput = () => view.typeName(group, printable(name.value).trim());
  const onsubmit = (event) => {
    event.preventDefault();
    view.refresh();
  };
  return tag("form", { onsubmit }, name, tag("button", {}, "Rename"));
}

function mergeMenu(group, view) {
  const others = view.groups.filter((other) => other !== group);
  const partner = tag(
    "select",
    { ariaLabel: "Merge with", onchange: () => (confirm.disabled = !partner.selectedIndex) },
    tag("option", {}, "Merge with…"),
    others.map((other) => tag("option", {}, printable(other.label))),
  );
  const onclick = () => view.edit(merge, [group, others[partner.selectedIndex - 1]]);
  const confirm = button("Merge", onclick, { disabled: true });
  return tag("p", { className: "buttons" }, partner, confirm);
}

function memberSection(group, view) {
  const divisible = group.members.length > 1;
  const ranked = descending(group.members, (node) => node.score);
  const ticks = ranked.map((node) =>
    tag("input", { type: "checkbox", ariaLabel: `Tick ${titleOf(node)}` }),
  );
  const item = (node, at) =>
    tag(
      "li",
      {},
      divisible && ticks[at],
      memberDetails(node, view.graph.tokens),
      pinButton(node, view),
    );
  const ticked = () => ranked.filter((_, at) => ticks[at].checked);
  const splitOff = button("Split off ticked", () => view.edit(split, group, ticked()), {
    disabled: true,
  });
  const onchange = () => (splitOff.disabled = [0, ranked.length].includes(ticked().length));
  const ungroupAll = button("Ungroup", () => view.edit(ungroup, group));
  return [
    heading(counted(ranked.length, "member")),
    tag("ul", { className: "members", onchange }, ranked.map(item)),
    divisible && tag("p", { className: "buttons" }, splitOff, ungroupAll),
  ];
}

function edgeItem(edge, other, share, view) {
  const routes = describeRoutes(edge);
  const name = tag("div", {}, groupLink(other, view), routes && tag("small", {}, routes));
  return tag("li", {}, name, remark(`${signed(edge.weight)} · ${share}`));
}

function inputSection(group, view) {
  if (!total(group, "inputs")) return null;
  const { edges, cancelled, inside, unpinned, errors } = inputsOf(group, view.groups, view.edges);
  const rest = [
    ["inside this group", inside],
    ["unpinned nodes", unpinned],
    ["error nodes", errors],
    cancelled >= 0.005 && ["links of opposite sign that cancel", cancelled],
  ].filter(Boolean);
  const shares = [...edges.map((edge) => Math.abs(edge.share)), ...rest.map(([, share]) => share)];
  const texts = percentages(shares).map((whole) => `${whole}%`);
  return [
    heading("Inputs", "weight · share of all"),
    tag(
      "ul",
      { className: "inputs" },
      edges.map((edge, at) => edgeItem(edge, edge.source, texts[at], view)),
      rest.map(([name], at) => tag("li", {}, tag("i", {}, name), remark(texts[edges.length + at]))),
    ),
  ];
}

function outputSection(group, view) {
  const item = (edge) => edgeItem(edge, edge.target, percent(Math.abs(edge.share)), view);
  const items = view.edges.filter((edge) => edge.source === group).map(item);
  return items.length && [heading("Outputs", "weight · share of its input"), tag("ul", {}, items)];
}

function unpinnedSections(group, view) {
  const item = ([node, weight]) => {
    const canJoin = node.kind === "feature" && holds(group, "feature");
    const buttons = [pinButton(node, view), canJoin && pinButton(node, view, group)];
    return tag("li", {}, memberDetails(node, view.graph.tokens), remark(signed(weight)), buttons);
  };
  return Object.entries(unpinnedNeighbours(view.graph, group, view.pinned, NEIGHBOURS)).map(
    ([side, nodes]) =>
      nodes.length && [
        heading(`Strongest unpinned ${side}`, "weight"),
        tag("ul", { className: `unpinned-${side}` }, nodes.map(item)),
      ],
  );
}

function one(group, view) {
  const { mark, members } = group;
  const attention = attentionOf(members, view.graph.tokens);
  const findings = mark && [...mark.text.split("\n"), ...mark.details];
  return [
    nameField(group, view),
    mergeMenu(group, view),
    findings &&
      tag(
        "div",
        { className: mark.flagged ? "finding flagged" : "finding" },
        findings.map((line) => tag("p", {}, printable(line))),
      ),
    attention && [heading("Where it looks"), attentionStrip(attention, view.graph.tokens)],
    memberSection(group, view),
    inputSection(group, view),
    outputSection(group, view),
    unpinnedSections(group, view),
  ];
}

/** The panel's elements for the search `query` or else the `chosen` groups. */
function panelFor(query, chosen, view) {
  if (!query.trim() && !chosen.length) return overview(view);
  const back = button("← Back", view.goBack, { className: "link back" });
  if (query.trim()) return [back, searchResults(query, view)];
  return [back, chosen.length > 1 ? several(chosen, view) : one(chosen[0], view)];
}
