// The files that the page hands out.
//
// The graph is never parsed here, as JavaScript would round its large integers and respell its
// floats. The page holds the bytes on either side of qParams, and qParams' other fields as text.

function queryParams(groups) {
  const ids = (group) => nodesOf(group).map((node) => node.id);
  const fields = new Map(DATA.params);
  fields.set("pinnedIds", JSON.stringify(groups.flatMap(ids)));
  fields.set("supernodes", JSON.stringify(groups.map((group) => [group.label, ...ids(group)])));
  return `{${[...fields].map(([key, value]) => `${JSON.stringify(key)}:${value}`).join()}}`;
}

function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).arrayBuffer();
}

function save(name, parts, type) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function saveSkeleton(groups) {
  if (!DATA.file)
    return save(`${DATA.name}_qParams.json`, [queryParams(groups)], "application/json");
  const [head, tail] = await Promise.all(DATA.file.map(unpack));
  save(`${DATA.name}_edited_skeleton.json`, [head, queryParams(groups), tail], "application/json");
}

function saveDiagram(svg) {
  save(
    `${DATA.name}_skeleton.svg`,
    [new XMLSerializer().serializeToString(svg), "\n"],
    "image/svg+xml",
  );
}
