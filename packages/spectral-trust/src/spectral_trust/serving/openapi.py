"""What ``/openapi.json`` says of the API. Rows are read by ``tables``, not by these models."""

from typing import Any

from pydantic import BaseModel, Field

from spectral_trust.heads.verdict import CheckedCitation, Evidence, Sentence, Unsupported, Verdict
from spectral_trust.serving.access import UPLOAD_SECONDS, Limits
from spectral_trust.tables.columns import Columns
from spectral_trust.text.claims import Unchecked

_Objects = list[dict[str, Any]]
_CONTEXT, _RESPONSE = "The tower was built in 1874.", "It dates from 1847."
# What a reply looks like. Its numbers are made up.
_VERDICT = Verdict(
    _RESPONSE,
    0.98,
    True,
    [Unsupported(14, 18, "1847", 0.98)],
    [Sentence(0, len(_RESPONSE), 0.98, Evidence(0, 0, len(_CONTEXT), _CONTEXT), "contradicted")],
    threshold=0.5,
)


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
    threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The probability from which to flag, in place of the server's.",
    )
    every_turn: bool | None = Field(
        None, description="Whether to check each assistant turn of messages, and not only the last."
    )


class ScoredRow(BaseModel, extra="allow"):
    """The row as it was sent, with its verdict. Offsets count Unicode code points."""

    probability: float | None = Field(description="That the response is hallucinated.")
    flagged: bool | None = Field(description="Whether that reaches the threshold.")
    threshold: float | None = Field(None, description="The request's, or else the server's.")
    unsupported: list[Unsupported] = Field(
        [], description="From a detector of words: the marked words, with their offsets."
    )
    sentences: list[Sentence] = Field(
        [], description="From a detector of words: each sentence, its status and evidence."
    )
    unchecked: list[Unchecked] = Field(
        [], description="From a detector of words: the reasoning and citations that it left out."
    )
    citations: list[CheckedCitation] = Field(
        [], description="With a list of passages: each marker, its passage, and whether that fits."
    )
    turns: _Objects = Field(
        [], description="With every_turn: each turn's position in messages, its text and verdict."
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


def _example_row(columns: Columns) -> dict[str, Any]:
    """A row with the fields that a server with these ``columns`` needs."""
    documents = columns.prompt_columns or [columns.context or "context"]
    named = dict.fromkeys(columns.named, "") | dict.fromkeys(documents, _CONTEXT)
    return named | {columns.response or "response": _RESPONSE}


def score_operation(limits: Limits, columns: Columns, has_key: bool) -> dict[str, Any]:
    """The arguments of FastAPI's ``post`` that describe ``/score`` on this server."""
    row, scored = GivenRow.model_json_schema(), ScoredRow | list[ScoredRow]
    schema = {"anyOf": [row, {"type": "array", "items": row, "maxItems": limits.queue_rows}]}
    example = _example_row(columns)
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
        200: {
            "model": scored,
            "description": "Every row has a verdict.",
            "content": {"application/json": {"example": example | _VERDICT.to_dict()}},
        },
        422: {
            "model": scored | Refused,
            "description": "A row is bad, and its error says why. The others have their verdicts.",
        },
        **{status: {"model": Refused, "description": why} for status, why in refusals.items()},
    }
    content = {"application/json": {"schema": schema, "example": example}}
    return {
        "responses": dict(sorted(responses.items())),
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
