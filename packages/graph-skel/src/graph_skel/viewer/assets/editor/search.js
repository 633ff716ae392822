// Finding groups and nodes by anything that the page shows of them. See panel.js for `view`.

const MAX_RESULTS = 50;

/** `text` as it is compared: case, spacing and quotation marks do not count, unless they are all. */
function searchable(text) {
  const plain = printable(text)
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[“”‘’'"]/g, '"');
  return (plain.replaceAll('"', "").trim() || plain).replace(/\s+/g, " ").trim();
}

function searchTexts(node, tokens) {
  const { id, otherId, label, name, explanation, promotes = [], examples = [] } = node;
  const head = node.head !== undefined && `${node.layer}.${node.head}`;
  const shown = [tokens[node.position] ?? [], promotes, examples.map(([, peak]) => peak)].flat();
  node.texts ??= [
    id,
    otherId,
    label,
    name,
    explanation,
    head,
    siteOf(node),
    ...shown.map(tokenText),
  ]
    .filter(Boolean)
    .map(searchable);
  return node.texts;
}

/** The groups and nodes that hold `query`: whole matches first, then by score. */
function searchResults(query, chosen, view) {
  const { nodes, tokens } = view.graph;
  const wanted = searchable(query);
  const groups = view.groups.filter(
    (group) => !isEndpoint(group) && searchable(group.label).includes(wanted),
  );
  const found = descending(nodes, (node) => node.score).filter((node) =>
    searchTexts(node, tokens).some((text) => text.includes(wanted)),
  );
  const shown = descending(found, (node) => node.texts.includes(wanted)).slice(0, MAX_RESULTS);
  const host = chosen.length === 1 && holds(chosen[0], "feature") && chosen[0];
  const item = (node) => {
    const group = view.groups.find(({ members }) => members.includes(node));
    const holder = group && tag("small", {}, "in ", groupLink(group, view));
    const details = tag("div", {}, memberDetails(node, tokens), holder);
    return tag("li", {}, details, pinButton(node, view), host && addButton(node, host, view));
  };
  return [
    groups.length && [
      tag("h2", {}, `${counted(groups.length, "group")} found`),
      groupList(groups, view),
    ],
    tag("h2", {}, `${counted(found.length, "node")} found`),
    found.length > shown.length && hint(`These are the first ${shown.length}.`),
    host && found.length && hint(`Add or Move puts one into ${printable(host.label)}.`),
    tag("ul", { className: "results" }, shown.map(item)),
  ];
}
