// A person's work on the skeleton, with undo and redo, and a draft of it in the browser's storage.
//
// A step of the history holds the `size` at which it was made, the `groups` there, and the nodes
// that were `unpinned`. The groups at any other size are worked out from it.

class History {
  constructor(graph, sizes, start, draftKey) {
    Object.assign(this, { graph, sizes, draftKey, size: start, at: 0, isStored: true });
    this.steps = [{ size: start, groups: sizes[start], unpinned: [] }];
    this.#restoreDraft();
  }

  get work() {
    return this.steps[this.at];
  }

  /** The groups at the size on show. */
  get groups() {
    if (this.size === this.work.size) return this.work.groups;
    const groups = overlaid(this.sizes[this.size], this.work);
    return groups.length ? groups : this.work.groups;
  }

  /** Make `groups` the next step or, to `amend` the last one, put them in its place. */
  record(groups, amend = false) {
    const pinned = new Set(membersOf(groups));
    const formerly = [...this.work.unpinned, ...membersOf(this.groups)];
    const step = {
      size: this.size,
      groups,
      unpinned: formerly.filter((node) => !pinned.has(node)),
    };
    this.steps = [...this.steps.slice(0, this.at + (amend ? 0 : 1)), step];
    this.moveTo(this.steps.length - 1);
  }

  /** Undo or redo as far as step `at`. */
  moveTo(at) {
    this.at = clamp(at, 0, this.steps.length - 1);
    const toIndex = (key, value) => (value?.links ? value.index : value);
    try {
      if (this.at) localStorage.setItem(this.draftKey, JSON.stringify(this.work, toIndex));
      else localStorage.removeItem(this.draftKey);
      this.isStored = true;
    } catch {
      this.isStored = false; // The storage is full, or closed to this page.
    }
  }

  #restoreDraft() {
    try {
      const draft = JSON.parse(localStorage.getItem(this.draftKey));
      if (!draft) return;
      const unpinned = draft.unpinned.map((index) => this.graph.nodes[index]);
      this.restored = { ...draft, groups: readGroups(this.graph, draft.groups), unpinned };
      Object.assign(this, { steps: [...this.steps, this.restored], at: 1, size: draft.size });
    } catch {
      // Without storage there is no draft.
    }
  }
}
