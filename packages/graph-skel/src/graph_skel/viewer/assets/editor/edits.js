// Renaming, merging, splitting and pinning. An edit takes the groups and returns new ones, which
// still partition the pins, and the nodes to select. A group that a person shaped `isOwn`.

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
  for (const { label, members } of fresh)
    added.push({ label: distinct(label, [...kept, ...added]), members, isOwn: true });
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

/** What is left of `group` without `members`. */
function without(group, members) {
  const rest = { ...group, members: group.members.filter((node) => !members.includes(node)) };
  const goesByToken = rest.members.length && (isEndpoint(rest) || holdsOnly(rest, "logit"));
  return goesByToken ? { ...rest, label: nameFor(rest.members) } : rest;
}

function rename(groups, group, label) {
  return { groups: replaced(groups, [group], [{ ...group, label }]) };
}

/** One group of all the `chosen`, named after the first that is more than a token. */
function merge(groups, chosen) {
  const members = membersOf(chosen);
  const label = chosen.find((group) => !isEndpoint(group))?.label ?? nameFor(members);
  return { groups: replaced(groups, chosen, [{ label, members }]), selected: [members[0]] };
}

/** Move `members`, which are some but not all of the group's, into a group of their own. */
function split(groups, group, members) {
  const parts = [without(group, members), { label: nameFor(members), members }];
  return { groups: replaced(groups, [group], parts), selected: [members[0]] };
}

function ungroup(groups, group) {
  return { groups: replaced(groups, [group], group.members.map(alone)), selected: [] };
}

/** Pin `node`, in `group` if one is given, and else on its own. */
function pin(groups, node, group) {
  if (!group) return { groups: replaced(groups, [], [alone(node)]) };
  return { groups: replaced(groups, [group], [{ ...group, members: [...group.members, node] }]) };
}

function unpin(groups, node) {
  const holder = groups.find((group) => group.members.includes(node));
  const rest = without(holder, [node]);
  return { groups: groups.with(groups.indexOf(holder), rest).filter((g) => g.members.length) };
}

/**
 * The `automatic` groups of another size, with a person's `work` laid over them.
 *
 * Their own groups stay whole, and what they unpinned stays out. A node that only this size pins
 * joins the own group that holds most of its companions.
 */
function overlaid(automatic, work) {
  const own = work.groups.filter((group) => group.isOwn).map((group) => ({ ...group }));
  const seen = new Set(membersOf(work.groups));
  const settled = new Set([...membersOf(own), ...work.unpinned]);
  const others = [];
  for (const group of automatic) {
    const known = group.members.filter((node) => seen.has(node));
    const host = own.find(
      ({ members }) => 2 * known.filter((node) => members.includes(node)).length > known.length,
    );
    const free = group.members.filter((node) => !settled.has(node));
    const joining = host ? free.filter((node) => !seen.has(node)) : [];
    if (host) host.members = [...host.members, ...joining];
    const members = free.filter((node) => !joining.includes(node));
    if (members.length) others.push({ label: distinct(group.label, [...own, ...others]), members });
  }
  return [...others, ...own];
}
