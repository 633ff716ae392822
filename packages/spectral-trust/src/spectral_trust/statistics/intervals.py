"""95% intervals of a held-out AUROC, which count both the rows judged and the fitting.

Resampling the judged groups shows only the first. In cross-validation every row is also fitted
on, and on few rows that doubles the spread. So the whole procedure is run again on shuffled
labels, and the variance that it has beyond that of a fixed score is added.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import t as student
from sklearn.utils import gen_batches

from spectral_trust.statistics.measures import Array, auroc

_RESAMPLES = 1000
# Resamples are counted in batches, which hold about this many rows together.
_BATCH_ROWS = 100_000
# Refitting matters most on few rows, where it is also cheap: shuffles times rows is about this.
_SHUFFLED_ROWS, _FEWEST_SHUFFLES, _MOST_SHUFFLES = 40_000, 20, 100


def with_shuffles(labels: Array, folds: Sequence[Array], seed: int) -> Array:
    """``(rows, 1 + shuffles)``: the labels, then copies of them shuffled within each fold."""
    shuffles = np.clip(_SHUFFLED_ROWS // len(labels), _FEWEST_SHUFFLES, _MOST_SHUFFLES)
    label_sets, random = np.tile(labels[:, None], 1 + shuffles), np.random.default_rng([seed, 1])
    for held in folds:
        label_sets[held, 1:] = random.permuted(label_sets[held, 1:], axis=0)
    return label_sets


def resampled_auroc(labels: Array, scores: Array, groups: Array, seed: int) -> Array:
    """AUROC in each bootstrap sample of whole groups that holds both classes.

    The samples depend on ``groups`` and ``seed`` alone, so two methods' results pair up.
    """
    names, codes = np.unique(groups, return_inverse=True)
    levels, level = np.unique(scores, return_inverse=True)
    # How many rows of each group have each score and label.
    cells = csr_array(
        (np.ones(len(labels)), (2 * level + labels, codes)), (2 * len(levels), len(names))
    )
    random, results = np.random.default_rng(seed), []
    for samples in gen_batches(_RESAMPLES, 1 + _BATCH_ROWS // len(labels)):
        drawn = random.integers(len(names), size=(samples.stop - samples.start, len(names)))
        times = np.stack([np.bincount(sample, minlength=len(names)) for sample in drawn], 1)
        counts = cells @ times
        negative, positive = counts[::2], counts[1::2]
        wins = (positive * (negative.cumsum(0) - negative / 2)).sum(0)
        pairs = negative.sum(0) * positive.sum(0)
        results.append(wins[pairs > 0] / pairs[pairs > 0])
    return np.concatenate(results)


class Uncertainty:
    """A method's AUROC, and how far it could be off.

    Args:
        labels: 1 for a hallucinated row and 0 for a faithful one, ``(rows,)``.
        scores: The method's held-out scores, ``(rows,)``.
        groups: Rows of one group are resampled together, ``(rows,)``.
        seed: Decides the resamples. Two methods need the same one to be compared.
        shuffled: The AUROC that the method reached when it was refitted on each of several
            shuffles of the labels. Leave it out if no judged row was ever fitted on.
        cross_validated: For a method that is too slow to refit on shuffles. Any two rows of
            different folds then count twice, once as fitted and once as judged, so the variance
            of a score that knows nothing is taken to double.
    """

    def __init__(
        self,
        labels: Array,
        scores: Array,
        groups: Array,
        seed: int,
        shuffled: Array | None = None,
        *,
        cross_validated: bool = False,
    ) -> None:
        self.auroc = float(auroc(labels, scores))
        self._resampled = resampled_auroc(labels, scores, groups, seed)
        # The variance of the angle for a fixed score that knows nothing (Mann and Whitney).
        fixed = (len(labels) + 1) / (3 * labels.sum() * (1 - labels).sum())
        refitted = fixed * (1 + cross_validated)
        if shuffled is not None:
            refitted = max(fixed, np.mean(_angle(shuffled) ** 2))
        self._inflation = refitted / fixed
        self._variance = max(_angle(self._resampled).var(), fixed) + refitted - fixed
        freedom = min(len(set(groups)) - 1, np.inf if shuffled is None else len(shuffled))
        self._deviations = student.ppf(0.975, freedom)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the AUROC."""
        reach = self._deviations * np.sqrt(self._variance) * np.array([-1, 1])
        low, high = (1 + np.sin(np.clip(_angle(self.auroc) + reach, -np.pi / 2, np.pi / 2))) / 2
        return float(low), float(high)

    def lead_interval(self, other: "Uncertainty") -> tuple[float, float]:
        """The 95% interval of this AUROC less that of ``other``, a method on the same rows."""
        inflation = (self._inflation + other._inflation) / 2
        reach = self._deviations * np.sqrt(inflation * (self._resampled - other._resampled).var())
        lead = self.auroc - other.auroc
        return float(lead - reach), float(lead + reach)


def _angle(aurocs: Array | float) -> Array:
    """The arcsine scale, on which an AUROC's variance hardly depends on its size. Chance is 0."""
    return np.asarray(np.arcsin(np.clip(2 * aurocs - 1, -1, 1)))
