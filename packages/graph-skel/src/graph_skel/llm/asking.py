"""Getting a complete, checked answer to each question, from a cache on disk where it has one."""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graph_skel.files import cache_folder, write_atomically
from graph_skel.llm.question import LanguageModel, LanguageModelError, Question, Task, as_json

logger = logging.getLogger(__name__)


ATTEMPTS = 3
MAX_NAME_LENGTH = 80

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_PAIR = re.compile(rf"({_STRING})\s*:\s*({_STRING})")
_THOUGHT = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)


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


def ask(model: LanguageModel, questions: Sequence[Question]) -> list[dict[str, str]]:
    """A name under every key of every question, from the cache where it has them.

    What is sound in a reply is kept, and the keys that it lacks are asked for again. Raises
    `LanguageModelError` if any is still missing after `ATTEMPTS` replies.
    """
    cache = ReplyCache(model.identity)
    answers = {q: read_names(cache.load(q), q.keys) for q in dict.fromkeys(questions)}
    pending = {q: q for q, names in answers.items() if len(names) < len(q.keys)}
    last_reply = ""
    for _ in range(ATTEMPTS):
        if not pending:
            break
        asked, pending = list(pending.items()), {}
        for index, reply in model.replies([latest for _, latest in asked]):
            question, latest = asked[index]
            names = answers[question]
            names.update(read_names(reply, latest.keys))
            if missing := tuple(key for key in question.keys if key not in names):
                pending[question] = _follow_up(latest, names, missing)
                last_reply = reply
            else:
                cache.store(question, json.dumps(names))
    if pending:
        said = f"began {as_json(last_reply[:60])}" if last_reply.strip() else "was empty"
        raise LanguageModelError(
            f"{model.name} gave no complete answer in {ATTEMPTS} attempts (its last reply {said}); "
            "use a stronger model, or a server that enforces JSON schemas"
        )
    return [answers[question] for question in questions]


def ask_labels(model: LanguageModel, task: Task, materials: Mapping[int, str]) -> dict[int, str]:
    """One label for each material, but for those where the model only echoed the task's example."""
    answers = ask(model, [task.question(material, ["label"]) for material in materials.values()])
    return {
        place: answer["label"]
        for (place, material), answer in zip(materials.items(), answers, strict=True)
        if not task.is_echo(answer["label"], material)
    }


def read_names(reply: str, keys: Sequence[str]) -> dict[str, str]:
    """The usable names in a reply, which may be fenced, wrapped in prose or cut off.

    Unknown keys are dropped, and of a repeated key the first name counts.

    >>> read_names('Sure: {"0": "Texas", "9": "x", "0": "y", "1": "", "2": "cap', ["0", "1", "2"])
    {'0': 'Texas'}
    """
    names: dict[str, str] = {}
    for pair in _PAIR.findall(_THOUGHT.sub("", reply)):
        with suppress(json.JSONDecodeError):
            key, name = map(json.loads, pair)
            name = " ".join(name.split())
            if key in keys and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable():
                names.setdefault(key, name)
    return names


def _follow_up(question: Question, names: dict[str, str], missing: tuple[str, ...]) -> Question:
    request = (
        f"That lacks {as_json(missing)}. Reply with one JSON object that has only those keys, "
        "each with a name of a few words."
    )
    return Question((*question.turns, as_json(names), request), missing)
