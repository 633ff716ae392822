"""``gsp-cli analyze`` and ``gsp-cli compare``."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from spectral_trust.cli import lists
from spectral_trust.cli.analysis_flags import AnalysisFlags
from spectral_trust.cli.flags import Json, LoadingFlags, RawPrompt, with_flags
from spectral_trust.cli.progress import estimated_progress, note
from spectral_trust.errors import InputError
from spectral_trust.files import read_text
from spectral_trust.published.config import GSPConfig
from spectral_trust.report.file_names import ANALYSIS_FILES

# Twice what a context of a million tokens holds.
_LARGEST_TEXT_FILE = 8 << 20

TokenSpan = Annotated[
    list[str] | None,
    typer.Option(metavar="START END", help="Keep the tokens from START up to, not with, END."),
]


def register(app: typer.Typer) -> None:
    """Add both commands."""
    for command in (analyze, compare):
        app.command(cls=lists.ListCommand)(command)


@with_flags
def analyze(
    shared: AnalysisFlags,
    loading: LoadingFlags,
    text: Annotated[str | None, typer.Option(help="The text to analyse.")] = None,
    text_file: Annotated[Path | None, typer.Option(help="A UTF-8 file, read as one text.")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="Analyse the answer to this, under the chat template.")
    ] = None,
    response: Annotated[
        str | None, typer.Option(help="The answer to --prompt; if left out, the model writes one.")
    ] = None,
    raw_prompt: RawPrompt = False,
    token_span: TokenSpan = None,
    subgraph_indices: Annotated[
        list[str] | None,
        typer.Option(metavar="INDEX...", help='Keep these tokens, as in "0,2,5-9".'),
    ] = None,
    ablate_heads: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER:HEAD...", help='Switch off these heads, as in "0:3,11:2".'),
    ] = None,
    calc_velocity: Annotated[
        bool, typer.Option("--calc-velocity", help="Add each metric's change between layers.")
    ] = False,
    runs: Annotated[int, typer.Option(help="Sample and analyse this many continuations.")] = 1,
    temperature: Annotated[
        float | None, typer.Option(help="Sample at this temperature; 0 is greedy.  [default: 1]")
    ] = None,
    max_new_tokens: Annotated[
        int, typer.Option(help="The longest continuation.")
    ] = GSPConfig.max_new_tokens,
    seed: Annotated[int, typer.Option(help="The seed of the sampling.")] = GSPConfig.seed,
    emit_text: Annotated[
        bool, typer.Option("--emit-text", help="Print the text and its continuations.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure the spectra of a model's attention on one text."""
    config = shared.config(loading)
    config.subgraph_indices = lists.parse_indices(subgraph_indices)
    config.calc_velocity = calc_velocity
    config.runs, config.max_new_tokens, config.seed = runs, max_new_tokens, seed
    if temperature is not None:
        config.temperature = temperature
    heads, span = lists.parse_heads(ablate_heads), lists.parse_span(token_span)
    if sum(source is not None for source in (text, text_file, prompt)) != 1:
        raise InputError("give exactly one of --text, --text_file and --prompt")
    if text_file is not None:
        text = _read_text_file(text_file, Path(config.output_dir))
    _refuse_empty(text=text, prompt=prompt, response=response)

    from spectral_core import one_off
    from spectral_trust.analysis.results import Analysis
    from spectral_trust.analysis.stored import analysis_document
    from spectral_trust.cli.layer_tables import print_analysis
    from spectral_trust.published.framework import GSPDiagnosticsFramework

    framework = GSPDiagnosticsFramework(config)
    for head in heads:
        framework.ablate_head(*head)
    with one_off(), estimated_progress("Analysing") as on_progress:
        result = framework.analyze_text(
            text,
            subgraph_indices=config.subgraph_indices,
            prompt=prompt,
            response=response,
            token_span=span,
            raw_prompt=raw_prompt,
            sample=temperature is not None,
            on_progress=on_progress,
        )
    _report_written(framework.save_results(result))
    if emit_text:
        typer.echo(f"Text: {result['text']}", err=as_json)
        for number, run in enumerate(result.get("runs", ()), 1):
            typer.echo(f"Run {number}: {run['response']}", err=as_json)
    if as_json:
        typer.echo(json.dumps(analysis_document(result)))
    else:
        print_analysis(Analysis.from_dict(result))


@with_flags
def compare(
    shared: AnalysisFlags,
    loading: LoadingFlags,
    text1: Annotated[str, typer.Option(help="Text A.")],
    text2: Annotated[str | None, typer.Option(help="Text B; by default the same.")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="Treat both texts as answers to this prompt.")
    ] = None,
    model2: Annotated[str | None, typer.Option(help="B's model; by default the same.")] = None,
    raw_prompt: RawPrompt = False,
    token_span: TokenSpan = None,
    as_json: Json = False,
) -> None:
    """Lay the diagnostics of two texts, or two models, over each other."""
    config = shared.config(loading)
    if text2 is None and model2 is None:
        raise InputError("there is nothing to compare with; give --text2, --model2 or both")
    _refuse_empty(text1=text1, text2=text2, prompt=prompt)
    span = lists.parse_span(token_span)

    from spectral_core import one_off
    from spectral_trust.analysis.comparing import Comparison
    from spectral_trust.analysis.results import Analysis
    from spectral_trust.analysis.stored import comparison_document
    from spectral_trust.cli.layer_tables import print_comparison
    from spectral_trust.published.framework import GSPDiagnosticsFramework

    framework, results = GSPDiagnosticsFramework(config), []
    sides = {"A": (config.model_name, text1), "B": (model2 or config.model_name, text2 or text1)}
    for letter, (name, text) in sides.items():
        if name != framework.config.model_name:  # lets go of the first model before the second
            framework = GSPDiagnosticsFramework(replace(config, model_name=name))
        with one_off(), estimated_progress(f"Analysing {letter}") as on_progress:
            result = framework.analyze_text(
                text if prompt is None else None,
                prompt=prompt,
                response=None if prompt is None else text,
                token_span=span,
                raw_prompt=raw_prompt,
                on_progress=on_progress,
            )
        results.append(result)
    _report_written(framework.save_comparison(*results))
    if as_json:
        typer.echo(json.dumps(comparison_document(*results)))
    else:
        print_comparison(Comparison(*map(Analysis.from_dict, results)))


def _read_text_file(path: Path, output_dir: Path) -> str:
    if path.stat().st_size > _LARGEST_TEXT_FILE:
        raise InputError(f"{path} is larger than {_LARGEST_TEXT_FILE >> 20} MiB; expected one text")
    if any((output_dir / name).resolve() == path.resolve() for name in ANALYSIS_FILES.all):
        raise InputError(f"{path} has the name of a result; choose another --output_dir")
    # Editors end a file with line breaks that are no part of its text.
    return read_text(path).strip("\n")


def _refuse_empty(**texts: str | None) -> None:
    for name, text in texts.items():
        if text is not None and not text.strip():
            raise InputError(f"the {name} is empty")


def _report_written(paths: list[Path]) -> None:
    note(f"Wrote to {paths[0].parent}: {', '.join(path.name for path in paths)}")
