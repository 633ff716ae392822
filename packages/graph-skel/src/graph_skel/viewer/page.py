"""The page: a template with its styles, scripts and data written into it."""

from collections.abc import Mapping, Sequence
from functools import cache

import jinja2

from graph_skel.converting import as_skeleton
from graph_skel.evidence.records import FeatureStore
from graph_skel.findings import Findings
from graph_skel.skeleton import Skeleton
from graph_skel.viewer.data import page_data

# They share one scope, and each uses only those before it.
SCRIPTS = (
    "numbers.js",
    "text.js",
    "ranks.js",
    "ordering.js",
    "placement.js",
    "layout.js",
    "circuit.js",
    "cards.js",
    "drawing.js",
    "edits.js",
    "download.js",
    "panel.js",
    "app.js",
)


def render_page(
    skeleton: Skeleton,
    *,
    sizes: Sequence[Skeleton] = (),
    effects: Mapping[str, tuple[float, float]] | None = None,
    findings: Findings | None = None,
    feature_store: FeatureStore | None = None,
) -> str:
    """HTML that draws ``skeleton``, and lets its groups be edited and downloaded.

    ``sizes`` are other skeletons of the same graph, for the slider. ``effects`` gives, by a
    supernode's label, the predicted and the measured change in the top logit when it is ablated.
    """
    return _template().render(
        data=page_data(as_skeleton(skeleton), sizes, effects or {}), scripts=SCRIPTS
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graph_skel.viewer", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html")
