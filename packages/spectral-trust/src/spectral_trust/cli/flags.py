"""The flags that several commands share, each declared once."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spectral_trust.errors import InputError
from spectral_trust.models.settings import ModelSettings
from spectral_trust.tables.columns import Columns

if TYPE_CHECKING:
    from spectral_trust.detectors.detector import Detector
    from spectral_trust.detectors.scorer import Scorer

Table = Annotated[Path, typer.Argument(help="A JSONL, CSV, TSV, Excel or Parquet file.")]
ModelName = Annotated[
    str, typer.Option("--model", help="A Hugging Face name, a folder, or a name from list-models.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
BatchSize = Annotated[
    int, typer.Option("--batch-size", min=1, help="Halved by itself when memory runs out.")
]
RawPrompt = Annotated[
    bool, typer.Option("--raw-prompt", help="The prompts already have the model's chat template.")
]
Threshold = Annotated[
    float | None,
    typer.Option(help="The probability from which to flag, 0 to 1. [default: the detector's]"),
]
EveryTurn = Annotated[
    bool,
    typer.Option("--every-turn", help="Check each assistant turn of a chat, not only the last."),
]
MaxLength = Annotated[
    int | None, typer.Option(min=1, help="Skip rows of more tokens. [default: the model's limit]")
]


@dataclass(frozen=True)
class Flags:
    """A group of flags. A command under ``with_flags`` gets one flag for each field."""


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter of ``command`` that is a group of ``Flags`` into that group's flags."""
    parameters = inspect.signature(command).parameters.values()
    groups = {
        p.name: p.annotation
        for p in parameters
        if isinstance(p.annotation, type) and issubclass(p.annotation, Flags)
    }
    flags = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.name not in groups]
    flags += [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for group in groups.values()
        for f in fields(group)
    ]

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    expanded.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return expanded


@dataclass(frozen=True)
class LoadingFlags(Flags):
    """Where a model runs, and in what precision."""

    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto"
    device_map: Annotated[
        str | None,
        typer.Option(help="auto, balanced or sequential: spread a model over GPUs and memory."),
    ] = None
    dtype: Annotated[
        str | None,
        typer.Option(
            help="float32, bfloat16, float16, or auto for the checkpoint's. "
            "[default: float32, or a detector's own]"
        ),
    ] = None
    offline: Annotated[
        bool, typer.Option("--offline", help="Use cached files only; no network.")
    ] = False
    trust_remote_code: Annotated[
        bool,
        typer.Option("--trust-remote-code", help="Let the model's repository run its own code."),
    ] = False

    def settings(
        self, name: str | None, detector: "Detector | None" = None, *, verbose: bool = False
    ) -> ModelSettings:
        """The settings of the model ``name``, by default as ``detector`` was fitted.

        Call it before transformers is imported.
        """
        if self.offline:
            os.environ["HF_HUB_OFFLINE"] = "1"
        if not verbose:
            os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
            os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        # On an H100 torch prefers cuDNN's attention, which plans anew for every length it meets.
        os.environ.setdefault("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1")
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        usual = detector.model_settings(name) if detector else ModelSettings(name or "")
        return replace(replace(usual, **vars(self)), dtype=self.dtype or usual.dtype)


@dataclass(frozen=True)
class DetectorFlags(Flags):
    """Which detector scores, and on how much at once."""

    detector: Annotated[
        Path | None, typer.Option(help="A file that fit wrote. [default: the shipped detector]")
    ] = None
    model: Annotated[
        str | None, typer.Option(help="Where the detector's model is. [default: as when fitted]")
    ] = None
    batch_size: BatchSize = 8
    max_length: MaxLength = None

    def opened(self, loading: LoadingFlags) -> "tuple[Detector, ModelSettings]":
        """The detector, and the settings of its model."""
        from spectral_trust.detectors.detector import open_detector

        detector = open_detector(self.detector)
        return detector, loading.settings(self.model, detector)

    def scorer(self, loading: LoadingFlags, threshold: float | None = None) -> "Scorer":
        """The detector with its model loaded."""
        opened = self.opened(loading)
        from spectral_trust.detectors.scorer import Scorer

        return Scorer.load(
            *opened, batch_size=self.batch_size, max_length=self.max_length, threshold=threshold
        )


@dataclass(frozen=True)
class EngineFlags(Flags):
    """Which machines run the model on a table."""

    engine: Annotated[str, typer.Option(help="local, or ray for many GPUs or machines.")] = "local"
    workers: Annotated[
        int | None, typer.Option(min=1, help="Ray workers, each with a model. [default: 1 a GPU]")
    ] = None
    ray_address: Annotated[
        str | None, typer.Option(help="A running Ray cluster. [default: start one here]")
    ] = None


@dataclass(frozen=True)
class PromptFlags(Flags):
    """The columns of what the model was asked."""

    prompt_column: Annotated[
        list[str] | None, typer.Option(help="Repeat it to join columns with a blank line.")
    ] = None
    prompt_template: Annotated[
        str | None, typer.Option(help=r"Such as '{context}\n\nQuestion: {question}'.")
    ] = None
    context_column: Annotated[
        str | None, typer.Option(help="A text or a list of passages. [default: context]")
    ] = None
    question_column: Annotated[str | None, typer.Option(help="[default: question]")] = None
    tools_column: Annotated[str | None, typer.Option(help="[default: tools]")] = None
    raw_prompt: RawPrompt = False

    def columns(self, *others: Flags, **named: Any) -> Columns:
        """The columns that these and ``others`` name. In a template, ``\\n`` breaks a line."""
        given = {name: value for group in (self, *others) for name, value in vars(group).items()}
        template = given.pop("prompt_template")
        roles = {name.removesuffix("_column"): value for name, value in given.items()}
        return Columns(template=template and template.replace(r"\n", "\n"), **roles, **named)


@dataclass(frozen=True)
class ResponseFlags(PromptFlags):
    """The columns of what the model was asked, and of its answer."""

    response_column: Annotated[str | None, typer.Option(help="[default: response]")] = None


@dataclass(frozen=True)
class LabelFlags(Flags):
    """The columns that say whether a response is hallucinated, and where."""

    label_column: Annotated[str | None, typer.Option(help="[default: label]")] = None
    hallucinated: Annotated[
        list[str] | None, typer.Option(help="A label value that means 1; may be repeated.")
    ] = None
    faithful: Annotated[
        list[str] | None, typer.Option(help="One that means 0. Other values are then left out.")
    ] = None
    spans_column: Annotated[
        str | None, typer.Option(help="The response's hallucinated parts. [default: spans]")
    ] = None


@dataclass(frozen=True)
class GroupFlags(Flags):
    """The columns that name a row and its group."""

    group_column: Annotated[
        str | None, typer.Option(help="Rows that stay in one fold. [default: group]")
    ] = None
    id_column: Annotated[str | None, typer.Option(help="[default: id]")] = None


def check_page(page: Path, *others: Path | None) -> None:
    """Refuse a name for a web page that has another suffix, or is one of the ``others``."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page} would hold a web page; give it the suffix .html")
    if any(other and other.resolve() == page.resolve() for other in others):
        raise InputError(f"{page} is named twice, and would be overwritten; change --report")
