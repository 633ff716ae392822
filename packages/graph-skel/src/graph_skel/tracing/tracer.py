"""The built-in tracer."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from graph_skel.errors import OptionError
from graph_skel.faithfulness import Measure
from graph_skel.graph import AttributionGraph
from graph_skel.model_names import DEFAULT_MODEL, model_location, public_name
from graph_skel.models.checked import CheckedModel
from graph_skel.models.layouts import require_layout
from graph_skel.models.loading import load_pretrained
from graph_skel.models.transformer import Transformer
from graph_skel.models.vocabulary import Vocabulary
from graph_skel.traces import Target
from graph_skel.tracing.contrast.difference import trace_difference
from graph_skel.tracing.frozen.neurons import trace_neurons
from graph_skel.tracing.request import read_request
from graph_skel.tracing.settings import HELD_OUT, Progress, TraceSettings, check_task_options
from graph_skel.tracing.task.circuit import TaskCircuit
from graph_skel.tracing.task.finding import find_circuit
from graph_skel.tracing.task.rows import Rows, settled, tokenised
from graph_skel.tracing.task.table import PairsLike, Table, read_table

logger = logging.getLogger(__name__)


class Tracer:
    """A loaded model that traces prompts. `verify` and `steer` take it as their ``model``.

    It only reads the model's weights. It sets no hook, mode or option on the model, so other
    threads may go on using it.

    Args:
        model: A causal language model, or the Hugging Face name or folder of one to load.
        tokenizer: Its tokenizer, if ``model`` is loaded already.
        device: Where to load the model. By default the GPU if there is one.
        device_map: Or how to spread it over several GPUs, such as ``"auto"``.
    """

    def __init__(
        self,
        model: PreTrainedModel | str | os.PathLike[str] = DEFAULT_MODEL,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        device: str | None = None,
        device_map: str | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            model, own = load_pretrained(
                model_location(os.fspath(model)),
                device,
                device_map,
                check=lambda config, _: require_layout(config),
                attn_implementation="eager",
            )
            tokenizer = own if tokenizer is None else tokenizer
        elif device or device_map:
            raise OptionError("a loaded model stays where it is; leave out device and device_map")
        if not isinstance(model, PreTrainedModel) or model.get_output_embeddings() is None:
            raise OptionError(
                f"expected a causal language model or its name, not {type(model).__name__}; "
                "merge any adapter into the model first"
            )
        if not isinstance(tokenizer, PreTrainedTokenizerBase):
            raise OptionError(f"expected the model's tokenizer, not {type(tokenizer).__name__}")
        require_layout(model.config)
        self.model, self.tokenizer = model, tokenizer
        #: What traces call the model: its name on the Hub, or an alias of its folder.
        self.name = public_name(str(model.name_or_path))
        self.vocabulary = Vocabulary(tokenizer, model.config)
        self.running = CheckedModel(model).running

    def trace(
        self,
        prompt: str,
        settings: TraceSettings | None = None,
        *,
        target: str | Target | Sequence[str] | Sequence[Target] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> AttributionGraph:
        """The attribution graph of the token after ``prompt``. Nothing is written to disk.

        Args:
            prompt: The text.
            settings: Options, of which those for loading a model are ignored.
            target: The word to explain, several words as one set, or `Target` objects, each of
                which gets a logit node. By default the likeliest next tokens.
            progress: Called with the steps done and their total.
            options: Any field of `TraceSettings`, such as ``against="Berlin"``,
                ``baseline="The capital of Germany is"``, ``size=40`` or ``chat=True``.

        Returns:
            A graph over neurons, or with a baseline over attention heads and neurons.
        """
        listed = list(target) if isinstance(target, list | tuple) else [target]
        given = [each for each in listed if isinstance(each, Target)]
        if target is not None and len(given) < len(listed):
            options["target"] = target
        settings = self._settings(settings, options)
        request = read_request(self.vocabulary, prompt, settings, given)
        build = trace_difference if request.baseline_ids else trace_neurons
        texts = [ids for ids in (request.token_ids, request.baseline_ids) if ids]
        with self.running(max(texts, key=len), request.longest_word - 1) as transformer:
            if request.baseline_ids or (request.longest_word > 1 and not given):
                request = request.settled(transformer.next_probabilities(texts))
            if request.note:
                logger.warning("%s", request.note)
            return build(transformer, request, progress or (lambda done, total: None))

    def find_circuit(
        self,
        pairs: PairsLike,
        *,
        size: int | None = None,
        held_out: float = HELD_OUT,
        measure: Measure = "logit",
        chat: bool = False,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> TaskCircuit:
        """The heads and neurons that do a task, tested on pairs that had no part in their choice.

        Args:
            pairs: A JSONL, JSON or CSV file, or its rows as dictionaries. A row has ``prompt``,
                ``baseline``, ``target`` and ``against``. A bad one is skipped, with a warning.
            size: How many heads and neurons to keep. By default the fewest that explain the task.
            held_out: The share of the pairs that is kept for the test.
            measure: ``logit`` or ``probability`` difference, or ``kl`` divergence.
            chat: Whether each prompt is a user's message, for the model's chat template.
            seed: Of the pairs that are held out, and of the random circuits.
            progress: Called with the steps done and their total.

        Returns:
            The circuit, its figures, and its graph on a typical pair. Nothing is written to disk.
        """
        check_task_options(size, held_out, seed)
        table = read_table(pairs, measure)
        with self.reading(table, chat) as (transformer, rows):
            report = progress or (lambda done, total: None)
            return find_circuit(transformer, table.name, rows, size, held_out, seed, report)

    @contextmanager
    def reading(self, table: Table, chat: bool) -> Iterator[tuple[Transformer, Rows]]:
        """The sound rows of a table as this model's tokens, and the transformer that runs them."""
        settings = TraceSettings(model=self.name, chat=chat)
        rows = tokenised(table, self.vocabulary, settings)
        longest = max(
            (ids for r in rows.values() for ids in (r.token_ids, r.baseline_ids)), key=len
        )
        with self.running(longest, max(r.longest_word for r in rows.values()) - 1) as transformer:
            yield transformer, settled(table, rows, transformer)

    def _settings(self, settings: object, options: dict[str, Any]) -> TraceSettings:
        settings = TraceSettings() if settings is None else settings
        if not isinstance(settings, TraceSettings):
            raise OptionError(f"settings must be TraceSettings, not {type(settings).__name__}")
        known = {field.name for field in fields(settings)} - {"model", "device", "device_map"}
        if unknown := options.keys() - known:
            raise OptionError(f'"{min(unknown)}" is not an option of Tracer.trace')
        settings = replace(settings, model=self.name, **options)
        if settings.tracer != "neurons":
            raise OptionError("circuit-tracer loads its own model; use write_trace for it")
        return settings
