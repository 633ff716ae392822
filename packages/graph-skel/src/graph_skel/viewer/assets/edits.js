// Renaming, merging and splitting. An edit returns new groups, which still partition the pins.

/** `label`, numbered if one of `others` has it already: viewers tell supernodes apart by label. */
function distinct(label, others) {
  const taken = new Set(others.map((group) => group.label));
  let candidate = label;
  for (let copy = 2; taken.has(candidate); copy++) candidate = `${label} (${copy})`;
  return candidate;
}

/** `groups` with `fresh` in the place of `stale`, and the fresh ones as `changed`. */
function replaced(groups, stale, fresh) {
  const kept = groups.filter((group) => !stale.includes(group));
  const changed = [];
  for (const { label, members } of fresh)
    changed.push({ label: distinct(label, [...kept, ...changed]), members });
  const place = groups.findIndex((group) => stale.includes(group));
  return { groups: kept.toSpliced(place, 0, ...changed), changed };
}

/** The name of the best-scoring member or, for several logits, their tokens. */
function nameFor(members) {
  const nodes = nodesOf({ members }).sort((a, b) => b.score - a.score);
  if (nodes.length === 1 || !holdsOnly({ members }, "logit")) return nodes[0].name;
  return nodes.map((node) => node.output).join(" / ");
}

function rename(groups, group, label) {
  return replaced(groups, [group], [{ ...group, label }]);
}

/** One group of all the `chosen`, named after the first that is more than a token. */
function merge(groups, chosen) {
  const members = chosen.flatMap((group) => group.members);
  const label = chosen.find((group) => !isEndpoint(group))?.label ?? nameFor(members);
  return replaced(groups, chosen, [{ label, members }]);
}

/** Move `members`, which are some but not all of the group's, into a group of their own. */
function split(groups, group, members) {
  const rest = {
    label: group.label,
    members: group.members.filter((member) => !members.includes(member)),
  };
  if (isEndpoint(rest) || holdsOnly(rest, "logit")) rest.label = nameFor(rest.members);
  const result = replaced(groups, [group], [rest, { label: nameFor(members), members }]);
  return { ...result, changed: result.changed.slice(1) };
}

function ungroup(groups, group) {
  const singles = group.members.map((member) => ({ label: nameFor([member]), members: [member] }));
  return { ...replaced(groups, [group], singles), changed: [] };
}
