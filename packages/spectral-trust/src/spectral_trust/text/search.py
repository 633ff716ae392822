"""Which of many passages a text holds, in time that grows with their size and not its square."""

from collections.abc import Iterable, Sequence

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

# Up to this many passages, a scan for each is cheaper than building an automaton of them all.
_FEW = 200
# Passages that lie inside each other are found a few at a time, and are then scanned for too.
_SLOW_ROUNDS = 4


def absent_from(texts: Sequence[str], passages: Iterable[str]) -> list[str]:
    """The ``passages`` that none of ``texts`` holds, apart from the space around them.

    >>> absent_from(["It is red. Why?"], ["It is red. ", "It is big.", " "])
    ['It is big.']
    """
    passages = list(passages)
    whole = "\0".join(texts)
    missing = {passage.strip() for passage in passages} - {""}
    slow_rounds = 0
    while len(missing) > _FEW and slow_rounds < _SLOW_ROUNDS:
        # A match hides those that overlap it, so what is left is looked for again.
        found = _matches(whole, list(missing))
        if not found:
            return [passage for passage in passages if passage.strip() in missing]
        missing -= found
        slow_rounds += len(found) < _FEW
    missing = {passage for passage in missing if passage not in whole}
    return [passage for passage in passages if passage.strip() in missing]


def _matches(text: str, patterns: list[str]) -> set[str]:
    automaton = BytesAhoCorasick(
        [pattern.encode(errors="surrogatepass") for pattern in patterns],
        MatchKind.LeftmostLongest,
        Implementation.NoncontiguousNFA,
    )
    matches = automaton.find_matches_as_indexes(text.encode(errors="surrogatepass"))
    return {patterns[index] for index, _, _ in matches}
