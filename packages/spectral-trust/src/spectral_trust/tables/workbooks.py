"""An Excel workbook's cells as the text that they show: 15% and not 0.15."""

import operator
import re
import warnings
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from spectral_trust.errors import InputError, first_line

# The pieces of a number format (ECMA-376, part 1, 18.8.31). Any other character stands for itself.
_PIECE = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|AM/PM|E[+-]0+|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARE |= {"=": operator.eq, "<>": operator.ne}
_FRACTION = re.compile(r"[?#]/([?#]+|\d+)")
_UNIT = re.compile(r"y{1,4}|m{1,5}|d{1,4}|hh?|ss?|am/pm|\[(?:h+|m+|s+)\]")
_DIGITS = ("0", "#", "?")
# Excel shows these by the reader's locale, and pandas gives the last to every date.
_ISO_FORMATS = ("general", "mm-dd-yy", "m/d/yy h:mm", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Each sheet's rows of cells, by its name. All rows of a sheet have one length."""
    from openpyxl import load_workbook

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some programs store wrong ones
                    sheets[sheet.title] = [list(map(_cell_text, row)) for row in sheet.rows]
        except Exception as error:  # openpyxl lets zipfile's and XML parsers' errors through
            raise InputError(f"{path} is not an Excel workbook: {first_line(error)}") from error
    for rows in sheets.values():
        width = max((at for row in rows for at, text in enumerate(row, 1) if text), default=0)
        rows[:] = [row[:width] + [""] * (width - len(row)) for row in rows]
    return sheets


def _cell_text(cell: Any) -> str:
    is_blank = cell.value is None or cell.data_type == "e"  # an error, such as #N/A
    return "" if is_blank else shown(cell.value, cell.number_format or "General")


def shown(value: Any, number_format: str) -> str:
    """``value`` as an English Excel shows it.

    >>> shown(0.15, "0%"), shown(-1234.5, "$#,##0.00"), shown(date(2024, 3, 4), "d mmm yyyy")
    ('15%', '-$1,234.50', '4 Mar 2024')
    """
    if isinstance(value, str | bool):
        return str(value).replace("_x000D_", "")  # a carriage return
    sections: list[list[str]] = [[]]
    for piece in _PIECE.findall(number_format):
        if piece == ";":
            sections.append([])
        else:
            sections[-1].append(piece)
    if isinstance(value, int | float):
        return _number(value, sections).strip()
    if number_format.lower() in _ISO_FORMATS:
        return str(value).removesuffix(" 00:00:00")
    return _moment(value, sections[0]).strip()


def _literal(piece: str) -> str:
    if piece[0] == "[":  # a colour or a condition shows nothing, and "[$€-407]" its currency
        return piece[2:-1].partition("-")[0] if piece.startswith("[$") else ""
    return {'"': piece[1:-1], "\\": piece[1:], "_": "", "*": ""}.get(piece[0], piece)


def _section(value: float, sections: list[list[str]]) -> tuple[list[str], bool]:
    """The section that shows ``value``, and whether a minus sign has to be put before it."""
    conditions = [_CONDITION.search("".join(section)) for section in sections]
    if any(conditions):
        for section, test in zip(sections, conditions, strict=True):
            if not test or _COMPARE[test[1]](value, float(test[2])):
                return section, value < 0 and "-" not in section
    if value < 0 and sections[1:] and sections[1] != ["@"]:
        # Where only a colour tells a negative number apart, text needs the sign.
        return sections[1], set("-(\u2212").isdisjoint("".join(map(_literal, sections[1])))
    return sections[2 if value == 0 and sections[2:] else 0], value < 0


def _number(value: float, sections: list[list[str]]) -> str:
    pieces, is_negative = _section(value, sections)
    general = str(abs(value)) if isinstance(value, int) else f"{abs(value):.15g}"
    sign, size = "-" * is_negative, Decimal(general) * 100 ** pieces.count("%")
    places = [at for at, piece in enumerate(pieces) if piece in _DIGITS]
    if not places or (not value and {pieces[at] for at in places} == {"?"}):  # accounting's dash
        pieces = [piece for piece in pieces if piece != "?"]
        texts = (general if p.lower() in ("general", "@") else _literal(p) for p in pieces)
        return sign + "".join(texts)
    if fraction := _FRACTION.search("".join(pieces)):
        return sign + _fraction(Fraction(size), fraction[1], " " in pieces[places[0] : places[-1]])
    first, last = places[0] - (pieces[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    pattern, after = pieces[first:last], pieces[last:]
    while after[:1] == [","]:  # each stands for thousands
        size, after = size / 1000, after[1:]
    point = pattern.index(".") if "." in pattern else len(pattern)
    whole, decimals = pattern[:point], [piece for piece in pattern[point:] if piece in _DIGITS]
    if after and re.fullmatch(r"[Ee][+-]0+", after[0]):
        mantissa, power = f"{float(size):.{len(decimals)}E}".split("E")
        size, after = Decimal(mantissa), [f'"E{int(power):+0{len(after[0]) - 1}}"', *after[1:]]
    rounded = size.quantize(Decimal(10) ** -len(decimals), context=_ROUNDING)
    integer, _, rest = f"{rounded:f}".partition(".")
    rest = rest.rstrip("0").ljust(decimals.count("0"), "0")
    digits = _placed(integer, whole) + f".{rest}" * bool(rest)
    before, behind = ("".join(map(_literal, part)) for part in (pieces[:first], after))
    return sign * bool(rounded) + before + digits + behind


def _placed(integer: str, pattern: list[str]) -> str:
    """A whole number's digits in their places, between any text such as a phone number's dashes."""
    if "," in pattern:
        return f"{int(integer):,}"
    digits, texts = list(integer.zfill(pattern.count("0"))), []
    for piece in reversed(pattern):
        texts.append(_literal(piece) if piece not in _DIGITS else digits.pop() if digits else "")
    return "".join([*digits, *reversed(texts)])


def _fraction(size: Fraction, below: str, is_mixed: bool) -> str:
    nearest = size.limit_denominator(10 ** len(below) - 1)
    denominator = int(below) or 1 if below.isdigit() else nearest.denominator
    numerator = round(size * denominator)
    whole, rest = divmod(numerator, denominator) if is_mixed else (0, numerator)
    return f"{whole or ''} {rest}/{denominator}".strip() if rest else str(whole)


def _moment(value: date | time | timedelta, pieces: list[str]) -> str:
    start = datetime(1899, 12, 30)
    if isinstance(value, timedelta):
        moment = start + value
    elif isinstance(value, time):
        moment = datetime.combine(start, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    codes = [piece.lower() for piece in pieces]
    seconds = int((moment - start).total_seconds())
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    elapsed = {"h": seconds // 3600, "m": seconds // 60, "s": seconds}
    names = {"mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    names |= {"mmmmm": "%b", "y": "%y", "yy": "%y", "yyy": "%Y", "yyyy": "%Y"}
    units = [(at, code.strip("[]")[0]) for at, code in enumerate(codes) if _UNIT.fullmatch(code)]
    texts, order = list(map(_literal, pieces)), "".join(unit for _, unit in units)
    for place, (at, unit) in enumerate(units):
        code = codes[at]
        # After hours or before seconds, "m" is the minute.
        is_minute = unit == "m" and (
            order[:place].endswith("h") or order.startswith("s", place + 1)
        )
        if code in names:
            texts[at] = moment.strftime(names[code])
        elif code[0] == "[":
            texts[at] = str(elapsed[unit])
        else:
            texts[at] = str(moment.minute if is_minute else numbers[unit]).zfill(len(code))
    return "".join(texts)
