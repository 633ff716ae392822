"""A linear probe on a family's features, and their principal components, which use no label."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from spectral_trust.probes.threads import one_thread
from spectral_trust.statistics.measures import Array

_COMPONENTS = 512
# Past this many rows the arithmetic is in float32; and if there are more features than the
# second number as well, the components are approximate.
_MOST_EXACT_ROWS, _MOST_EXACT_FEATURES = 2048, 1024
# A feature is scaled as if it varied by at least this share of its size. Batching moves a float32
# feature by about 1e-7 of that, which standardising would otherwise make a tenth of a deviation.
_LEAST_SPREAD = 1e-4
# A row unlike any seen in fitting counts as this many deviations out, and no more.
CLIP = 4.0


@dataclass(frozen=True)
class Probe:
    """The score of features x is ``weights . clip((x - centre) / scale)``."""

    centre: Array
    scale: Array
    weights: Array

    def standardised(self, values: Array) -> Array:
        """``values`` in deviations from the centre, clipped."""
        result: Array = np.clip((values - self.centre) / self.scale, -CLIP, CLIP)
        return result

    def terms(self, values: Array) -> Array:
        """What each feature adds to the score."""
        result: Array = self.standardised(values) * self.weights
        return result

    def score(self, values: Array) -> Array:
        """One number for each row, greater for a likelier hallucination."""
        result: Array = self.standardised(values) @ self.weights
        return result

    def times(self, factor: float) -> "Probe":
        """The probe whose score is ``factor`` times this one's."""
        return replace(self, weights=self.weights * factor)


@dataclass(frozen=True)
class Components:
    """Rows of features, standardised and projected on the directions in which they vary most."""

    centre: Array  # (features,)
    scale: Array  # (features,)
    axes: Array  # (features, components)
    scores: Array  # (rows, components), with a mean of 0
    variance: float  # of all standardised features together
    are_uncorrelated: bool  # to double precision

    @classmethod
    def of(cls, values: Array, *, overwrite: bool = False) -> "Components":
        """The components of ``values``, ``(rows, features)``.

        With ``overwrite`` the work is done in ``values``: a large model's features fill memory.
        """
        dtype = np.float32 if len(values) > _MOST_EXACT_ROWS else np.float64
        standard: Array = values.astype(dtype, copy=not overwrite)
        centre = standard.mean(0, np.float64)
        standard -= centre.astype(dtype)
        spread = np.sqrt(_mean_squares(standard))
        # A feature that varies only by rounding would otherwise be blown up into noise.
        size = np.maximum(np.abs(centre), 1e-3)
        scale = np.where(spread > 1e-6 * size, np.maximum(spread, _LEAST_SPREAD * size), np.inf)
        standard /= scale.astype(dtype)
        standard.clip(-CLIP, CLIP, out=standard)
        standard -= standard.mean(0)
        axes = _principal_axes(standard)
        variance = float(_mean_squares(standard).sum())
        are_exact = dtype is np.float64 and not _keeps_all(standard)
        return cls(centre, scale, axes, standard @ axes, variance, are_exact)

    def probe(self, weights: Array) -> Probe:
        """The probe that gives the components these ``weights``, or each column of them."""
        by_feature = self.axes @ weights.astype(self.axes.dtype)
        return Probe(self.centre, self.scale, by_feature.astype(np.float64))


def _mean_squares(values: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", values, values), np.float64) / len(values)


def _keeps_all(standard: Array) -> bool:
    return bool(standard.shape[1] <= min(len(standard), _COMPONENTS))


def _principal_axes(standard: Array) -> Array:
    """The leading directions in which centred rows vary, ``(features, components)``."""
    rows, features = standard.shape
    if _keeps_all(standard):  # ridge regression ignores a rotation
        return np.eye(features, dtype=standard.dtype)[:, standard.any(0)]
    if rows > _MOST_EXACT_ROWS and features > _MOST_EXACT_FEATURES:
        return _approximate_axes(standard)
    if rows < features:
        variances, vectors = _leading(standard @ standard.T)
        return np.asarray(standard.T @ (vectors / np.sqrt(variances)))
    return _leading(standard.T @ standard)[1]


def _approximate_axes(standard: Array) -> Array:
    """Subspace iteration in two products, from sums of rows with random signs (a count sketch)."""
    random = np.random.default_rng(0)
    sketch = np.zeros((_COMPONENTS, standard.shape[1]), standard.dtype)
    for place, row in enumerate(random.permutation(len(standard))):
        add = np.add if random.random() < 0.5 else np.subtract
        add(sketch[place % _COMPONENTS], standard[row], out=sketch[place % _COMPONENTS])
    return _orthonormal(standard.T @ _orthonormal(standard @ sketch.T))


def _orthonormal(columns: Array) -> Array:
    """An orthonormal basis of the space that ``columns`` span."""
    precise = columns.astype(np.float64)
    variances, vectors = _leading(precise.T @ precise)
    return np.asarray(columns @ (vectors / np.sqrt(variances)).astype(columns.dtype))


@one_thread()
def _leading(gram: Array) -> tuple[Array, Array]:
    """The largest eigenvalues of a Gram matrix that are not rounding noise, and their vectors."""
    if not len(gram):
        return np.zeros(0), gram
    variances, vectors = scipy.linalg.eigh(gram, driver="evd", check_finite=False)
    real = np.flatnonzero(variances > 1e-10 * variances[-1])[-_COMPONENTS:]
    return variances[real], vectors[:, real]
