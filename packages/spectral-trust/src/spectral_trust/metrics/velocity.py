"""How a metric changes from one layer to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spectral_trust.errors import InputError
from spectral_trust.metrics.definitions import LAYER_METRICS
from spectral_trust.metrics.formulas import Array
from spectral_trust.metrics.layers import SpectralDiagnostics


def calculate_spectral_velocity(
    metric_array: Tensor | Array | Sequence[float],
) -> tuple[Tensor, float, int]:
    """The velocity v_i = x_(i+1) - x_i of one metric x, ``(layers,)`` (spectral-trust 0.3.0).

    Returns v, ``(layers - 1,)``, the largest |v_i|, and the position i + 1 that it leads into.

    >>> calculate_spectral_velocity([1.0, 3.0, 0.0])
    (tensor([ 2., -3.], dtype=torch.float64), 3.0, 2)
    """
    is_tensor = isinstance(metric_array, Tensor)
    values = torch.as_tensor(metric_array if is_tensor else np.array(metric_array))
    if values.ndim != 1 or len(values) < 2:
        raise InputError("spectral velocity needs one value for each of at least 2 layers")
    if not values.isfinite().all():
        raise InputError("spectral velocity needs finite values, and these hold NaN or infinity")
    velocity = values.diff()
    largest, position = velocity.abs().max(0)
    return velocity, float(largest), int(position) + 1


def velocity_metrics(layers: Sequence[SpectralDiagnostics]) -> dict[str, Any]:
    """The velocity of the Fiedler value, and under ``by_metric`` that of every scalar metric."""
    by_metric = {}
    for metric in LAYER_METRICS:
        values = [getattr(layer, metric.name) for layer in layers]
        if values[0] is not None:
            velocity, largest, position = calculate_spectral_velocity(values)
            by_metric[metric.name] = {
                "family": metric.family,
                "velocity": velocity.tolist(),
                "max_value": largest,
                "max_layer": layers[position].layer,
            }
    fiedler = by_metric["fiedler_value"]
    return {
        "fiedler_velocity": fiedler["velocity"],
        "max_velocity_value": fiedler["max_value"],
        "max_velocity_layer_index": fiedler["max_layer"],
        "by_metric": by_metric,
    }
