"""Asking a language model for names: one interface, two back ends and a cache."""

from graph_skel.llm.asking import ask, ask_labels
from graph_skel.llm.local_model import DEFAULT_LOCAL_MODEL, LocalModel
from graph_skel.llm.openai_model import DEFAULT_OPENAI_MODEL, OpenAIModel
from graph_skel.llm.question import LanguageModel, LanguageModelError, Question, Task, as_json

__all__ = [
    "DEFAULT_LOCAL_MODEL",
    "DEFAULT_OPENAI_MODEL",
    "LanguageModel",
    "LanguageModelError",
    "LocalModel",
    "OpenAIModel",
    "Question",
    "Task",
    "as_json",
    "ask",
    "ask_labels",
]
