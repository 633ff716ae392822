"""Every setting of an analysis, checked when it is made."""

import math
import os
from dataclasses import KW_ONLY, dataclass, field, fields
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
_LIMITS = ("max_length", "num_layers_analyze")
_COUNTS = ("batch_size", "runs", "max_new_tokens")


@dataclass
class GSPConfig:
    """Which model to run, how to turn its attention into graphs, and what to report.

    >>> GSPConfig(normalization="symmetric")
    Traceback (most recent call last):
    spectral_trust.errors.InputError: normalization is 'symmetric'; expected sym, rw or none
    """

    # In the order of spectral-trust 0.3.0. Those hidden from the repr are taken and unused, since
    # the spectrum is always whole and exact.
    model_name: str = DEFAULT_MODEL
    max_length: int | None = None
    device: str = "auto"
    head_aggregation: HeadAggregation = "uniform"
    symmetrization: Symmetrization = "symmetric"
    normalization: Normalization = "sym"
    hfer_cutoff_ratio: float = 0.1
    num_eigenvalues: int | None = field(default=None, repr=False)
    eigen_solver: str | None = field(default=None, repr=False)
    lanczos_max_iter: int | None = field(default=None, repr=False)
    batch_size: int = 8
    num_layers_analyze: int | None = None
    save_attention: bool = False
    save_activations: bool = False
    output_dir: str = "./gsp_results"
    save_plots: bool = True
    display_plots: bool = False
    save_intermediate: bool | None = field(default=None, repr=False)
    verbose: bool = False
    trust_remote_code: bool = False
    torch_dtype: Any = "float32"
    device_map: Any = None
    local_files_only: bool = False
    runs: int = 1
    temperature: float = 1.0
    plot_metrics: list[str] | None = None
    latex_export: bool = False
    model_kwargs: dict[str, Any] = field(default_factory=dict)
    remove_self_loops: bool = False
    directed: bool = False
    calc_velocity: bool = False
    subgraph_indices: list[int] | None = None

    _: KW_ONLY
    per_head: bool = False
    eigenvectors: bool = False
    max_new_tokens: int = 32
    seed: int = 0

    def __setattr__(self, name: str, value: Any) -> None:
        value = _plain(name, value)
        # Checked here rather than after construction, since programs also edit a config in place.
        if name in _CHOICES and value not in _CHOICES[name]:
            *others, last = _CHOICES[name]
            raise InputError(f"{name} is {value!r}; expected {', '.join(others)} or {last}")
        is_count = name in _COUNTS or (name in _LIMITS and value is not None)
        if is_count and not (isinstance(value, int) and value >= 1):
            raise InputError(f"{name} is {value!r}; expected a whole number, 1 or more")
        if name == "hfer_cutoff_ratio" and not 0 < value <= 1:
            raise InputError(f"{name} is {value}; expected a share above 0 and at most 1")
        if name == "temperature" and not 0 <= value < math.inf:
            raise InputError(f"{name} is {value}; expected 0 (greedy) or more")
        object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Any]:
        """The settings as JSON values. Of ``model_kwargs``, which may hold a key, only names."""
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        for name in ("model_name", "device"):
            settings[name] = str(settings[name])
        indices = self.subgraph_indices
        return settings | {
            "torch_dtype": str(self.torch_dtype).removeprefix("torch."),
            "device_map": None if self.device_map is None else str(self.device_map),
            "model_kwargs": sorted(self.model_kwargs),
            "subgraph_indices": None if indices is None else [int(index) for index in indices],
        }


def _plain(name: str, value: Any) -> Any:
    """A setting in the one form that the rest of the package, and JSON, can count on."""
    if name == "model_kwargs":
        return {} if value is None else value
    if name == "plot_metrics" and isinstance(value, str):
        return [value]
    if name == "output_dir":
        return os.path.expanduser(value)  # noqa: PTH111
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's and torch's numbers
