"""Numbers, times and dates as values, so that their spelling does not decide a verdict."""

import datetime
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NAMED = {word: n for n, word in enumerate(_SMALL)} | {w: 20 + 10 * n for n, w in enumerate(_TENS)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SCALES |= {"trillion": 1e12, "k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
_MERIDIEM = r"(?:\s?(?P<meridiem>[ap])(?:m\b|\.m\b\.?))"
_VALUE = re.compile(
    rf"(?<![\d.,:])(?P<hour>[01]?\d|2[0-4])(?=:[0-5]?\d(?!\d)|(?:\.\d\d)?\s?[ap]\.?m\b)"
    rf"(?:[:.](?P<minute>[0-5]?\d))?(?::00)?{_MERIDIEM}?|\b(?P<hour_name>noon|midday|midnight)\b"
    r"|(?:(?P<digits>\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})(?:\.(?P<decimals>\d{1,12}))?"
    rf"|\b(?P<name>(?:{'|'.join(_TENS)})(?:-(?:{'|'.join(_SMALL[1:10])}))?|{'|'.join(_SMALL)})\b)"
    r"(?:(?P<scale>\s(?:dozen|hundred|thousand|[mb]illion|trillion)|k|mn?|bn?)\b)?",
    re.IGNORECASE | re.ASCII,
)
_MINUS = re.compile(r"(?<![\w%])[-\u2212][$\u00a3\u20ac]?\Z")
_ISO_DATE = re.compile(r"\b(\d{4}-\d\d-\d\d)(?:T(?=\d\d:)|(?![\w-]))")
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
MONTHS += ["September", "October", "November", "December"]
_UNIT_FACTORS = (100, 1000, 1e6, 60, 24, 12, 7)  # per cent and cents, prefixes, and the calendar
_MOST_OPERANDS = 12


@dataclass(frozen=True)
class Value:
    """A number's size, or a time of day in minutes, at ``start`` to ``end`` of a text.

    ``step`` is the unit of its last written digit.
    """

    start: int
    end: int
    amount: float
    step: float
    is_time: bool = False
    is_negative: bool = False

    @property
    def key(self) -> str:
        """The same for every spelling of the value."""
        return f"{'@' if self.is_time else '#'}{self.amount:.15g}"

    def rounds(self, amount: float) -> bool:
        """Whether this is ``amount`` to as many digits as are written."""
        return abs(amount - self.amount) <= self.step * 0.5001

    def approximates(self, other: "Value") -> bool:
        """Whether this is ``other`` rounded, in another unit, or on a twelve-hour clock."""
        if self.is_time or other.is_time:
            mine, theirs = (v.amount * (1 if v.is_time else 60) for v in (self, other))
            return max(mine, theirs) <= 24 * 60 and mine % 720 == theirs % 720
        digits = f"{self.amount:.0f}"
        zeros = len(digits) - len(digits.rstrip("0")) if self.step == 1 else 0
        slack = min(max(self.step, 10.0**zeros) * 0.5001, self.amount * 0.1)
        return abs(other.amount - self.amount) <= slack or any(
            math.isclose(a * factor, b, rel_tol=0.004)
            for factor in _UNIT_FACTORS
            for a, b in permutations([self.amount, other.amount])
        )


def find_values(text: str) -> list[Value]:
    """Every number and time of day in ``text``.

    >>> [value.key for value in find_values("$1.2m for twenty-one at 5:30 pm or 17:30")]
    ['#1200000', '#21', '@1050', '@1050']
    """
    values = []
    for match in _VALUE.finditer(text):
        if match["hour_name"]:
            minutes = 0 if match["hour_name"].lower() == "midnight" else 720
            values.append(Value(*match.span(), minutes, 1, True))
        elif match["hour"]:
            hour = int(match["hour"])
            if match["meridiem"]:
                hour = hour % 12 + 12 * (match["meridiem"] in "pP")
            values.append(Value(*match.span(), hour % 24 * 60 + int(match["minute"] or 0), 1, True))
        else:
            decimals, suffix = match["decimals"] or "", (match["scale"] or "").lower()
            if match["name"]:
                amount = float(sum(_NAMED[part] for part in match["name"].lower().split("-")))
            else:
                amount = float(f"{match['digits'].replace(',', '')}.{decimals}")
            end, scale = match.end(), _SCALES.get(suffix.strip(), 1)
            is_money = text[max(match.start() - 1, 0)] in "$\u00a3\u20ac"
            if suffix in ("m", "b") and not is_money:  # metres, minutes or a seat
                end, scale = match.start("scale"), 1
            is_negative = bool(_MINUS.search(text, max(match.start() - 2, 0), match.start()))
            step = scale / 10 ** len(decimals)
            values.append(Value(match.start(), end, amount * scale, step, False, is_negative))
    return values


def respelled(text: str, sentence: str) -> str:
    """``text`` with its dates, times and numbers written as ``sentence`` writes them.

    >>> respelled("2026-05-08T15:00, 49.9", "It is $49.90 on Friday at 3 pm.")
    'Friday, May 8, 2026 3 pm, 49.90'
    """
    if not _ISO_DATE.search(sentence):
        text = dates_in_words(text, with_weekday=any(day[:3] in sentence for day in WEEKDAYS))
    spellings = {v.key: sentence[v.start : v.end] for v in find_values(sentence)}
    for value in reversed(find_values(text)):
        written, spelling = text[value.start : value.end], spellings.get(value.key, "")
        # The model knows that "three" is 3, and "007" may be a name.
        is_digits = spelling[:1].isdigit() and written[0].isdigit()
        if spelling and (value.is_time or (is_digits and "0" not in (spelling[0], written[0]))):
            text = text[: value.start] + spelling + text[value.end :]
    return text


def dates_in_words(text: str, *, with_weekday: bool = False) -> str:
    """``text`` with each ISO date written out."""

    def in_words(match: re.Match[str]) -> str:
        try:
            date = datetime.date.fromisoformat(match[1])
        except ValueError:
            return match[0]
        weekday = f"{WEEKDAYS[date.weekday()]}, " * with_weekday
        before_time = " " * match[0].endswith("T")
        return f"{weekday}{MONTHS[date.month - 1]} {date.day}, {date.year}{before_time}"

    return _ISO_DATE.sub(in_words, text)


def chance_of_working_out(value: Value, operands: Sequence[Value]) -> float:
    """If simple arithmetic on ``operands`` gives ``value``, how likely that is by chance; else 1.

    The chance is the share of the numbers near ``value`` that the same arithmetic also gives.

    >>> total, *parts = find_values("128.45 is 19.95 and 108.50")
    >>> chance_of_working_out(total, parts) < 0.01
    True
    """
    results = list(_results(operands[:_MOST_OPERANDS], value.is_time))
    # A small whole number is a count, which is never rounded.
    is_count = value.step == 1 and value.amount < 10
    if not any(math.isclose(r, value.amount) if is_count else value.rounds(r) for r in results):
        return 1.0
    reach = max(value.amount * 0.3, 3 * value.step)
    near = {round(r / value.step) for r in results if abs(r - value.amount) <= reach}
    return min((len(near) - 1) / (2 * reach / value.step), 0.99)


def _results(operands: Sequence[Value], of_time: bool) -> Iterator[float]:
    numbers = [value.amount for value in operands if not value.is_time and value.amount]
    times = [value.amount for value in operands if value.is_time]
    if of_time:
        shifts = [sign * n * unit for n in numbers for unit in (1, 60) for sign in (1, -1)]
        yield from ((time + shift) % 1440 for time in times for shift in shifts)
        return
    for a, b in combinations(times, 2):
        yield from (abs(a - b), abs(a - b) / 60, abs(a - b) % 60)
    for a, b in permutations(numbers, 2):
        yield from (a + b, a - b, a * b, a / b, (a + b) / 2, 100 * a / b, 100 * abs(a - b) / b)
        if b < 100:
            yield from (a * b / 100, a * (1 + b / 100), a * (1 - b / 100))
    yield from map(sum, combinations(numbers, 3))
    for stride in (1, 2, 3):  # a column of a table
        for first in range(len(numbers)):
            column = numbers[first::stride]
            yield from (sum(column[:end]) for end in range(4, len(column) + 1))
