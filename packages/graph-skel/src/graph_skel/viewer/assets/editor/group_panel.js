// The panel of one supernode: its name, members, inputs and outputs. See panel.js for `view`.

const NEIGHBOURS = 5;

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
    const buttons = [pinButton(node, view), addButton(node, group, view)];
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

function groupPanel(group, view) {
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
