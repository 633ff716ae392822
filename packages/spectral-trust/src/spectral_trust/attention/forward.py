"""One forward pass that hands each layer's attention to a callback, then drops it."""

from collections.abc import Callable, Collection, Sequence

from torch import Tensor

from spectral_trust.attention.listener import LayerCapture, Listener, Wanted
from spectral_trust.attention.packed import Packed
from spectral_trust.attention.sharing import SharedPrefixes
from spectral_trust.attention.trials import require_readable
from spectral_trust.errors import InputError, ModelError
from spectral_trust.models.anatomy import Anatomy, Model
from spectral_trust.models.examples import Example, check_length


def capture(
    model: Model,
    examples: Sequence[Example],
    on_layer: Callable[[LayerCapture], None],
    *,
    column_sums: bool = False,
    hidden: bool = False,
    all_hidden: Collection[int] = (),
    mean_heads: bool = False,
    layers: Collection[int] | None = None,
    prefixes: SharedPrefixes | None = None,
    reuse_rows: bool = False,
) -> Tensor | None:
    """Run the examples as one batch, calling ``on_layer`` for each layer that has attention.

    No logits or cache are made, and a beginning that examples share is computed once.

    Args:
        model: A causal model. Other threads can go on using it.
        examples: Token ids, and the rows that are wanted of each.
        on_layer: Gets a ``LayerCapture``, which is dropped afterwards.
        column_sums: Also give the attention that each token receives, and the diagonal.
        hidden: Also give each block's output at the wanted rows.
        all_hidden: The layers whose output is also given at every position.
        mean_heads: Average the rows over the heads as they are computed, leaving one head.
        layers: Read only these, and stop the pass after the last of them.
        prefixes: Made from these examples and those of other batches, to share with them too.
        reuse_rows: Let each layer's rows overwrite the last's, which saves clearing new memory.

    Returns:
        The final hidden state at the wanted rows, ``(batch, R, d)``; ``None`` with ``layers``.
    """
    require_readable(model)
    _check(model, examples)
    last = len(Anatomy.of(model).blocks) - 1 if layers is None else max(layers, default=0)
    wanted = Wanted(column_sums, hidden, all_hidden, mean_heads, layers, last, reuse_rows)
    layout = (prefixes or SharedPrefixes(model, examples)).layout(examples, wanted)
    listener = Listener(model, layout, on_layer)
    final = listener.run()
    if not listener.has_read:
        raise ModelError(f"{type(model).__name__} has no softmax attention in the layers asked for")
    if isinstance(layout, Packed):
        layout.commit()
    return final


def _check(model: Model, examples: Sequence[Example]) -> None:
    vocabulary = model.get_input_embeddings().num_embeddings
    for example in examples:
        check_length(model, len(example.ids))
        if not example.rows or min(example.rows) < 0 or max(example.rows) >= len(example.ids):
            raise InputError(f"the wanted rows are not among the {len(example.ids)} tokens")
        if min(example.ids) < 0 or max(example.ids) >= vocabulary:
            raise InputError("a token id is outside the model's vocabulary; is this its tokenizer?")
