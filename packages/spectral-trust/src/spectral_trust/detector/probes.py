"""A linear probe on one family of features."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_trust.statistics.measures import Array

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
