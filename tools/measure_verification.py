"""Trace, skeletonize and verify a set of prompts with default settings, and sum up each model.

python tools/measure_verification.py [--models NAME ...] [--all_neurons] [--limit N]
"""

import argparse
import statistics
import sys

from graph_skel import Tracer, verify
from graph_skel.causal.results import Zeroing, correlation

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
    "Groups failed",
    "Explains: yes, partly, no",
]


def summary(model: str, results: list[Zeroing]) -> list[str]:
    effects = [effect for result in results for effect in result.groups.values()]
    correlations = [result.correlation for result in results if result.correlation is not None]
    kept = statistics.mean(abs(result.skeleton.measured) for result in results)
    random = statistics.mean(result.random_change for result in results)
    verdicts = [result.explains for result in results]
    return [
        model.rpartition("/")[2],
        str(len(effects)),
        f"{correlation(effects):.2f}",
        f"{statistics.median(correlations):.2f}",
        f"{kept:.2f}",
        f"{random:.2f}",
        f"{kept / random:.1f}",
        str(sum(group.failed for result in results for group in result.groups.values())),
        ", ".join(str(verdicts.count(verdict)) for verdict in ("yes", "partly", "no")),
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
        tracer = Tracer(name, device=options.device)
        results = []
        for prompt in PROMPTS[: options.limit]:
            graph = tracer.trace(prompt, all_neurons=options.all_neurons)
            results.append(result := verify(graph, tracer))
            print(f"{prompt!r}: {result.verdict}", file=sys.stderr)
        rows.append(summary(name, results))
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
