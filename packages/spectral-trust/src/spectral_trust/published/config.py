"""``GSPConfig``: every setting in one editable object, as spectral-trust 0.3.0 has them.

The rest of the package takes the small frozen settings that its methods return.
"""

import os
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from spectral_trust.models.names import DEFAULT_MODEL
from spectral_trust.models.settings import ModelSettings
from spectral_trust.settings import (
    AnalysisSettings,
    GraphSettings,
    HeadAggregation,
    Normalization,
    OutputSettings,
    RunSettings,
    Symmetrization,
    check_setting,
)

_Settings = TypeVar("_Settings", GraphSettings, AnalysisSettings, RunSettings)


@dataclass
class GSPConfig:
    """Which model to run, how to turn its attention into graphs, and what to report.

    docs/spectral-trust/python.md describes each field. A bad value is refused as it is set.

    >>> GSPConfig(normalization="symmetric")
    Traceback (most recent call last):
    spectral_trust.errors.InputError: normalization is 'symmetric'; expected sym, rw or none
    """

    # In the order of spectral-trust 0.3.0. The fields with repr=False are accepted and ignored:
    # they chose between solvers, and here the spectrum is always whole and exact.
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
    head_graphs: bool = False
    eigenvectors: bool = False
    max_new_tokens: int = 32
    seed: int = 0

    def __setattr__(self, name: str, value: Any) -> None:
        value = _plain(name, value)
        check_setting(name, value)  # here, since programs also edit a config in place
        object.__setattr__(self, name, value)

    def model_settings(self) -> ModelSettings:
        """A frozen copy of the fields that say which model is loaded, and how."""
        return ModelSettings(
            name=os.fspath(self.model_name),
            device=self.device,
            dtype=self.torch_dtype,
            device_map=self.device_map,
            offline=self.local_files_only,
            trust_remote_code=self.trust_remote_code,
            options=dict(self.model_kwargs),
        )

    def graph_settings(self) -> GraphSettings:
        """A frozen copy of the fields that say how attention becomes a graph."""
        return self._copied(GraphSettings)

    def analysis_settings(self) -> AnalysisSettings:
        """A frozen copy of the fields that say what is measured."""
        return self._copied(AnalysisSettings, graph=self.graph_settings(), per_layer=True)

    def run_settings(self) -> RunSettings:
        """A frozen copy of the fields that say how continuations are sampled."""
        return self._copied(RunSettings)

    def output_settings(self) -> OutputSettings:
        """A frozen copy of the fields that say what saving writes."""
        page, latex = self.save_plots or self.display_plots, self.latex_export
        return OutputSettings(Path(self.output_dir), page, latex, latex, self.plot_metrics)

    def _copied(self, kind: type[_Settings], **given: Any) -> _Settings:
        names = (item.name for item in fields(kind) if item.name not in given)
        return kind(**{name: getattr(self, name) for name in names}, **given)

    def to_dict(self) -> dict[str, Any]:
        """The settings as JSON values. ``model_kwargs`` may hold a token, so only its keys show."""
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
