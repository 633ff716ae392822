"""Check that our metrics equal those of spectral-trust 0.3.0 wherever that is right.

    python tools/compare_published.py [--model NAME] [--published-python PATH]

The same program runs under both packages, on a real model. Left out, since 0.3.0 is wrong there:
``rw``, its sparse solver, more than 512 tokens, directed metrics, the last layer's hybrid metrics,
and graphs of two tokens, for which its per-head metrics are zeros.

For layer metrics, 0.3.0 rescales rows and weighs heads before it takes a subgraph, where neither
changes anything. In those two cases its layer metrics are compared with ours on the plain span.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from published_env import published_python, run_published

TOLERANCE = 1e-4
PASSAGE = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick and wrote the weather into "
    "a ledger that nobody had read since 1911. Three ships passed before midnight. One carried "
    "timber, one carried salt, and the third showed no flag at all, so he noted its heading twice. "
)
# (label, tokens, span, settings)
CASES = [
    ("7 tokens", 7, None, {}),
    ("64 tokens", 64, None, {}),
    ("200 tokens", 200, None, {}),
    ("512 tokens", 512, None, {}),
    ("span", 64, (40, 64), {}),
    ("span, attention_weighted", 64, (40, 64), {"head_aggregation": "attention_weighted"}),
    ("span, row_norm", 64, (40, 64), {"symmetrization": "row_norm"}),
    ("col_norm", 40, None, {"symmetrization": "col_norm"}),
    ("normalization none", 40, None, {"normalization": "none"}),
    ("remove_self_loops", 40, None, {"remove_self_loops": True}),
    ("cutoff 0.3", 40, None, {"hfer_cutoff_ratio": 0.3}),
]


def compute(model_name: str, scratch: Path) -> dict:
    """Every metric of every case, from whichever ``spectral_trust`` this interpreter has."""
    import spectral_trust as st

    common = {"device": "cpu", "eigen_solver": "dense", "save_plots": False, "verbose": False}
    common |= {"model_name": model_name, "output_dir": str(scratch)}
    loader = st.GSPDiagnosticsFramework(st.GSPConfig(**common)).instrumenter
    loader.load_model(model_name)
    found = {}
    for label, length, span, settings in CASES:
        config = st.GSPConfig(**common, **settings)
        framework = st.GSPDiagnosticsFramework(config)
        framework.instrumenter.model = loader.model
        framework.instrumenter.tokenizer = loader.tokenizer
        ids = loader.tokenizer(PASSAGE * 12, add_special_tokens=False)["input_ids"]
        text = loader.tokenizer.decode(ids[:length])
        result = framework.analyze_text(text, False, span and list(range(*span)))
        metrics = defaultdict(list)
        for layer in (layers := result["layer_diagnostics"]):
            for name, family in layer.families.items():
                value = getattr(layer, name)
                if value is not None and (family == "attention" or layer is not layers[-1]):
                    metrics[f"layer {name}"].append(np.asarray(value, float).tolist())
        attentions = loader.process_text(text)["attentions"]
        for layer in st.per_head_metrics_all_layers(attentions, config, span):
            for name in layer.metric_names:
                metrics[f"per-head {name}"].append(layer.metric(name).tolist())
        found[label] = metrics
    return {"version": st.__version__, "cases": found}


def difference(ours: list, theirs: list) -> float:
    """The largest difference in any layer, relative to its largest value where that is above 1."""
    a, b = (np.reshape(values, (len(values), -1)) for values in (ours, theirs))
    errors = np.abs(a - b).max(1) / np.maximum(np.abs(b).max(1), 1)
    return float(np.nan_to_num(errors, nan=np.inf).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--published-python", type=Path, help="an interpreter that has 0.3.0")
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write_to:
        found = compute(arguments.model, arguments.write_to.parent)
        arguments.write_to.write_text(json.dumps(found))
        return 0

    python = published_python(arguments.published_python)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "published.json")
        run_published(python, Path(__file__), "--model", arguments.model, "--write-to", output)
        theirs = json.loads(output.read_text())
        ours = compute(arguments.model, Path(scratch))
    if theirs["version"] != "0.3.0":
        raise SystemExit(f"{python} has spectral-trust {theirs['version']}; expected 0.3.0")

    worst = defaultdict(lambda: (0.0, ""))
    for label, metrics in theirs["cases"].items():
        for name, values in metrics.items():
            case = "span" if label.startswith("span") and name.startswith("layer") else label
            worst[name] = max(worst[name], (difference(ours["cases"][case][name], values), label))
    print(f"{'metric':34}{'largest difference':>18}  in")
    for name, (error, label) in worst.items():
        print(f"{name:34}{error:18.1e}  {label}")
    agree = all(error <= TOLERANCE for error, _ in worst.values())
    print(f"{'All within' if agree else 'NOT all within'} {TOLERANCE:g}, in {len(CASES)} cases.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
