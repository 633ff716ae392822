// A person's work on the skeleton, with undo and redo, and a draft of it in the browser's storage.
//
// A step of the history holds their `own` groups, the nodes that they `unpinned`, and the number of
// features that the slider `stoodAt`. The groups at any size are worked out from it. The draft holds
// all the steps, and every tab of the page follows it, so that none overwrites another's work.

// The browser gives all local files a few megabytes between them.
const STEPS_IN_DRAFT = 100;

/** The value under `key` in the browser's "localStorage" or "sessionStorage", or null. */
function recall(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(key));
  } catch {
    return null; // The storage is closed to this page.
  }
}

/** Store `value`, with each node as its index, and say whether the browser took it. */
function remember(storage, key, value) {
  const text = JSON.stringify(value, (_, item) => (item?.links ? item.index : item));
  try {
    window[storage].setItem(key, text);
    return true;
  } catch {
    return false; // The storage is full, or closed to this page.
  }
}

class History {
  constructor(graph, { sizes, start, unpinned, draftKey }) {
    Object.assign(this, { graph, draftKey, size: start, at: 0, isStored: true });
    this.sizes = sizes.map((groups) => readGroups(graph, groups));
    this.counts = this.sizes.map((groups) => featuresOf(groups).length);
    const own = sizes[start].filter((group) => group.isOwn);
    /** The file's own state, which may hold the work of an earlier day. */
    this.saved = this.#read({ own, unpinned, stoodAt: this.counts[start] });
    this.steps = [this.saved];
    this.followDraft();
    this.resize(this.work.stoodAt);
  }

  get work() {
    return this.steps[this.at];
  }

  get isEdited() {
    return !this.work.isSaved && this.work !== this.saved;
  }

  /** The groups at the size on show or, if nothing is left of those, at the first that has any. */
  get groups() {
    const atSize = (automatic) => overlaid(automatic, this.work);
    const groups = atSize(this.sizes[this.size]);
    return groups.length ? groups : this.sizes.map(atSize).find((each) => each.length);
  }

  /** Go to the size that has this many features before any edit, if there is one. */
  resize(count) {
    if (this.counts.includes(count)) this.size = this.counts.indexOf(count);
  }

  /** Make `groups` the next step or, to `amend` the last one, put them in its place. */
  record(groups, amend = false) {
    const pinned = new Set(membersOf(groups));
    const formerly = [...this.work.unpinned, ...membersOf(this.groups)];
    const own = groups
      .filter((group) => group.isOwn)
      .map(({ label, members, isNamed }) => ({ label, members, isNamed, isOwn: true }));
    const unpinned = formerly.filter((node) => !pinned.has(node));
    this.#push({ own, unpinned, stoodAt: this.counts[this.size] }, amend);
  }

  /** Go back to the file's own state, as one more step that can be undone. */
  discard() {
    this.#push({ ...this.saved, isSaved: true });
    this.resize(this.saved.stoodAt);
  }

  /** Undo or redo as far as step `at`. */
  moveTo(at) {
    this.at = clamp(at, 0, this.steps.length - 1);
    const skipped = Math.max(0, this.at - STEPS_IN_DRAFT);
    const draft = { steps: this.steps.slice(1 + skipped), at: this.at - skipped };
    this.isStored = remember("localStorage", this.draftKey, draft);
  }

  /** Take up the steps that an earlier visit or another tab left in the draft. */
  followDraft() {
    const draft = recall("localStorage", this.draftKey);
    if (!draft) return;
    this.steps = [this.saved, ...draft.steps.map((step) => this.#read(step))];
    this.at = draft.at;
    this.restored = this.work;
  }

  #push(step, amend = false) {
    this.steps = [...this.steps.slice(0, this.at + (amend ? 0 : 1)), step];
    this.moveTo(this.steps.length - 1);
  }

  #read(step) {
    const unpinned = step.unpinned.map((index) => this.graph.nodes[index]);
    return { ...step, own: readGroups(this.graph, step.own), unpinned };
  }
}
