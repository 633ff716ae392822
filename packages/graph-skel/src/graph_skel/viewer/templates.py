"""A page is a template with its styles, scripts and data written into it."""

import html
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2

# Every page starts with these. Scripts share one scope, and only the last runs on loading.
_DIAGRAM = "numbers text nodes ranks ordering placement layout circuit cards drawing"
_SHARED = [f"diagram/{name}.js" for name in _DIAGRAM.split()]
_SHARED += ["widgets/elements.js", "widgets/viewport.js", "widgets/member.js"]


def fill_template(folder: str, scripts: Sequence[str], data: Mapping[str, Any]) -> str:
    """The page in ``assets/<folder>``, with these ``scripts`` of its own and ``data``."""
    template = _environment().get_template(f"{folder}/{folder}.html")
    own = [f"{folder}/{name}.js" for name in scripts]
    return template.render(data=data, scripts=_SHARED + own)


def in_frame(page: str) -> str:
    """``page`` in a frame, which keeps its styles and scripts apart from a notebook's."""
    return (
        f'<iframe srcdoc="{html.escape(page)}" style="width:100%;height:720px;border:0"></iframe>'
    )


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
