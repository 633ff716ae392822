"""Trace, skeletonize and verify a set of prompts with default settings, and sum up each model.

python tools/measure_verification.py [--models NAME ...] [--all_neurons] [--limit N]
"""

import argparse
import statistics
import sys

from graph_skel.formats.reader import parse_graph
from graph_skel.pipelines import CircuitPipeline
from graph_skel.tracing import TraceSettings
from graph_skel.tracing.models import load_model
from graph_skel.tracing.neurons import trace_neurons
from graph_skel.verification import Verification, correlation, verify

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# None of these was used to choose the tracer's settings. Some the models get wrong.
PROMPTS = [
    "The Eiffel Tower is located in the city of",
    "The capital of Japan is the city of",
    "Romeo and Juliet was written by William",
    "The largest planet in the solar system is",
    "Water is made of hydrogen and",
    "People in Brazil speak",
    "The iPhone is made by",
    "January, February, March, April,",
    "one, two, three, four,",
    "A B C D E",
    "The war lasted from 1914 to",
    "3 + 4 =",
    "When Mary and John went to the store, John gave a drink to",
    "The children who live next door",
    "Yesterday I walked, and today I will",
    "The nurse said that",
    "It was not only cheap but",
    "Once upon a",
    "Thank you very",
    "He locked the door with his",
    "The movie was dull and far too long. I really",
    "for i in range(len(",
    "Bonjour, comment allez-",
    "The National Aeronautics and Space Administration (",
]
COLUMNS = [
    "Model",
    "Supernodes",
    "Correlation",
    "Median per prompt",
    "Kept",
    "Random",
    "Ratio",
    "Median ratio",
    "Prompts at 5x",
    "Random size",
]


def summary(model: str, results: list[Verification]) -> list[str]:
    effects = [effect for result in results for effect in result.effects.values()]
    correlations = [result.correlation for result in results if result.correlation is not None]
    ratios = [result.ratio for result in results if result.ratio is not None]
    kept = statistics.mean(abs(result.kept.measured) for result in results)
    random = statistics.mean(result.random_change for result in results)
    return [
        model.rpartition("/")[2],
        str(len(effects)),
        f"{correlation(effects):.2f}",
        f"{statistics.median(correlations):.2f}",
        f"{kept:.2f}",
        f"{random:.2f}",
        f"{kept / random:.1f}",
        f"{statistics.median(ratios):.1f}",
        f"{sum(ratio >= 5 for ratio in ratios)} of {len(results)}",
        f"{statistics.mean(result.random_size for result in results):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--device")
    parser.add_argument("--all_neurons", action="store_true")
    parser.add_argument("--limit", type=int, help="use only the first prompts")
    options = parser.parse_args()

    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    for name in options.models:
        model = load_model(name, options.device)
        settings = TraceSettings(model=name, all_neurons=options.all_neurons)
        results = []
        for prompt in PROMPTS[: options.limit]:
            graph = parse_graph(trace_neurons(model, prompt, settings))
            results.append(result := verify(CircuitPipeline().skeletonize(graph), model))
            print(
                f"{prompt!r} -> {result.token!r}: r {result.correlation or float('nan'):.2f}, "
                f"kept {result.kept.measured:+.2f}, random {result.random_change:.2f}",
                file=sys.stderr,
            )
        rows.append(summary(name, results))
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
