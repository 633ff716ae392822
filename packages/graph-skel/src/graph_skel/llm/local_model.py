"""The back end for a Hugging Face chat model on this machine."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graph_skel.llm.question import LanguageModelError, Question

if TYPE_CHECKING:
    from graph_skel.llm.decoding import NameDecoder

# Apache-2.0 and ungated, answers without a reasoning preamble, and fits a 12 GB GPU.
DEFAULT_LOCAL_MODEL = "Qwen/Qwen3-4B-Instruct-2507"


class LocalModel:
    """A chat model from the Hub or a folder, decoded so that its reply is always well formed.

    It runs on ``device``, by default the accelerator if there is one, and answers
    ``batch_size`` questions at once.
    """

    def __init__(
        self, name: str = DEFAULT_LOCAL_MODEL, *, device: str | None = None, batch_size: int = 8
    ) -> None:
        self.name = name
        self._device = device
        self._batch_size = batch_size

    @property
    def identity(self) -> str:
        # A folder's name says nothing about which checkpoint is in it today.
        files = sorted(Path(self.name).resolve().glob("*.safetensors"))
        return f"local {self.name} {[(str(file), file.stat().st_mtime_ns) for file in files]}"

    def replies(self, questions: Sequence[Question], /) -> Iterator[tuple[int, str]]:
        """The index of each of ``questions`` and the text of its reply, as soon as it is known."""
        import torch

        for start in range(0, len(questions), self._batch_size):
            try:
                answers = self._decoder.answer(questions[start : start + self._batch_size])
            except torch.OutOfMemoryError:
                raise LanguageModelError(
                    f"{self.name} ran out of memory; choose a smaller local model"
                ) from None
            yield from enumerate(map(json.dumps, answers), start)

    @cached_property
    def _decoder(self) -> NameDecoder:
        from graph_skel.llm.decoding import NameDecoder
        from graph_skel.models.loading import load_pretrained

        return NameDecoder(*load_pretrained(self.name, self._device, check=_require_chat_template))


def _require_chat_template(_config: object, tokenizer: Any) -> None:
    if not tokenizer.chat_template:
        raise ValueError("it has no chat template; choose an instruction-tuned model")
