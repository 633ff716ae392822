"""Requests to Neuronpedia, with each failure turned into one line that holds no secret."""

import os
import ssl
import textwrap
import time
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import httpx
import msgspec

from graph_skel.errors import SetupError
from graph_skel.neuronpedia.addresses import NEURONPEDIA_URL

TIMEOUT = httpx.Timeout(120.0, connect=10.0)
# Seconds before each further try. A 429 is not tried again: its window is an hour or a day.
RETRY_WAITS = (0.5, 2.0)

Reply = TypeVar("Reply")


# Far below what the route takes, since each feature comes back with whole documents.
BATCH_SIZE = 64


class NeuronpediaError(SetupError):
    """Neuronpedia could not be reached, or refused a request."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Neuronpedia:
    """The site at ``url``, by default ``NEURONPEDIA_BASE_URL`` or the public one.

    ``key`` defaults to ``NEURONPEDIA_API_KEY``. It goes to the site's API and nowhere else:
    not to the storage that holds graphs, and not along a redirect.
    """

    def __init__(self, url: str | None = None, key: str | None = None) -> None:
        url = url or os.environ.get("NEURONPEDIA_BASE_URL") or NEURONPEDIA_URL
        self.url = url.strip().rstrip("/")
        self._key = (key or os.environ.get("NEURONPEDIA_API_KEY", "")).strip()
        if not self.url.startswith(("http://", "https://")):
            raise NeuronpediaError("NEURONPEDIA_BASE_URL must start with http:// or https://")
        if not (self._key.isascii() and self._key.isprintable()):
            raise NeuronpediaError("NEURONPEDIA_API_KEY holds a character that no key has")

    @property
    def has_key(self) -> bool:
        """Whether there is an API key to send."""
        return bool(self._key)

    def call(
        self, route: str, body: object = None, *, reply: type[Reply], repeatable: bool = True
    ) -> Reply:
        """POST ``body`` to ``/api/<route>``, or GET it if there is none.

        A request that is not ``repeatable`` is sent once: it may have worked and lost its reply.
        """
        response = self._send(
            f"/api/{route}",
            "GET" if body is None else "POST",
            f"{self.url}/api/{route}",
            RETRY_WAITS if repeatable else (),
            json=body,
            headers={"x-api-key": self._key} if self._key else {},
        )
        try:
            return msgspec.json.decode(response.content, type=reply, strict=False)
        except msgspec.DecodeError as error:
            raise NeuronpediaError(
                f"Neuronpedia, /api/{route}: unexpected reply ({error})"
            ) from None

    def put_file(self, signed_url: str, content: bytes) -> None:
        """Store a graph at an address that the site has signed."""
        headers = {"content-type": "application/json"}
        self._send(
            "graph storage", "PUT", signed_url, RETRY_WAITS, content=content, headers=headers
        )

    def get_file(self, url: str) -> bytes:
        """A graph from the site's storage."""
        return self._send("graph storage", "GET", url, RETRY_WAITS).content

    def _send(
        self, place: str, method: str, url: str, waits: tuple[float, ...], **request: Any
    ) -> httpx.Response:
        status = None
        try:
            response = httpx.request(method, url, timeout=TIMEOUT, verify=_trust(), **request)
        except httpx.TimeoutException:
            cause = "no reply in time"
        except (httpx.HTTPError, httpx.InvalidURL):
            cause = "cannot connect; check the network and NEURONPEDIA_BASE_URL"
        else:
            if response.is_success:
                return response
            status, cause = response.status_code, self._explain(response)
        if waits and (status is None or status >= 500):
            time.sleep(waits[0])
            return self._send(place, method, url, waits[1:], **request)
        raise NeuronpediaError(f"Neuronpedia, {place}: {cause}", status)

    def _explain(self, response: httpx.Response) -> str:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            return "the key was refused (401); check NEURONPEDIA_API_KEY"
        try:
            body = msgspec.json.decode(response.content, type=dict[str, Any])
        except msgspec.DecodeError:
            # Storage answers in XML, which quotes the signature.
            body = {"error": response.reason_phrase}
        detail = " ".join(str(body[key]) for key in ("error", "message", "details") if key in body)
        if self._key:
            detail = detail.replace(self._key, "[key]")
        return f"error {response.status_code}: {textwrap.shorten(detail, 300)}"


@cache
def _trust() -> ssl.SSLContext:
    """httpx's own settings for TLS. Kept, since reading the certificates is slow."""
    return httpx.create_ssl_context()


class _Activation(msgspec.Struct):
    tokens: list[str]
    values: list[float]


class _Explanation(msgspec.Struct):
    description: str | None = None


class Dashboard(msgspec.Struct):
    """What Neuronpedia knows of a feature. ``layer`` is ``"<number>-<source set>"``."""

    layer: str
    index: int
    pos_str: list[str] = []
    neg_str: list[str] = []
    activations: list[_Activation] = []
    explanations: list[_Explanation] = []


def fetch_dashboards(
    site: Neuronpedia, model: str, source: str, features: Iterable[tuple[int, int]], examples: int
) -> dict[tuple[int, int], Dashboard]:
    """Dashboards by ``(layer, index)``, without the features that the site does not have."""
    wanted = {(f"{layer}-{source}", index): (layer, index) for layer, index in features}
    body = [
        {"modelId": model, "layer": layer, "index": index, "maxActsToReturn": examples}
        for layer, index in wanted
    ]
    return {
        wanted[found.layer, found.index]: found
        for start in range(0, len(body), BATCH_SIZE)
        for found in site.call("features", body[start : start + BATCH_SIZE], reply=list[Dashboard])
        if (found.layer, found.index) in wanted
    }
