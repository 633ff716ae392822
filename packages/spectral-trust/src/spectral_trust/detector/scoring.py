"""Scoring a whole table with a detector."""

from pathlib import Path
from typing import Any

from scipy.special import expit

from spectral_trust.capture import load_model
from spectral_trust.capture.identity import identify
from spectral_trust.config import GSPConfig
from spectral_trust.detector.model import Detector
from spectral_trust.features.extraction import Extractor
from spectral_trust.fingerprints import digest
from spectral_trust.jobs.batcher import Batcher
from spectral_trust.jobs.resuming import Progress, Summary, check_output, write_resumably
from spectral_trust.tables.columns import Columns
from spectral_trust.tables.rows import Row, read_rows


def score_answers(
    answers: str | Path,
    detector: Detector | str | Path,
    out: str | Path,
    config: GSPConfig | None = None,
    *,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write each row of ``answers`` with its ``probability`` to ``out``, as JSONL.

    Without ``config``, the model is loaded by the name and in the precision that it was fitted in.
    """
    check_output(Path(out), answers, None if isinstance(detector, Detector) else detector)
    fitted = detector if isinstance(detector, Detector) else Detector.load(detector)
    rows = read_rows(answers, columns, labels=False)
    config = config or GSPConfig(model_name=fitted.model.name, torch_dtype=fitted.model.dtype)
    model, tokenizer = load_model(config)
    identity = identify(model, tokenizer)
    fitted.model.require(identity, "this detector")
    batcher = Batcher(config.batch_size)
    extract = Extractor(model, tokenizer, list(fitted.probes), batcher, config.max_length)

    def scored(chunk: list[Row]) -> list[dict[str, Any]]:
        return [
            {"probability": None, "error": result}
            if isinstance(result, str)
            else {"probability": float(expit(fitted.log_odds(result.features)))}
            for result in extract(chunk)
        ]

    weights = [probe.weights.tolist() for probe in fitted.probes.values()]
    settings = digest([identity, config.max_length, fitted.intercept, weights])
    return write_resumably(Path(out), rows, scored, settings, progress)
