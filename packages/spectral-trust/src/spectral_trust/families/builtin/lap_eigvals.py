"""LapEigvals (Binkowski et al. 2025): eigenvalues of a Laplacian of all the attention."""

from typing import TYPE_CHECKING

from spectral_trust.families.family import Family
from spectral_trust.families.pooling import TOP_NAMES, top_values
from spectral_trust.families.reading import Readings

if TYPE_CHECKING:
    from torch import Tensor


def lap_eigvals(readings: Readings) -> "Tensor":
    """The ten largest of s_j - A_jj, where s_j = (sum over i of A_ij) / (T - j), ``(B, L, H, 10)``.

    That Laplacian is triangular, so its diagonal is its spectrum.
    """
    assert readings.diagonal is not None
    return top_values(readings.mean_received() - readings.diagonal)


FAMILY = Family(
    "lap_eigvals",
    lap_eigvals,
    TOP_NAMES,
    needs=["column_sums"],
    title="LapEigvals",
    published=True,
    batched=True,
)
