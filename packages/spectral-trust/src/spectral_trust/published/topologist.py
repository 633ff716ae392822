"""The directed Laplacian of a graph that you have built yourself, and its metrics."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spectral_core import NonFiniteError, laplacian, second_eigenvalue
from spectral_trust.errors import NonFiniteAttentionError
from spectral_trust.metrics.directed import directed_metrics


@dataclass
class DirectedTopologist:
    """Directed diagnostics of one graph. With ``device="auto"``, tensors stay where they are.

    >>> topologist, cycle = DirectedTopologist(), torch.eye(4).roll(1, 0)
    >>> metrics = topologist.get_directed_metrics(topologist.compute_directed_laplacian(cycle))
    >>> round(metrics["spectral_radius"], 6), round(metrics["max_imaginary"], 6)
    (2.0, 1.0)
    """

    device: str = "auto"

    def compute_directed_laplacian(self, adjacency: Tensor) -> Tensor:
        """I - D^-1 A for the ``adjacency`` A, ``(n, n) -> (n, n)``, with row sums D.

        A node that attends to nothing gets a row of zeros.
        """
        return laplacian(self._placed(adjacency), "rw")

    def get_directed_metrics(self, L: Tensor, k: int = 6) -> dict[str, float]:
        """``spectral_radius`` = max |l| and ``max_imaginary`` = max |Im l| of ``L``, ``(n, n)``.

        Both are taken over all eigenvalues l, so ``k`` is ignored (spectral-trust 0.3.0).
        """
        return {name: value.item() for name, value in directed_metrics(self._placed(L)).items()}

    def get_fiedler_value(self, L_sym: Tensor, exact_threshold: int = 512, seed: int = 0) -> float:
        """The second-smallest eigenvalue of the symmetric ``L_sym``, ``(n, n)`` (Fiedler 1973).

        Past ``exact_threshold`` nodes it is found by Lanczos, from a start drawn by ``seed``.
        """
        matrix = self._placed(L_sym)
        try:
            return float(second_eigenvalue(matrix, exact_up_to=exact_threshold, seed=seed))
        except NonFiniteError as error:
            raise NonFiniteAttentionError("the Laplacian holds NaN or infinity") from error

    def _placed(self, matrix: Tensor) -> Tensor:
        return torch.as_tensor(matrix, device=None if self.device == "auto" else self.device)
