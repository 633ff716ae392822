"""Planning batches: packed along the tree of shared prefixes, or else padded, by length."""

from collections.abc import Sequence
from itertools import chain

from spectral_trust.attention.listener import Wanted
from spectral_trust.attention.packed import Branch, Packed
from spectral_trust.attention.padded import Padded
from spectral_trust.attention.trials import can_pack
from spectral_trust.models.anatomy import Model, input_device
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import Segment, shared_segments

# Enough to keep a device busy, while a batch of long texts costs no more memory than one of them.
_BATCH_TOKENS = 4096
# A batch ends where a text is so much shorter than its longest that padding would waste the pass.
_SHORTEST_SHARE = 0.8
_FREE_PADDING = 8
# Entries of one head's wanted rows in a batch, padding included. On a CPU, larger tensors get fresh
# pages from the system in every layer, which took 7% of SmolLM2-135M's time on long answers.
_CPU_ENTRIES = 3 << 18
_GPU_ENTRIES = 1 << 21


class SharedPrefixes:
    """Lets several calls of ``capture`` compute what ``examples`` share only once.

    A shared segment's keys and values are held from its first batch until its last.
    """

    def __init__(self, model: Model, examples: Sequence[Example]) -> None:
        self.model, self.examples = model, examples
        self.wanted: Wanted | None = None
        self.keeps = True
        self._on_cpu = input_device(model).type == "cpu"
        self._paths: dict[int, list[Branch]] = {id(example): [] for example in examples}
        self._packs = self._can_pack()
        # Wanted rows are never shared, so each example is cut off before its first.
        for segment in shared_segments([e.ids[: e.rows[0]] for e in examples if self._packs]):
            members = {id(examples[index]) for index in segment.members}
            branch = Branch(segment, members)
            for member in members:
                self._paths[member].append(branch)

    def path(self, example: Example) -> list[Branch]:
        """The shared segments that ``example`` begins with, in order."""
        return self._paths.get(id(example), [])

    def batches(self, batch_size: int, max_tokens: int = _BATCH_TOKENS) -> list[list[int]]:
        """Positions in ``examples`` as batches, in the order that holds least between them."""
        lengths = [len(example.ids) for example in self.examples]
        if not self._packs:
            return plan_batches(self.model, lengths, batch_size, max_tokens)
        paths = [[branch.segment for branch in self.path(example)] for example in self.examples]
        reach = {s: max(lengths[member] for member in s.members) for s in set(chain(*paths))}
        # Depth first through the tree, and the longest first among siblings, so that the examples
        # of a batch are alike in length.
        places = [
            [*((-reach[s], s.members[0]) for s in path), (-lengths[index], index)]
            for index, path in enumerate(paths)
        ]
        batches: list[list[int]] = []
        most_entries = _CPU_ENTRIES if self._on_cpu else _GPU_ENTRIES
        met: set[Segment] = set()
        tokens = rows = longest = 0
        for index in sorted(range(len(places)), key=places.__getitem__):
            example, path = self.examples[index], paths[index]
            new = len(example.ids) - max((s.stop for s in path if s in met), default=0)
            met.update(path)
            rows, longest = max(rows, len(example.rows)), max(longest, len(example.ids))
            size = len(batches[-1]) + 1 if batches else batch_size + 1
            too_large = tokens + new > max_tokens or size * rows * longest > most_entries
            if size > batch_size or too_large:
                batches.append([])
                tokens, rows, longest = 0, len(example.rows), len(example.ids)
            batches[-1].append(index)
            tokens += new
        return batches

    def layout(self, batch: Sequence[Example], wanted: Wanted) -> Packed | Padded:
        """How ``batch`` runs. What was kept for other options than ``wanted`` is forgotten."""
        if self.wanted not in (None, wanted):
            self._forget()
        self.wanted = wanted
        device, paths = input_device(self.model), list(map(self.path, batch))
        if any(paths) or (self._packs and len({len(example.ids) for example in batch}) > 1):
            return Packed(batch, wanted, device, paths, self.keeps)
        return Padded(batch, wanted, device)

    def release(self) -> bool:
        """Hold nothing between batches from now on; ``True`` if that may free memory."""
        helps, self.keeps = self.keeps and any(self._paths.values()), False
        self._forget()
        return helps

    def _forget(self) -> None:
        for path in self._paths.values():
            for branch in path:
                branch.layers, branch.past = {}, []

    def _can_pack(self) -> bool:
        """Whether several examples each want their last rows only, and the model can be packed."""
        switch = _rope_switch(self.model)
        return (
            len(self.examples) > 1
            and len({len(example.ids) > switch for example in self.examples}) == 1
            and all(e.rows and [*e.rows] == [*range(e.rows[0], len(e.ids))] for e in self.examples)
            and any(example.rows[0] for example in self.examples)
            and can_pack(self.model)
        )


def plan_batches(
    model: Model, lengths: Sequence[int], batch_size: int, max_tokens: int = _BATCH_TOKENS
) -> list[list[int]]:
    """Group positions of ``lengths`` into batches of similar length, longest first."""
    switch = _rope_switch(model)
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches:
            size, longest, length = len(batches[-1]), lengths[batches[-1][0]], lengths[index]
            fits = size < batch_size and (size + 1) * longest <= max_tokens
            similar = length + _FREE_PADDING >= _SHORTEST_SHARE * longest
            if fits and similar and not length <= switch < longest:
                batches[-1].append(index)
                continue
        batches.append([index])
    return batches


def _rope_switch(model: Model) -> int:
    """The length past which LongRoPE (Phi-3) changes its frequencies, for the whole batch."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return 0
    return int(rope["original_max_position_embeddings"])
