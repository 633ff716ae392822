"""Which examples can share the work on their beginnings, and what is kept between their batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from spectral_trust.attention.batching import BATCH_TOKENS, plan_batches, rope_switch
from spectral_trust.attention.recorder import Wanted
from spectral_trust.models.anatomy import Anatomy, Model, input_device
from spectral_trust.models.examples import Example
from spectral_trust.models.prefixes import Segment, prefix_order, shared_segments

# Architectures whose tokens meet in softmax attention only, and know their place from position ids
# only. The tests run each. Others, such as those with recurrent layers, compute every row whole.
SHARING_TYPES = (
    *("gpt2", "gpt_neox", "gptj", "gpt_oss", "opt", "llama", "smollm3", "granite"),
    *("mistral", "mixtral", "ministral", "ministral3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "olmo2", "olmo3", "cohere2", "starcoder2"),
)
# Entries of one head's wanted rows in a batch, padding included. On a CPU, larger tensors get fresh
# pages from the system in every layer, which took 7% of SmolLM2-135M's time on long answers.
_CPU_ENTRIES = 3 << 18
_GPU_ENTRIES = 1 << 21
# Sharing takes an attention call for each row. On a GPU it must save this share of the tokens.
_LEAST_GPU_SAVING = 1 / 3


@dataclass
class Kept:
    """A shared segment in one layer: all that later tokens and the results need of it."""

    key: Tensor  # (1, key heads, length, width)
    value: Tensor
    column_sums: Tensor | None = None  # (heads, stop): the attention that its rows pay
    diagonal: Tensor | None = None  # (heads, length)
    hidden: Tensor | None = None  # (length, d)


@dataclass
class Branch:
    """A shared segment, the examples that have yet to use it, and its layers once computed."""

    segment: Segment
    waiting: set[int]
    layers: dict[int, Kept] = field(default_factory=dict)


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
        segments = self._segments() if _can_share(model, examples) else []
        for segment in segments:
            members = {id(examples[index]) for index in segment.members}
            branch = Branch(segment, members)
            for member in members:
                self._paths[member].append(branch)

    def path(self, example: Example) -> list[Branch]:
        """The shared segments that ``example`` begins with, in order."""
        return self._paths.get(id(example), [])

    def batches(self, batch_size: int) -> list[list[int]]:
        """Positions in ``examples`` as batches, in the order that holds least between them."""
        order = prefix_order([example.ids for example in self.examples])
        batches: list[list[int]] = []
        most_entries = _CPU_ENTRIES if self._on_cpu else _GPU_ENTRIES
        met: set[Segment] = set()
        tokens = rows = longest = 0
        for index in order:
            example = self.examples[index]
            if not (path := [branch.segment for branch in self.path(example)]):
                continue
            new = len(example.ids) - max((s.stop for s in path if s in met), default=0)
            met.update(path)
            rows, longest = max(rows, len(example.rows)), max(longest, len(example.ids))
            size = len(batches[-1]) + 1 if batches else batch_size + 1
            too_large = tokens + new > BATCH_TOKENS or size * rows * longest > most_entries
            if size > batch_size or too_large:
                batches.append([])
                tokens, rows, longest = 0, len(example.rows), len(example.ids)
            batches[-1].append(index)
            tokens += new
        alone = [index for index, example in enumerate(self.examples) if not self.path(example)]
        by_length = plan_batches(self.model, [len(self.examples[i].ids) for i in alone], batch_size)
        return [*([alone[position] for position in batch] for batch in by_length), *batches]

    def prepare(self, wanted: Wanted) -> None:
        """Forget what was kept for other options than ``wanted``."""
        if self.wanted not in (None, wanted):
            self._forget()
        self.wanted = wanted

    def release(self) -> bool:
        """Hold nothing between batches from now on; ``True`` if that may free memory."""
        helps, self.keeps = self.keeps and any(self._paths.values()), False
        self._forget()
        return helps

    def _forget(self) -> None:
        for path in self._paths.values():
            for branch in path:
                branch.layers = {}

    def _segments(self) -> list[Segment]:
        # Wanted rows are never shared, so each example is cut off before its first.
        segments = shared_segments([e.ids[: e.rows[0]] for e in self.examples])
        saved = sum((s.stop - s.start) * (len(s.members) - 1) for s in segments)
        share = saved / sum(len(example.ids) for example in self.examples)
        return segments if self._on_cpu or share >= _LEAST_GPU_SAVING else []


def _can_share(model: Model, examples: Sequence[Example]) -> bool:
    anatomy = Anatomy.of(model)
    is_stock = type(anatomy.blocks[0]).__module__.startswith("transformers.models.")
    both_ways = getattr(anatomy.config, "use_bidirectional_attention", False)
    sides_of_switch = {len(example.ids) > rope_switch(model) for example in examples}
    return (
        anatomy.config.model_type in SHARING_TYPES
        and is_stock
        and anatomy.pluggable
        and not both_ways
        and len(sides_of_switch) == 1
        and all(e.rows and list(e.rows) == list(range(e.rows[0], len(e.ids))) for e in examples)
    )
