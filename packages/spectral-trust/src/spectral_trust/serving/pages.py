"""The server's two web pages. Each is one file, and may load nothing from elsewhere."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from spectral_trust.report.page import TEMPLATES
from spectral_trust.tables.cells import column_key
from spectral_trust.tables.columns import Columns

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
)
_FOLDERS = ("spectral_trust.serving", "spectral_trust.report")
_PAGES = TEMPLATES.overlay(loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, _FOLDERS))))


def paste_page(columns: Columns, has_key: bool) -> HTMLResponse:
    """The page that checks one pasted answer, with a box for each column that the server reads."""
    boxes = dict.fromkeys(map(column_key, columns.prompt_columns), "prompt")
    for role in ("context", "question", "response"):
        if role == "response" or getattr(columns, role) or not columns.prompt_columns:
            boxes[column_key(getattr(columns, role) or role)] = role
    return _page("paste.html", boxes=boxes, has_key=has_key)


def api_page(schema: Mapping[str, Any], has_key: bool) -> HTMLResponse:
    """An OpenAPI ``schema`` for people. FastAPI's own pages fetch their scripts from a CDN."""
    score = schema["paths"]["/score"]["post"]
    row = score["requestBody"]["content"]["application/json"]["example"]
    reply = score["responses"]["200"]["content"]["application/json"]["example"]
    examples = {"data": shlex.quote(json.dumps(row)), "reply": json.dumps(reply, indent=2)}
    return _page("api.html", schema=schema, has_key=has_key, **examples)


def _page(name: str, **values: Any) -> HTMLResponse:
    html = _PAGES.get_template(name).render(**values)
    return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})
