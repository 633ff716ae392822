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
    "The Eiffel Tower is located in the city of": "The Eiffel Tower stands in the city of",
    "The capital of Japan is the city of": "Japan has its capital in the city of",
    "Romeo and Juliet was written by William": "The author of Romeo and Juliet is William",
    "The largest planet in the solar system is": "In the solar system, the biggest planet is",
    "Water is made of hydrogen and": "Water consists of hydrogen and",
    "People in Brazil speak": "The people of Brazil mostly speak",
    "The iPhone is made by": "The iPhone is a product made by",
    "January, February, March, April,": "The months are February, March, April,",
    "one, two, three, four,": "Count with me: two, three, four,",
    "A B C D E": "Letters: B C D E",
    "The war lasted from 1914 to": "The war went on from 1914 to",
    "3 + 4 =": "So 3 + 4 =",
    "When Mary and John went to the store, John gave a drink to": (
        "After Mary and John left the shop, John handed a drink to"
    ),
    "The children who live next door": "Those children who live just next door",
    "Yesterday I walked, and today I will": "Last week I walked, and now I will",
    "The nurse said that": "A nurse told us that",
    "It was not only cheap but": "The thing was not only small but",
    "Once upon a": "It began: Once upon a",
    "Thank you very": "We thank you very",
    "He locked the door with his": "He opened the lock with his",
    "The movie was dull and far too long. I really": (
        "The film was boring and much too long. I really"
    ),
    "for i in range(len(": "for j in range(len(",
    "Bonjour, comment allez-": "Salut, comment allez-",
    "The National Aeronautics and Space Administration (": (
        "He joined the National Aeronautics and Space Administration ("
    ),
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
