"""What is certainly wrong with a call: an unknown tool, or arguments that break its schema."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from spectral_trust.calls.recognition import Call
from spectral_trust.calls.signatures import Signature, find_signature
from spectral_trust.exchange import Tools

# Python's names for JSON's types, as the Berkeley Function Calling Leaderboard writes them.
_TYPE_ALIASES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
# Gemini writes them in capitals.
_TYPE_ALIASES |= {kind.upper(): kind for kind in _TYPE_ALIASES.values()}
_PATTERN_SECONDS = 0.1


@dataclass(frozen=True)
class CallFault:
    """One thing that is wrong with a call.

    Attributes:
        kind: ``unknown_tool``, ``malformed_arguments``, ``missing_argument``,
            ``unknown_argument``, ``wrong_type`` or ``invalid_value``.
        tool: The name that was called.
        argument: The argument at fault, or ``None`` if the whole call is.
        message: One line for a person.
    """

    kind: str
    tool: str
    argument: str | None
    message: str


def call_faults(call: Call, tools: Tools | None) -> list[CallFault]:
    """The faults of ``call`` against ``tools``, at most one for each argument; none if it fits.

    >>> tool = {"name": "f", "parameters": {"properties": {"x": {"type": "integer"}}}}
    >>> call_faults(Call("f", {"x": "1"}, 0, 0), [tool])[0].message
    '"x": \\'1\\' is not of type \\'integer\\''
    """
    signature = find_signature(call.name, tools)
    if signature is None:
        return [CallFault("unknown_tool", call.name, None, f'there is no tool "{call.name}"')]
    if not isinstance(call.arguments, Mapping):
        return [CallFault("malformed_arguments", call.name, None, "the arguments are no object")]
    faults = [
        CallFault("missing_argument", call.name, name, f'the required "{name}" is missing')
        for name in signature.required
        if name not in call.arguments
    ]
    for name, value in call.arguments.items():
        if not signature.allows(name):
            message = f'"{call.name}" has no argument "{name}"'
            faults.append(CallFault("unknown_argument", call.name, name, message))
        elif error := _first_error(signature, name, value):
            kind = "wrong_type" if error.validator == "type" else "invalid_value"
            faults.append(CallFault(kind, call.name, name, f'"{name}": {error.message[:200]}'))
    return faults


def _first_error(signature: Signature, name: str, value: Any) -> Any:
    from jsonschema.exceptions import best_match
    from referencing import Registry

    schema = signature.arguments.get(name, signature.schema.get("additionalProperties", True))
    # A schema that is itself broken, in any way, proves nothing about the call.
    with suppress(Exception):
        # With an empty registry, a "$ref" to an address is never fetched.
        whole = _validator_class()(signature.schema, registry=Registry())
        return best_match(whole.evolve(schema=schema).iter_errors(value))
    return None


@cache
def _validator_class() -> Any:
    import regex
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(_: Any, expected: str, value: Any, __: Any) -> Iterator[Any]:
        """JSON Schema's keyword, with a time limit: the pattern is the user's."""
        if isinstance(value, str) and not regex.search(expected, value, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {expected!r}")

    def same_as(kind: str) -> Any:
        return lambda checker, value: checker.is_type(value, kind)

    aliases = {alias: same_as(kind) for alias, kind in _TYPE_ALIASES.items()}
    types = Draft202012Validator.TYPE_CHECKER.redefine_many(aliases | {"any": lambda *_: True})
    return validators.extend(Draft202012Validator, {"pattern": pattern}, type_checker=types)
