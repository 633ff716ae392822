// The side panel: all supernodes, one with its members and scores, or several to merge.

/** An HTML element. Strings among `children` become text, never markup. */
function tag(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const button = (text, onclick, properties = {}) =>
  tag("button", { type: "button", onclick, ...properties }, text);
const hint = (text) => tag("p", { className: "hint" }, text);
const figure = (value) => String(Number(value.toPrecision(3)));
const facts = (pairs) =>
  tag("dl", {}, ...pairs.flatMap(([term, value]) => [tag("dt", {}, term), tag("dd", {}, value)]));

/** A list of `[group, remark]`, in which a click selects the group. */
function groupList(entries, actions) {
  const item = ([group, remark]) => {
    const link = button(printable(group.label), (event) => actions.select(group, event), {
      className: "link",
    });
    return tag("li", {}, link, tag("span", { className: "remark" }, remark));
  };
  return tag("ul", { className: "groups" }, ...entries.map(item));
}

const sized = (groups) => groups.map((group) => [group, counted(group.members.length, "node")]);

function overview(groups, actions) {
  const height = (group) => mean(nodesOf(group).map((node) => node.layer));
  return [
    tag("h2", {}, "Supernodes"),
    hint("Click one to see its members, rename it or split it. Shift-click several to merge them."),
    groupList(sized(descending(groups, height)), actions),
  ];
}

function several(chosen, actions) {
  return [
    tag("h2", {}, `${chosen.length} selected`),
    groupList(sized(chosen), actions),
    button("Merge", () => actions.edit(merge, chosen), { className: "primary" }),
  ];
}

function memberItem(member, tickable) {
  const node = DATA.nodes[member];
  const title = printable(node.label || node.name);
  const token = DATA.tokens[node.position];
  const place = [
    isEndpoint({ members: [member] }) ? node.kind : `layer ${node.layer}`,
    token !== undefined && `at “${tokenText(token)}”`,
    !node.label && node.kind === "feature" && "unlabelled",
  ];
  const summary = tag(
    "summary",
    {},
    tag("span", { className: "name" }, title, tag("small", {}, place.filter(Boolean).join(" · "))),
    tag("span", { className: "remark" }, node.score.toFixed(3)),
  );
  const details = [
    ["id", node.id],
    ["position", String(node.position)],
    ...Object.entries(node.details).map(([name, value]) => [name, figure(value)]),
  ];
  const tick =
    tickable && tag("input", { type: "checkbox", value: member, ariaLabel: `Tick ${title}` });
  return tag("li", {}, tick, tag("details", {}, summary, facts(details)));
}

function memberSection(group, actions) {
  const divisible = group.members.length > 1;
  const ranked = descending(group.members, (member) => DATA.nodes[member].score);
  const list = tag(
    "ul",
    { className: "members" },
    ...ranked.map((member) => memberItem(member, divisible)),
  );
  const ticked = () => Array.from(list.querySelectorAll(":checked"), (box) => Number(box.value));
  const splitOff = button("Split off ticked", () => actions.edit(split, group, ticked()), {
    disabled: true,
  });
  list.onchange = () => (splitOff.disabled = [0, ranked.length].includes(ticked().length));
  return [
    tag("h3", {}, counted(ranked.length, "member"), tag("span", {}, "score")),
    list,
    divisible &&
      tag(
        "p",
        { className: "buttons" },
        splitOff,
        button("Ungroup", () => actions.edit(ungroup, group)),
      ),
  ];
}

function one(group, { groups, edges }, actions) {
  const name = tag("input", { value: printable(group.label), ariaLabel: "Name", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    if (name.value.trim()) actions.edit(rename, group, printable(name.value).trim());
  };
  const others = groups.filter((other) => other !== group);
  const partner = tag(
    "select",
    {
      ariaLabel: "Merge with",
      onchange: () => actions.edit(merge, [group, others[partner.selectedIndex - 1]]),
    },
    tag("option", {}, "Merge with…"),
    ...others.map((other) => tag("option", {}, printable(other.label))),
  );
  const neighbours = (heading, near, far) => {
    const entries = edges
      .filter((edge) => edge[near] === group)
      .map((edge) => [edge[far], describeEdge(edge)]);
    return entries.length ? [tag("h3", {}, heading), groupList(entries, actions)] : [];
  };
  const effect = effectOf(group);
  return [
    isEndpoint(group)
      ? tag("h2", {}, name.value)
      : tag("form", { onsubmit }, name, tag("button", {}, "Rename")),
    partner,
    effect && tag("h3", {}, "Change in the top logit when ablated"),
    effect &&
      facts([
        ["predicted", signed(effect.predicted)],
        ["measured", signed(effect.measured)],
      ]),
    ...memberSection(group, actions),
    ...neighbours("Inputs", "target", "source"),
    ...neighbours("Outputs", "source", "target"),
  ].filter(Boolean);
}

/** The panel's elements. `actions` has `select(group, event)` and `edit(change, ...arguments)`. */
function panelFor(chosen, circuit, actions) {
  if (chosen.length > 1) return several(chosen, actions);
  return chosen.length ? one(chosen[0], circuit, actions) : overview(circuit.groups, actions);
}
