"""The back end for OpenAI and for servers with its chat API, such as vLLM and Ollama."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from urllib.parse import urlsplit

from graph_skel.errors import SetupError
from graph_skel.llm.question import LanguageModelError, Question

# Cheap, enforces schemas, and does not spend tokens on reasoning unless told to.
DEFAULT_OPENAI_MODEL = "gpt-5.4-mini"
OPENAI_URL = "https://api.openai.com/v1"
# A smaller count of a prompt's tokens is a placeholder, from a server that does not count.
MIN_COUNT = 32
# Ollama cuts a long prompt to half its context or more, and its smallest default is 2,048 tokens.
SMALL_CONTEXT = 1000


class OpenAIModel:
    """A chat model behind ``OPENAI_BASE_URL``, reached with ``OPENAI_API_KEY``.

    ``timeout`` is in seconds for each request. The client repeats a request ``retries`` times
    after a time-out, a lost connection, a 429 or a 5xx, and honours ``Retry-After``.
    ``max_tokens`` is left to the server by default, since reasoning counts against it.
    """

    def __init__(
        self,
        name: str = DEFAULT_OPENAI_MODEL,
        *,
        concurrency: int = 8,
        timeout: float = 180.0,
        retries: int = 3,
        max_tokens: int | None = None,
    ) -> None:
        self.name = name
        self._url = os.environ.get("OPENAI_BASE_URL", "").strip().rstrip("/") or OPENAI_URL
        self._concurrency = concurrency
        self._timeout = timeout
        self._retries = retries
        self._max_tokens = max_tokens
        self._refused: set[str] = set()

    @property
    def identity(self) -> str:
        return f"openai {self._url} {self.name}"

    def replies(self, questions: Sequence[Question], /) -> Iterator[tuple[int, str]]:
        """The index of each of ``questions`` and the text of its reply, as soon as it is known."""
        import openai

        with self._connect() as client:
            pool = ThreadPoolExecutor(self._concurrency)
            try:
                sent = {pool.submit(self._reply, client, q): i for i, q in enumerate(questions)}
                for request in as_completed(sent):
                    yield sent[request], request.result()
            except openai.OpenAIError as error:
                # A 400 or 422 is about this question: it is too long, say.
                rejected = isinstance(
                    error, openai.BadRequestError | openai.UnprocessableEntityError
                )
                kind = LanguageModelError if rejected else SetupError
                # Not chained: servers quote the key in their errors.
                raise kind(self._placed(self._explain(error, client.api_key))) from None
            finally:
                pool.shutdown(cancel_futures=True)

    def _connect(self) -> Any:
        import openai

        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not key and self._url == OPENAI_URL:
            raise SetupError(
                "OPENAI_API_KEY is not set; set it, point OPENAI_BASE_URL at a server of your own, "
                "or use a local model"
            )
        if not (key.isascii() and key.isprintable()):
            raise SetupError("OPENAI_API_KEY holds a character that no key has")
        if not self._url.startswith(("http://", "https://")):
            raise SetupError("OPENAI_BASE_URL must start with http:// or https://")
        return openai.OpenAI(
            api_key=key or "no-key",  # The client insists on one; vLLM and Ollama do not.
            base_url=self._url,
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, 10.0)),
            max_retries=self._retries,
        )

    def _reply(self, client: Any, question: Question) -> str:
        import openai

        options = self._options(question)
        try:
            completion = client.chat.completions.create(
                model=self.name,
                messages=question.messages,
                max_completion_tokens=self._max_tokens or openai.omit,
                **options,
            )
            choice = completion.choices[0] if completion.choices else None
            refused = choice and (
                choice.message.refusal or choice.finish_reason == "content_filter"
            )
            text = choice and choice.message.content
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            # Reasoning models take no temperature, and some servers no seed or schema.
            if not (unsupported := {name for name in options if name in error.message}):
                raise
            self._refused |= unsupported
            return self._reply(client, question)
        except (AttributeError, TypeError, ValueError):
            # The client hands over any 200 response unchecked, a web page included.
            cause = "the reply is no chat completion; check OPENAI_BASE_URL"
            raise SetupError(self._placed(cause)) from None
        if refused:
            raise LanguageModelError(self._placed("the model declined to answer; try another"))
        self._refuse_if_cut(client, question, _prompt_tokens(completion))
        return text if isinstance(text, str) else ""

    def _refuse_if_cut(self, client: Any, question: Question, counted: int) -> None:
        """Raise if the server read only the end of the question, as Ollama does without a word.

        Its tokenizer is unknown. So if its count is low, or large enough to have met a limit, the
        question is sent again with more words in front: if they are not counted, it is being cut.
        """
        fewest = len(re.findall(r"\w+|[^\w\s]+", " ".join(question.turns)))
        if self._url == OPENAI_URL or counted < MIN_COUNT or fewest <= counted < SMALL_CONTEXT:
            return
        first, *others = question.turns
        longer = Question((f"Please read all of this. {first}", *others), question.keys)
        again = client.chat.completions.create(
            model=self.name,
            messages=longer.messages,
            max_tokens=1,
            **self._options(question),
        )
        if _prompt_tokens(again) <= counted:
            cause = (
                f"the server read only {counted} tokens of the question and dropped its start; "
                "raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH) or lower `size`"
            )
            raise LanguageModelError(self._placed(cause))

    def _options(self, question: Question) -> dict[str, Any]:
        options = {"temperature": 0, "seed": 0, "response_format": _response_format(question)}
        return {name: value for name, value in options.items() if name not in self._refused}

    def _explain(self, error: Exception, key: str) -> str:
        import openai

        if isinstance(error, openai.APITimeoutError):
            return f"no reply within {self._timeout:g} s"
        if isinstance(error, openai.APIConnectionError):
            return "cannot connect; check the network and OPENAI_BASE_URL"
        if isinstance(error, openai.AuthenticationError):
            return "the key was refused (401); check OPENAI_API_KEY"
        body = getattr(error, "body", None)
        detail = str(body.get("message", body) if isinstance(body, dict) else body or error)
        detail = textwrap.shorten(detail.replace(key, "[key]"), 200)
        if isinstance(error, openai.RateLimitError):
            return f"over the rate limit or quota (429), and answers so far are cached: {detail}"
        return f"error {getattr(error, 'status_code', 'in the client')}: {detail}"

    def _placed(self, cause: str) -> str:
        host = urlsplit(self._url).netloc.rpartition("@")[2]
        return f"{self.name} at {host}: {cause}"


def _prompt_tokens(completion: Any) -> int:
    count = getattr(getattr(completion, "usage", None), "prompt_tokens", None)
    return count if isinstance(count, int) else 0


def _response_format(question: Question) -> dict[str, Any]:
    # Strict mode wants every key required and no others allowed.
    schema = {
        "type": "object",
        "properties": {key: {"type": "string"} for key in question.keys},
        "required": list(question.keys),
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "names", "strict": True, "schema": schema},
    }
