"""What a tool's description says about its arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spectral_trust.exchange import Tools, function_of


@dataclass(frozen=True)
class Signature:
    """A tool's JSON Schema for its arguments."""

    schema: Mapping[str, Any]

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Each argument's own schema, by name."""
        properties = self.schema.get("properties")
        return properties if isinstance(properties, Mapping) else {}

    @property
    def required(self) -> list[str]:
        """The arguments that every call must give."""
        names = self.schema.get("required")
        return list(map(str, names)) if isinstance(names, list) else []

    def allows(self, argument: str) -> bool:
        """Whether a call may give ``argument``. A list of arguments is taken to be complete."""
        is_open = self.schema.get("additionalProperties", "properties" not in self.schema)
        return argument in self.arguments or is_open is not False

    def takes_text(self, argument: str) -> bool:
        """Whether ``argument`` is a string, perhaps an optional one."""
        schema = self.arguments.get(argument)
        if not isinstance(schema, Mapping):
            return False
        kinds = [schema.get("type"), schema.get("anyOf")]
        return any(f"'{name}'" in repr(kinds) for name in ("string", "str")) and all(
            f"'{name}'" not in repr(kinds) for name in ("array", "object")
        )


def find_signature(name: str, tools: Tools | None) -> Signature | None:
    """The signature of the tool called ``name``, or ``None`` if ``tools`` has no such tool."""
    for function in map(function_of, tools or ()):
        if function.get("name") == name:
            schema = function.get("parameters") or function.get("input_schema")
            if not isinstance(schema, Mapping):
                return Signature({"properties": {}})
            # Some data sets list the arguments directly, with no schema around them.
            is_flat = "properties" not in schema and all(
                isinstance(value, Mapping) for value in schema.values()
            )
            return Signature({"properties": schema} if is_flat else schema)
    return None
