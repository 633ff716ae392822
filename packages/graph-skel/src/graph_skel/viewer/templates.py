"""A page is a template with its styles, scripts and data written into it.

The scripts that lay out and draw a diagram need no browser, so `run_scripts` can run them here.
"""

import html
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2

# Every page starts with these. Scripts share one scope, and only the last runs on loading.
_DIAGRAM = "numbers text nodes ranks ordering placement layout circuit cards drawing"
_WIDGETS = "elements viewport member"


def fill_template(folder: str, scripts: str, data: Mapping[str, Any]) -> str:
    """The page in ``assets/<folder>``, with these ``scripts`` of its own and ``data``."""
    template = _environment().get_template(f"{folder}/{folder}.html")
    shared = _paths("diagram", _DIAGRAM) + _paths("widgets", _WIDGETS)
    return template.render(data=data, scripts=shared + _paths(folder, scripts))


def run_scripts(folder: str, scripts: str, data: Mapping[str, Any], expression: str) -> Any:
    """The value of ``expression`` in that page, given only those ``scripts`` that draw."""
    import quickjs

    engine = quickjs.Context()
    engine.set("DATA", engine.parse_json(json.dumps(data)))
    for path in _paths("diagram", _DIAGRAM) + _paths(folder, scripts):
        engine.eval(_environment().get_template(path).render())
    return json.loads(engine.eval(f"JSON.stringify({expression})"))


def in_frame(page: str) -> str:
    """``page`` in a frame, which keeps its styles and scripts apart from a notebook's."""
    return (
        f'<iframe srcdoc="{html.escape(page)}" style="width:100%;height:860px;border:0"></iframe>'
    )


def _paths(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}.js" for name in names.split()]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("graph_skel.viewer", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
