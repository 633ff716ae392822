"""Trace, skeletonize and verify a set of prompts with default settings, and sum up each model.

python -m tools.measure_verification [--models NAME ...] [--all_neurons] [--results FOLDER]
"""

import argparse
import statistics
import sys
from functools import cache, partial

from graph_skel import Tracer, verify
from tools.resuming import add_results_flag, kept

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# None of these was used to choose the tracer's settings. Some the models get wrong.
# Each has another wording, on which the same neurons are zeroed.
PARAPHRASES = {
    "The Colosseum is located in the city of": "The Colosseum stands in the city of",
    "The capital of Egypt is the city of": "Egypt has its capital in the city of",
    "Oliver Twist was written by Charles": "The author of Oliver Twist is Charles",
    "The theory of relativity was developed by": "The theory of relativity was devised by",
    "Plants take in carbon": "Trees absorb carbon",
    "People in Mexico speak": "The people of Mexico mostly speak",
    "The PlayStation is made by": "The PlayStation is a product made by",
    "June, July, August, September,": "The months are July, August, September,",
    "10, 20, 30, 40,": "Count with me: 20, 30, 40,",
    "north, south, east and": "We went north, south, east and",
    "The Second World War ended in": "The Second World War came to an end in",
    "2 + 2 =": "So 2 + 2 =",
    "When Anna and Paul got to the park, Paul threw a ball to": (
        "After Anna and Paul left the house, Paul handed a ball to"
    ),
    "The dogs in the garden": "Those dogs out in the garden",
    "Today she sings, and yesterday she": "Now she sings, and last week she",
    "The king looked at himself, and the queen looked at": (
        "The king washed himself, and the queen washed"
    ),
    "It was neither hot": "The day was neither warm",
    "Better late than": "As they say, better late than",
    "Ladies and": "Good evening, ladies and",
    "She cut the bread with a": "He sliced the loaf with a",
    "The food was cold and the waiter was rude. I will": (
        "The meal was awful and the staff were rude. I will"
    ),
    "import numpy as": "import os\nimport numpy as",
    "Merci beaucoup, et au": "Merci bien, et au",
    "The Federal Bureau of Investigation (": "She joined the Federal Bureau of Investigation (",
}
PROMPTS = list(PARAPHRASES)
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
    "On paraphrases",
]


def measure(tracer, prompt: str, all_neurons: bool) -> dict:
    graph = tracer().trace(prompt, all_neurons=all_neurons)
    return verify(graph, tracer(), paraphrases=PARAPHRASES[prompt]).to_dict()


def counts(results: list[dict]) -> str:
    verdicts = [result["explains"] for result in results]
    return ", ".join(str(verdicts.count(verdict)) for verdict in ("yes", "partly", "no"))


def summary(model: str, results: list[dict]) -> list[str]:
    groups = [group for result in results for group in result["supernodes"]]
    effects = ([group[name] for group in groups] for name in ("predicted", "measured"))
    correlations = [r["correlation"] for r in results if r["correlation"] is not None]
    own = statistics.mean(abs(result["kept"]["measured"]) for result in results)
    random = statistics.mean(abs(x) for result in results for x in result["random"]["measured"])
    # A paraphrase counts if the model gives it the same answer.
    others = [
        other
        for result in results
        for other in result["paraphrases"]
        if other["top_tokens"][0][0] == result["token"]
    ]
    return [
        model.rpartition("/")[2],
        str(len(groups)),
        f"{statistics.correlation(*effects):.2f}",
        f"{statistics.median(correlations):.2f}",
        f"{own:.2f}",
        f"{random:.2f}",
        f"{own / random:.1f}",
        str(sum(group["failed"] for group in groups)),
        counts(results),
        counts(others),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--device")
    parser.add_argument("--all_neurons", action="store_true")
    parser.add_argument("--limit", type=int, help="use only the first prompts")
    add_results_flag(parser)
    options = parser.parse_args()

    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    for name in options.models:
        tracer, results = cache(partial(Tracer, name, device=options.device)), []
        for prompt in PROMPTS[: options.limit]:
            key, job = (
                (name, prompt, options.all_neurons),
                partial(measure, tracer, prompt, options.all_neurons),
            )
            results.append(kept(options.results, key, job))
            print(f"{prompt!r}: {results[-1]['verdict']}", file=sys.stderr)
        rows.append(summary(name, results))
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
