"""Every setting of an analysis, checked when it is made."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from spectral_trust.errors import InputError
from spectral_trust.model_names import DEFAULT_MODEL

HeadAggregation = Literal["uniform", "attention_weighted"]
Symmetrization = Literal["symmetric", "row_norm", "col_norm"]
Normalization = Literal["sym", "rw", "none"]

_CHOICES = {
    "head_aggregation": get_args(HeadAggregation),
    "symmetrization": get_args(Symmetrization),
    "normalization": get_args(Normalization),
}
_COUNTS = ("max_length", "batch_size", "num_layers_analyze", "runs", "max_new_tokens")


@dataclass
class GSPConfig:
    """Which model to run, how to turn its attention into graphs, and what to report.

    >>> GSPConfig(normalization="symmetric")
    Traceback (most recent call last):
    spectral_trust.errors.InputError: normalization is 'symmetric'; expected sym, rw or none
    """

    # The model.
    model_name: str = DEFAULT_MODEL
    device: str = "auto"
    torch_dtype: Any = "float32"
    device_map: Any = None
    model_kwargs: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    local_files_only: bool = False
    max_length: int | None = None
    batch_size: int = 8

    # The graphs.
    head_aggregation: HeadAggregation = "uniform"
    symmetrization: Symmetrization = "symmetric"
    normalization: Normalization = "sym"
    remove_self_loops: bool = False
    subgraph_indices: list[int] | None = None

    # What to compute.
    num_layers_analyze: int | None = None
    hfer_cutoff_ratio: float = 0.1
    directed: bool = False
    calc_velocity: bool = False
    per_head: bool = False
    eigenvectors: bool = False
    save_attention: bool = False
    save_activations: bool = False

    # Sampled continuations.
    runs: int = 1
    temperature: float = 1.0
    max_new_tokens: int = 32
    seed: int = 0

    # What saving a result writes.
    output_dir: str = "./gsp_results"
    save_plots: bool = True
    display_plots: bool = False
    plot_metrics: list[str] | None = None
    latex_export: bool = False
    verbose: bool = False

    # Taken, as spectral-trust 0.3.0 takes them, and unused: the spectrum is always whole and exact.
    num_eigenvalues: int | None = field(default=None, repr=False)
    eigen_solver: str | None = field(default=None, repr=False)
    lanczos_max_iter: int | None = field(default=None, repr=False)
    save_intermediate: bool | None = field(default=None, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        # Checked here rather than after construction, since programs also edit a config in place.
        if name in _CHOICES and value not in _CHOICES[name]:
            *others, last = _CHOICES[name]
            raise InputError(f"{name} is {value!r}; expected {', '.join(others)} or {last}")
        if name in _COUNTS and value is not None and value < 1:
            raise InputError(f"{name} is {value}; expected 1 or more")
        if name == "hfer_cutoff_ratio" and not 0 < value <= 1:
            raise InputError(f"{name} is {value}; expected a share above 0 and at most 1")
        if name == "temperature" and not 0 <= value < math.inf:
            raise InputError(f"{name} is {value}; expected 0 (greedy) or more")
        object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """The settings as JSON values. Of ``model_kwargs``, which may hold a key, only names."""
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        for name in ("model_name", "device", "output_dir"):
            settings[name] = str(settings[name])
        indices = self.subgraph_indices
        return settings | {
            "torch_dtype": str(self.torch_dtype).removeprefix("torch."),
            "device_map": None if self.device_map is None else str(self.device_map),
            "model_kwargs": sorted(self.model_kwargs),
            "subgraph_indices": None if indices is None else [int(index) for index in indices],
        }
