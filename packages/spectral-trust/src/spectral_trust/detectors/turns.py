"""A chat's verdict from those on its turns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from spectral_trust.calls.recognition import find_calls, has_prose
from spectral_trust.errors import InputError, NothingToCheckError, RowError
from spectral_trust.exchange import Exchange
from spectral_trust.heads.verdict import CheckedTurn, Verdict


def turns_to_check(
    exchange: Exchange, *, prose_only: bool
) -> Iterator[tuple[int, Exchange | InputError]]:
    """The turns of ``exchange`` with their positions, or itself if it has no ``turns``.

    With ``prose_only``, a turn that only calls tools is left out, since it states nothing.
    """
    if exchange.turns is None:
        yield 0, exchange
        return
    for position, turn in exchange.turns:
        if prose_only and isinstance(turn, Exchange):
            calls = find_calls(turn.response, turn.tools)
            is_call = turn.tools or '"arguments"' in turn.response  # other JSON may be an answer
            if calls and is_call and not has_prose(turn.response, calls):
                continue
        yield position, turn


def joined_turns(results: Sequence[tuple[int, Verdict | RowError]]) -> Verdict | RowError:
    """The chat's verdict. It does not pass while a turn that states something is unread."""
    verdicts = [result for _, result in results if isinstance(result, Verdict)]
    errors = [(position, result) for position, result in results if isinstance(result, RowError)]
    unread = [error for error in errors if not isinstance(error[1], NothingToCheckError)]
    flagged = any(verdict.flagged for verdict in verdicts)
    if not results:
        return NothingToCheckError("the assistant only calls tools, which states nothing to check")
    if not verdicts or (unread and not flagged):
        position, error = (unread or errors)[0]
        return RowError(f"message {position + 1}: {error}")
    turns = [
        CheckedTurn(position, result)
        if isinstance(result, Verdict)
        else CheckedTurn(position, None, str(result))
        for position, result in results
    ]
    worst = max(verdict.probability for verdict in verdicts)
    return replace(verdicts[-1], probability=worst, flagged=flagged, turns=turns)
