"""The prompt's words, where the tokenizer has cut them into pieces."""

import numpy as np

from graph_skel.columns import token_text
from graph_skel.graph import AttributionGraph
from graph_skel.scoring.roles import token_name
from graph_skel.similarity.lexical import is_filler
from graph_skel.text import quoted

# In a script without spaces, a longer run of letters is likelier a clause than a word.
MAX_PIECES = 4


def word_name(graph: AttributionGraph, node: int) -> str:
    """The word that ``node`` sits on, in quotation marks: “contraire” for either of its tokens."""
    word = graph.derived(_split_words).get(int(graph.positions[node]))
    return quoted(word) if word else token_name(graph, node)


def _split_words(graph: AttributionGraph) -> dict[int, str]:
    """By position, the whole word for each token that is only a piece of one."""
    pieces = [token_text(token) for token in graph.tokens]
    # Some files strip their tokens, and then nothing shows where an English word ends.
    has_spaces = any(piece.startswith(" ") for piece in pieces)

    def continues(before: str, piece: str) -> bool:
        if not (before[-1:].isalpha() and piece[:1].isalpha()):
            return False
        if piece[0].lower() != piece[0].upper():
            return has_spaces
        # Scripts without case mostly lack spaces too, so there a function word ends a word.
        return not (is_filler(before) or is_filler(piece))

    starts = [at for at in range(1, len(pieces)) if not continues(pieces[at - 1], pieces[at])]
    return {
        position: "".join(pieces[run[0] : run[-1] + 1])
        for run in np.split(np.arange(len(pieces)), starts)
        if 1 < len(run) <= MAX_PIECES
        for position in run.tolist()
    }
