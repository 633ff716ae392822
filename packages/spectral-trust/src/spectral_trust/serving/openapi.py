"""What ``/openapi.json`` says of the API. Rows are read by ``tables``, not by these models."""

from typing import Any

from pydantic import BaseModel, Field

from spectral_trust.heads.verdict import Sentence, Unsupported
from spectral_trust.serving.access import UPLOAD_SECONDS, Limits
from spectral_trust.text.claims import Unchecked

_Objects = list[dict[str, Any]]
_EXAMPLE = {"context": "The tower was built in 1874.", "response": "It dates from 1847."}


class GivenRow(BaseModel, extra="allow"):
    """A row of a table. Other fields, such as an id, come back unchanged."""

    context: str | list[str | dict[str, Any]] | None = Field(
        None, description="The documents: a text, or a list of passages."
    )
    question: str | None = Field(None, description="What was asked.")
    response: str | dict[str, Any] | list[Any] | None = Field(
        None, description="The answer: a text, or a provider's message or whole reply."
    )
    messages: _Objects | None = Field(
        None, description="A chat in any provider's form. A last assistant message is the response."
    )
    system: str | _Objects | None = Field(None, description="A system prompt beside the messages.")
    prompt: str | _Objects | None = Field(
        None, description="All that the model was shown, in place of context and question."
    )
    tools: _Objects | None = Field(None, description="The functions that the model may call.")


class ScoredRow(BaseModel, extra="allow"):
    """The row as it was sent, with its verdict. Offsets count Unicode code points."""

    probability: float | None = Field(description="That the response is hallucinated.")
    flagged: bool | None = Field(description="Whether that reaches the detector's threshold.")
    unsupported: list[Unsupported] = Field(
        [], description="From a detector of words: the marked words, with their offsets."
    )
    sentences: list[Sentence] = Field(
        [], description="From a detector of words: each sentence, with its evidence."
    )
    unchecked: list[Unchecked] = Field(
        [], description="From a detector of words: the reasoning and citations that it left out."
    )
    error: str | None = Field(
        None, description="Why probability and flagged are null, if they are."
    )


class Refused(BaseModel):
    """A request that was refused as a whole."""

    error: str


class Health(BaseModel):
    """The state of a server whose model is loaded."""

    status: str
    detector: str = Field(description="The detector's fingerprint.")
    queued_rows: int
    max_queue: int
    max_body_bytes: int


def score_operation(limits: Limits, has_key: bool) -> dict[str, Any]:
    """The arguments of FastAPI's ``post`` that describe ``/score`` on this server."""
    row, scored = GivenRow.model_json_schema(), ScoredRow | list[ScoredRow]
    schema = {"anyOf": [row, {"type": "array", "items": row, "maxItems": limits.queue_rows}]}
    refusals = {
        400: "The body is not JSON, or holds a number that is too large.",
        **(
            {401: "The key is missing or wrong."} if has_key else {403: "The Host is not loopback."}
        ),
        408: f"The body did not arrive in {UPLOAD_SECONDS} seconds.",
        413: f"The body is past {limits.body_bytes:,} bytes or {limits.queue_rows:,} rows.",
        415: "The Content-Type is not application/json.",
        503: "The queue is full. Try again.",
    }
    responses = {
        200: {"model": scored, "description": "Every row has a verdict."},
        422: {
            "model": scored | Refused,
            "description": "A row is bad, and its error says why. The others have their verdicts.",
        },
        **{status: {"model": Refused, "description": why} for status, why in refusals.items()},
    }
    content = {"application/json": {"schema": schema, "example": _EXAMPLE}}
    return {
        "responses": dict(sorted(responses.items())),
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
