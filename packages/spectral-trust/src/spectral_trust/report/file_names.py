"""The name of every file that saving an analysis or a comparison can write."""

from dataclasses import dataclass

PAGE = "report.html"


@dataclass(frozen=True)
class FileNames:
    """The JSON, the LaTeX table, and the figures without their endings."""

    data: str
    table: str
    figures: tuple[str, ...]

    @property
    def images(self) -> list[str]:
        """Each figure in each format."""
        return [f"{name}.{kind}" for name in self.figures for kind in ("svg", "png", "pdf")]

    @property
    def all(self) -> list[str]:
        """Every name, the page's included."""
        return [self.data, self.table, PAGE, *self.images]


ANALYSIS_FILES = FileNames("analysis.json", "metrics_latex.dat", ("heads", "layers", "velocity"))
COMPARISON_FILES = FileNames(
    "comparison.json",
    "comparison_latex.dat",
    tuple(f"comparison_{x}" for x in ("heads", "heads_a", "heads_b", "layers", "difference")),
)
