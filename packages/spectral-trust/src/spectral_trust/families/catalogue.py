"""The built-in families by name and version, and families as JSON. This needs no torch."""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.families import builtin
from spectral_trust.families.family import Family

# What `features` computes unless told otherwise. A new family is not added here by itself.
_DEFAULT_NAMES = (
    *("relevance", "copying", "anchored", "spectral", "head_averaged", "lap_eigvals", "sink"),
    *("lookback", "attention_score", "topological", "hybrid_spectral"),
    *("hidden_probe", "log_probability", "length"),
)
_DEFINITIONS = {
    (family.name, family.version): family
    for module in pkgutil.iter_modules(builtin.__path__, f"{builtin.__name__}.")
    for family in vars(importlib.import_module(module.name)).values()
    if isinstance(family, Family)
}
_NEWEST = {name: _DEFINITIONS[name, version] for name, version in sorted(_DEFINITIONS)}

DEFAULT_FAMILIES = tuple(_NEWEST[name] for name in _DEFAULT_NAMES)
# What it computes for a table with tools.
FAMILIES_WITH_TOOLS = (*DEFAULT_FAMILIES, _NEWEST["argument_probability"])
FAMILIES = {family.name: family for family in FAMILIES_WITH_TOOLS} | _NEWEST
_DESCRIPTION = ("title", "kind", "per", "metrics", "published")


def find_family(name: str, version: int | None = None) -> Family:
    """The built-in family ``name``, in the definition ``version`` or else the newest."""
    if name not in FAMILIES:
        raise InputError(f"there is no built-in family {name!r}; expected {', '.join(FAMILIES)}")
    if version is None:
        return FAMILIES[name]
    if (name, version) not in _DEFINITIONS:
        raise InputError(f"version {version} of the family {name} needs a later spectral-trust")
    return _DEFINITIONS[name, version]


def as_families(families: str | Family | Iterable[str | Family]) -> list[Family]:
    """``Family`` objects for a mix of them and built-in names, each once, in the given order."""
    chosen: dict[str, Family] = {}
    is_one = isinstance(families, str) or not isinstance(families, Iterable)
    for given in [families] if is_one else families:  # type: ignore[union-attr]
        family = find_family(given) if isinstance(given, str) else given
        if not isinstance(family, Family):
            raise InputError(f"{given!r} is not a Family or the name of one")
        if family.name in FAMILIES and family not in _DEFINITIONS.values():
            raise InputError(f"{family.name} is a built-in family; give yours another name")
        if chosen.setdefault(family.name, family) != family:
            raise InputError(f"two families are named {family.name}")
    return list(chosen.values())


def family_to_json(family: Family) -> dict[str, Any]:
    """A built-in family's name and version; for a user's own, what reports say of it too."""
    stored: dict[str, Any] = {"name": family.name, "version": family.version}
    if family.name not in FAMILIES or lacks_function(family):
        stored["own"] = {field: getattr(family, field) for field in _DESCRIPTION}
    return stored


def family_from_json(stored: dict[str, Any]) -> Family:
    """The family that ``family_to_json`` described. A user's own lacks its function."""
    if "own" not in stored:
        return find_family(stored["name"], stored["version"])
    return Family(stored["name"], _no_function, version=stored["version"], **stored["own"])


def lacks_function(family: Family) -> bool:
    """Whether ``family`` is a user's own that was read from a file."""
    return family.compute is _no_function


def _no_function(_: object) -> None:
    raise InputError("a family of your own is stored without its function; pass it in families=")
