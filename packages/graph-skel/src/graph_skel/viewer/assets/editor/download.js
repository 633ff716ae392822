// The edited skeleton as a file.
//
// The graph's file is never parsed here, as JavaScript would round its large integers and respell
// its floats. The page holds the bytes on either side of qParams, and qParams' other fields as text.

function queryParams(groups, unpinned) {
  const ids = (group) => group.members.map((node) => node.id);
  const fields = new Map(DATA.params);
  fields.set("pinnedIds", JSON.stringify(groups.flatMap(ids)));
  fields.set("supernodes", JSON.stringify(groups.map((group) => [group.label, ...ids(group)])));
  if (unpinned.length || fields.has("unpinnedIds"))
    fields.set("unpinnedIds", JSON.stringify(ids({ members: unpinned })));
  return `{${[...fields].map(([key, value]) => `${JSON.stringify(key)}:${value}`).join()}}`;
}

function inflate(base64) {
  const packed = new Blob([bytesOf(base64)]).stream();
  return new Response(packed.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

async function saveSkeleton(groups, unpinned) {
  const [type, params] = ["application/json", queryParams(groups, unpinned)];
  if (!DATA.file) return saveFile(`${DATA.name}_qParams.json`, [params], type);
  const [head, tail] = await Promise.all(DATA.file.map(inflate));
  saveFile(`${DATA.name}_edited_skeleton.json`, [head, params, tail], type);
}
