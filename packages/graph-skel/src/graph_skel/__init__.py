"""Prune an attribution graph and group it into labelled supernodes.

Each name is imported when it is first used, so importing the package loads no NumPy or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from graph_skel.batch import apply_edits as apply_edits
    from graph_skel.batch import skeletonize_file as skeletonize_file
    from graph_skel.errors import GraphFormatError as GraphFormatError
    from graph_skel.errors import GraphSkelError as GraphSkelError
    from graph_skel.formats.reader import read_graph as read_graph
    from graph_skel.graph import AttributionGraph as AttributionGraph
    from graph_skel.graph import Supernode as Supernode
    from graph_skel.grouping.lenses import FiedlerLens as FiedlerLens
    from graph_skel.grouping.lenses import SupernodeLens as SupernodeLens
    from graph_skel.grouping.mapper import cluster_1d_dict as cluster_1d_dict
    from graph_skel.grouping.method import Group as Group
    from graph_skel.labels.stores import open_store as open_store
    from graph_skel.llm import LocalModel as LocalModel
    from graph_skel.llm import OpenAIModel as OpenAIModel
    from graph_skel.neuronpedia.publishing import publish as publish
    from graph_skel.pipelines import CircuitPipeline as CircuitPipeline
    from graph_skel.pipelines import LLMGroupingPipeline as LLMGroupingPipeline
    from graph_skel.pipelines import MapperPipeline as MapperPipeline
    from graph_skel.pipelines import Pipeline as Pipeline
    from graph_skel.pipelines import other_sizes as other_sizes
    from graph_skel.pipelines import pinned_skeleton as pinned_skeleton
    from graph_skel.samples import SAMPLE as SAMPLE
    from graph_skel.scoring.agreement import agreement as agreement
    from graph_skel.scoring.impact import TopImpactScorer as TopImpactScorer
    from graph_skel.scoring.impact import VNSWeights as VNSWeights
    from graph_skel.scoring.selection import prune_graph as prune_graph
    from graph_skel.skeleton import Skeleton as Skeleton
    from graph_skel.tracing import TraceSettings as TraceSettings
    from graph_skel.tracing import write_trace as write_trace
    from graph_skel.verification import verify as verify
    from graph_skel.viewer import render_page as render_page

_EXPORTS = {
    "batch": "apply_edits skeletonize_file",
    "errors": "GraphFormatError GraphSkelError",
    "formats.reader": "read_graph",
    "graph": "AttributionGraph Supernode",
    "grouping.lenses": "FiedlerLens SupernodeLens",
    "grouping.mapper": "cluster_1d_dict",
    "grouping.method": "Group",
    "labels.stores": "open_store",
    "llm": "LocalModel OpenAIModel",
    "neuronpedia.publishing": "publish",
    "pipelines": "CircuitPipeline LLMGroupingPipeline MapperPipeline Pipeline "
    "other_sizes pinned_skeleton",
    "samples": "SAMPLE",
    "scoring.agreement": "agreement",
    "scoring.impact": "TopImpactScorer VNSWeights",
    "scoring.selection": "prune_graph",
    "skeleton": "Skeleton",
    "tracing": "TraceSettings write_trace",
    "verification": "verify",
    "viewer": "render_page",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
