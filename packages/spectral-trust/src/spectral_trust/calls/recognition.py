"""The tool calls in a response, in the formats that open models and OpenAI's API write."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from spectral_trust.calls.signatures import find_signature
from spectral_trust.exchange import Tools
from spectral_trust.text.reasoning import REASONING_TAG, without_reasoning

Span: TypeAlias = tuple[int, int]

_DECODE = json.JSONDecoder().raw_decode
_NAME = r"(?P<name>[\w.-]+)"
# What stands before the JSON arguments, in the formats that put the name outside the JSON.
_HEADERS = [
    re.compile(pattern + r"\s*(?=\{)")
    for pattern in (
        rf"\[TOOL_CALLS\]\s*{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?",  # Mistral
        rf"(?:\A\s*|(?<=\}})){_NAME}(?=\{{\s*\")",  # the same without its control tokens
        rf"<function={_NAME}>",  # Llama 3.1
        rf"to=functions\.{_NAME}[^{{}}]{{0,80}}?<\|message\|>",  # gpt-oss
    )
]
_XML_CALL = re.compile(rf"<function={_NAME}>((?!\s*\{{)(?:(?!<function=).)*?)</function>", re.S)
_XML_ARGUMENT = re.compile(rf"<parameter={_NAME}>\n?((?:(?!<parameter=).)*?)\n?</parameter>", re.S)
# Python is taken for a call only in a list, after Llama's tag, or as the whole response.
_PYTHON_START = re.compile(r"(?:(?=\[\s*[\w.]+\()|(?:\A\s*|<\|python_tag\|>)(?=[\w.]+\())")
_PYTHON_PIECE = re.compile(r"""\"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|[][()]""")
_ESCAPED_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.I | re.S)
_WRAPPING = re.compile(
    r"</?(tool_calls?|function|function_call)>|<\|\w+\|>|\[TOOL_CALLS\]|```\w*"
    r'|"(id|type)":\s*"[^"]*"|"(function|tool_calls)":'
)


@dataclass(frozen=True)
class Call:
    """A tool call. Offsets count characters of the response.

    Attributes:
        name: The tool's name.
        arguments: The values by name; or whatever stood there, if that was no object.
        start: Where the call begins, without the tags around it.
        stop: Where it ends.
        argument_spans: Where each argument's value is written, as ``(start, stop)``.
    """

    name: str
    arguments: Any
    start: int
    stop: int
    argument_spans: dict[str, Span] = field(default_factory=dict)


def find_calls(response: str, tools: Tools | None = None) -> list[Call]:
    """The calls in ``response``, in order, whatever tags, fences or prose surround them.

    It reads JSON (Llama 3.1, Qwen, Mistral, SmolLM2, OpenAI), a name followed by JSON (newer
    Mistral, gpt-oss), XML (Qwen3-Coder, Qwen3.5) and Python (Llama 3.2 and 4). A call drafted in
    the reasoning does not count. XML has no types, so ``tools`` tell ``10`` from ``"10"`` there.

    >>> find_calls('<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>')
    [Call(name='f', arguments={'x': 1}, start=11, stop=47, argument_spans={'x': (44, 45)})]
    """
    text = without_reasoning(response)
    found = [
        *_json_calls(text),
        *_named_calls(text),
        *_xml_calls(text, tools),
        *_python_calls(text),
    ]
    calls: list[Call] = []
    for call in sorted(found, key=lambda call: call.start):
        if not calls or call.start >= calls[-1].stop:  # one inside another is only an argument
            calls.append(call)
    return calls


def has_prose(response: str, calls: list[Call]) -> bool:
    """Whether ``response`` says anything besides ``calls`` and their tags."""
    edges = [0, *(edge for call in calls for edge in (call.start, call.stop)), len(response)]
    rest = " ".join(response[start:stop] for start, stop in list(pairwise(edges))[::2])
    return any(map(str.isalnum, _WRAPPING.sub("", REASONING_TAG.sub("", rest))))


def _json_calls(text: str) -> Iterator[Call]:
    for brace in re.finditer(r'\{\s*"', text):
        with suppress(ValueError, RecursionError):
            value, stop = _DECODE(text, brace.start())
            key = next((key for key in ("arguments", "parameters") if key in value), None)
            if isinstance(value.get("name"), str) and (key or len(value) == 1):
                at = _value_spans(text, brace.start())[key][0] if key else None
                arguments, spans = ({}, {}) if at is None else _json_arguments(text, at)
                yield Call(value["name"], arguments, brace.start(), stop, spans)


