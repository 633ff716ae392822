"""Answers kept on disk, so that a second run costs nothing and gives the same result."""

from __future__ import annotations

import hashlib
import json
import logging
from pathlib import Path

from graph_skel.files import cache_folder, write_atomically
from graph_skel.llm.question import Question

logger = logging.getLogger(__name__)


class ReplyCache:
    """One file for each answer, named by a hash of the model and the question.

    Only the answer is stored: no prompt, address or key.
    """

    def __init__(self, identity: str) -> None:
        self._folder = cache_folder("replies")
        self._identity = identity
        self._writable = True

    def load(self, question: Question) -> str:
        """The stored answer, or nothing."""
        try:
            return self._path(question).read_text(encoding="ascii")
        except (OSError, UnicodeDecodeError):
            return ""

    def store(self, question: Question, answer: str) -> None:
        """Keep an answer. A full or read-only disk must not cost the user a paid reply."""
        if not self._writable:
            return
        try:
            write_atomically(self._path(question), answer)
        except OSError as error:
            self._writable = False
            logger.warning("replies are not being cached: %s", error)

    def _path(self, question: Question) -> Path:
        key = json.dumps([self._identity, question.turns, question.keys])
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
