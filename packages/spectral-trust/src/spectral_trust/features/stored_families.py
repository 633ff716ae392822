"""Families as JSON, for the files that hold their features or weights. No function is stored."""

from typing import Any

from spectral_trust.errors import InputError
from spectral_trust.families.catalogue import FAMILIES, find_family
from spectral_trust.families.family import Family

_DESCRIPTION = ("title", "kind", "per", "metrics", "published")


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