def _json_arguments(text: str, start: int) -> tuple[Any, dict[str, Span]]:
    value, stop = _DECODE(text, start)
    if isinstance(value, str):  # OpenAI writes the arguments as a string of JSON
        with suppress(ValueError):
            arguments, spans = _json_arguments(value, len(value) - len(value.lstrip()))
            at = [found.start() for found in _ESCAPED_CHARACTER.finditer(text, start + 1, stop)]
            return arguments, {name: (at[a], at[b]) for name, (a, b) in spans.items()}
    return value, _value_spans(text, start) if isinstance(value, dict) else {}


def _value_spans(text: str, start: int) -> dict[str, Span]:
    """Where each value lies in the valid JSON object that begins at ``start``."""
    spans, position = {}, start + 1
    while text[position := _skip(text, position, ",")] != "}":
        key, position = _DECODE(text, position)
        first = _skip(text, position, ":")
        _, position = _DECODE(text, first)
        spans[key] = first, position
    return spans


def _skip(text: str, position: int, separator: str) -> int:
    while text[position].isspace() or text[position] == separator:
        position += 1
    return position


def _named_calls(text: str) -> Iterator[Call]:
    for header in (found for pattern in _HEADERS for found in pattern.finditer(text)):
        with suppress(ValueError, RecursionError):
            arguments, stop = _DECODE(text, header.end())
            if arguments.keys() not in ({"name", "arguments"}, {"name", "parameters"}):
                spans = _value_spans(text, header.end())
                yield Call(header["name"], arguments, header.start("name"), stop, spans)


def _xml_calls(text: str, tools: Tools | None) -> Iterator[Call]:
    for call in _XML_CALL.finditer(text):
        signature = find_signature(call["name"], tools)
        arguments, spans = {}, {}
        for argument in _XML_ARGUMENT.finditer(text, *call.span(2)):
            name, value = argument["name"], argument[2]
            if not (signature and signature.takes_text(name)):
                with suppress(ValueError, RecursionError):
                    spelling = {"True": "true", "False": "false", "None": "null"}
                    value = json.loads(spelling.get(value.strip(), value))
            arguments[name], spans[name] = value, argument.span(2)
        yield Call(call["name"], arguments, *call.span(), spans)


def _python_calls(text: str) -> Iterator[Call]:
    stop = 0
    for opening in _PYTHON_START.finditer(text):
        if opening.end() < stop:
            continue
        start = stop = opening.end()
        depth = 0
        for piece in _PYTHON_PIECE.finditer(text, start):
            depth += (piece[0] in ("(", "[")) - (piece[0] in (")", "]"))
            stop = piece.end()
            if not depth:
                break
        if text[start] == "[" or opening[0].strip() or not text[stop:].strip():
            failures = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
            with suppress(*failures), warnings.catch_warnings(action="ignore"):
                yield from _parse_python(text[start:stop], start)


def _parse_python(source: str, offset: int) -> list[Call]:
    tree = ast.parse(source, mode="eval").body
    lines = source.encode().splitlines(keepends=True)
    starts = [0, *accumulate(len(line.decode()) for line in lines)]

    def span(node: Any) -> Span:
        """The parser counts lines, and bytes within each."""
        ends = (node.lineno - 1, node.col_offset), (node.end_lineno - 1, node.end_col_offset)
        start, stop = (offset + starts[n] + len(lines[n][:byte].decode()) for n, byte in ends)
        return start, stop

    calls = []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
            return []
        values = {str(keyword.arg): keyword.value for keyword in node.keywords}
        arguments = json.loads(json.dumps({k: _literal(v) for k, v in values.items()}))
        name = ast.unparse(node.func)
        if name in ("brave_search.call", "wolfram_alpha.call"):  # Llama 3.1's built-in tools
            name = name.removesuffix(".call")
        calls.append(Call(name, arguments, *span(node), {k: span(v) for k, v in values.items()}))
    return calls


def _literal(node: ast.expr) -> Any:
    """Models mix JSON's ``true``, ``false`` and ``null`` into Python."""
    return json.loads(node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)
