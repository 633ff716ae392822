// Renaming, merging, splitting and pinning. An edit takes the groups and returns new ones, which
// still partition the pins, and the nodes to select. A group that an edit touched `isOwn`, and one
// whose name a person typed `isNamed`.

/** To a reader, case and quotation marks do not make a name another. */
const bare = (label) => label.toUpperCase().toLowerCase().replace(/[“”]/g, "");

/** `label`, numbered as Python does if one of `others` has it: viewers tell supernodes by label. */
function distinct(label, others) {
  const taken = new Set(others.map((group) => bare(group.label)));
  let candidate = label;
  for (let copy = 2; taken.has(bare(candidate)); copy++) candidate = `${label} #${copy}`;
  return candidate;
}

/** `groups` with `fresh` in the place of `stale`, or at the end. */
function replaced(groups, stale, fresh) {
  const kept = groups.filter((group) => !stale.includes(group));
  const added = [];
  for (const { label, members, isNamed = false } of fresh)
    added.push({ label: distinct(label, [...kept, ...added]), members, isOwn: true, isNamed });
  const place = stale.length ? groups.findIndex((group) => stale.includes(group)) : kept.length;
  return kept.toSpliced(place, 0, ...added);
}

/** The name of the best-scoring member or, for several logits, their tokens. */
function nameFor(members) {
  const nodes = descending(members, (node) => node.score);
  if (nodes.length === 1 || !holdsOnly({ members }, "logit")) return nodes[0].name;
  return nodes.map((node) => node.output).join(" / ");
}

const alone = (node) => ({ label: node.name, members: [node] });

/** What is left of `group` without `members`. A name that lists its tokens is made afresh. */
function without(group, members) {
  const rest = { ...group, members: group.members.filter((node) => !members.includes(node)) };
  if (group.isNamed || [0, group.members.length].includes(rest.members.length)) return rest;
  const goesByToken = isEndpoint(rest) || holdsOnly(rest, "logit");
  return goesByToken ? { ...rest, label: nameFor(rest.members) } : rest;
}

function rename(groups, group, label) {
  return { groups: replaced(groups, [group], [{ ...group, label, isNamed: true }]) };
}

/**
 * One group of all the `chosen`. It keeps every name that a person typed, and else is named after
 * the first that is more than a token or a node that was pinned on its own.
 */
function merge(groups, chosen) {
  const members = membersOf(chosen);
  const isBareNode = (group) =>
    group.isOwn && group.members.length === 1 && group.label === group.members[0].name;
  const typed = chosen.filter((group) => group.isNamed && !isEndpoint(group) && !isBareNode(group));
  const steps = chosen.filter((group) => !isEndpoint(group));
  const label =
    typed.map((group) => group.label).join(" + ") ||
    ((steps.find((group) => !isBareNode(group)) ?? steps[0])?.label ?? nameFor(members));
  const merged = { label, members, isNamed: typed.length > 0 };
  return { groups: replaced(groups, chosen, [merged]), selected: [members[0]] };
}

/** Move `members`, which are some but not all of the group's, into a group of their own. */
function split(groups, group, members) {
  const parts = [without(group, members), { label: nameFor(members), members }];
  return { groups: replaced(groups, [group], parts), selected: [members[0]] };
}

function ungroup(groups, group) {
  return { groups: replaced(groups, [group], group.members.map(alone)), selected: [] };
}

/** Pin `node`, in `group` if one is given, and else on its own. It leaves the group that it is in. */
function pin(groups, node, group) {
  const rest = membersOf(groups).includes(node) ? unpin(groups, node).groups : groups;
  if (!group) return { groups: replaced(rest, [], [alone(node)]) };
  return { groups: replaced(rest, [group], [{ ...group, members: [...group.members, node] }]) };
}

function unpin(groups, node) {
  const holder = groups.find((group) => group.members.includes(node));
  const rest = { ...without(holder, [node]), isOwn: true };
  return { groups: groups.with(groups.indexOf(holder), rest).filter((g) => g.members.length) };
}

/**
 * The `automatic` groups of one size, with a person's work laid over them: their `own` groups stay
 * exactly as they left them, and what they `unpinned` stays out.
 */
function overlaid(automatic, { own, unpinned }) {
  const settled = [...membersOf(own), ...unpinned];
  const groups = new Set();
  for (const group of automatic) {
    // An own group stands where its members stood, so that an edit moves no other card.
    for (const each of own)
      if (each.members.some((node) => group.members.includes(node))) groups.add(each);
    const { label, members } = without(group, settled);
    if (members.length) groups.add({ label: distinct(label, [...own, ...groups]), members });
  }
  return [...new Set([...groups, ...own])];
}
