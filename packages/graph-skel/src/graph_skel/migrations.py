"""The versions of what graph-skel reads back, and what it takes to open the earlier ones.

| File | Version | Notes |
|---|---|---|
| Skeleton | 1 | Since 0.1.0 |
| Trace | 1 | Of 0.1.0. The model is named as it was typed, and roles are only in labels. |
| Trace | 2 | Of 0.2.0. It adds targets, baselines, heads and the parts of links. |
| Trace | 3 | It adds ``output_effects``. Without them, a name goes by the links alone. |
| Trace | 4 | It adds baselines of another length, measures, tasks, and ranks without a baseline. |
| Circuit | 1 | One without a version is taken as written by hand. |
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graph_skel.errors import GraphFormatError
from graph_skel.model_names import public_name
from graph_skel.traces import TRACE_VERSION, Measured, Placeholder

SKELETON_VERSION = 1
CIRCUIT_VERSION = 1


def check_skeleton_version(version: object) -> None:
    """Refuse a skeleton that is newer than this release."""
    if version not in range(SKELETON_VERSION + 1):
        raise GraphFormatError(
            "this skeleton was written by a later graph-skel; upgrade to read it"
        )


def check_circuit_version(version: object) -> None:
    """Refuse a task's circuit that is newer than this release."""
    if version not in range(1, CIRCUIT_VERSION + 1):
        raise GraphFormatError("this circuit was written by a later graph-skel; upgrade to read it")


def trace_version(record: Mapping[str, Any]) -> int:
    """The version of a trace's ``record``. Refuses one that is newer than this release."""
    if (version := record.get("version", 1)) not in range(1, TRACE_VERSION + 1):
        raise GraphFormatError("this was traced by a later graph-skel; upgrade to read it")
    return int(version)


def with_role(measured: Measured, label: Placeholder) -> Measured:
    """A neuron of version 1, with the role and the promoted words that only its label holds."""
    if measured.role:
        return measured
    return replace(measured, role=label.role, top_words=label.promotes)


def public_model(record: Mapping[str, Any], slug: object) -> str:
    """What a saved trace may call its model. Version 1 may hold the name of a private folder."""
    model = str(record["model"])
    return public_name(model, salt=str(slug)) if trace_version(record) == 1 else model
