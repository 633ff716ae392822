"""The inverse of a connected graph's Laplacian, accurate however weak some of its edges are.

A Laplacian's diagonal adds weak edges to strong ones, and rounding loses the weak. So the
unknowns here are not the nodes' values. Nodes are joined into ever larger clusters, strongest
edges first, and each unknown is the offset of one cluster within the next larger one. The
equation of an offset holds only the edges that leave its cluster, so nothing cancels, and once
the system is scaled to a unit diagonal its condition no longer depends on the range of weights.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg, splu

from spectral_core.errors import ConvergenceError
from spectral_core.lanczos import Array, Operator

Sparse: TypeAlias = Any

# Edges within this factor of the strongest that is left join their clusters in one round.
WEIGHT_RANGE = 100
# A system with more than this share of entries is factored as a dense one.
DENSE_SHARE = 0.05
RESIDUAL = 1e-11


def scaled_inverse(
    weights: Sparse, mass: Array, *, steps: int, can_factor: bool
) -> tuple[Operator, float]:
    """The inverse of M^-1/2 (D - W) M^-1/2, up to its null vector and a constant factor.

    Args:
        weights: The symmetric matrix W of a connected graph, in CSR form, ``(n, n)``.
        mass: The diagonal of M, ``(n,)``.
        steps: How many steps of conjugate gradients to try on a sparse system.
        can_factor: Whether the system may be factored if those are not enough.

    Returns:
        An operator whose norm is near 1, and the ``scale`` that relates the two: for an
        eigenvalue ``t`` of the operator, the Laplacian has ``scale / t``.
    """
    clusters, system = _offset_system(weights, mass)
    cuts = system.diagonal()
    scale = float((cuts / (mass @ clusters)).min())
    unit, root = cuts**-0.5, np.sqrt(mass)
    system.data *= unit[system.indices]
    system.data *= unit.repeat(np.diff(system.indptr))
    solve, members = _solver(system, steps, can_factor), clusters.T
    unit *= scale**0.5
    return lambda x: root * (clusters @ (unit * solve(unit * (members @ (root * x))))), scale


def _offset_system(weights: Sparse, mass: Array) -> tuple[Sparse, Sparse]:
    """T, whose n - 1 columns mark each cluster's nodes, and T^T (D - W) T."""
    n = len(mass)
    labels, between = np.arange(n), weights.copy()
    clusters = system = None
    while labels.any():  # until all nodes are in cluster 0
        starts, ends = labels.repeat(np.diff(between.indptr)), labels[between.indices]
        masses = np.bincount(labels, mass)
        between.data[starts == ends] = 0
        strong = between.data > between.data.max() / WEIGHT_RANGE
        joins = sparse.coo_array(
            (strong[strong], (starts[strong], ends[strong])), (len(masses),) * 2
        )
        parents = connected_components(joins, directed=False)[1]
        between.eliminate_zeros()

        # The heaviest part of each new cluster is the one that the others are measured from.
        order = np.argsort(-masses, kind="stable")
        heaviest = order[np.unique(parents[order], return_index=True)[1]]
        parts = sparse.csr_array((np.ones(n), labels, np.arange(n + 1)))
        new = parts[:, np.delete(np.arange(len(masses)), heaviest)]

        flows = (sparse.diags_array(between.sum(1)) - between) @ new
        own, labels = new.T.tocsr() @ flows, parents[labels]
        if clusters is None:
            clusters, system = new, own
        else:
            coupling = clusters.T @ flows
            system = sparse.block_array([[system, coupling], [coupling.T, own]], format="csr")
            clusters = sparse.hstack([clusters, new])
    return clusters, system


def _solver(system: Sparse, steps: int, can_factor: bool) -> Operator:
    """b -> the x with ``system @ x = b``, for a positive definite system."""
    if system.nnz > DENSE_SHARE * system.shape[0] ** 2:
        factor = cho_factor(system.toarray(), overwrite_a=True, check_finite=False)
        return lambda b: cho_solve(factor, b, check_finite=False)
    factored: Operator | None = None

    def solve(b: Array) -> Array:
        nonlocal factored
        if steps and factored is None:
            x, failed = cg(system, b, rtol=RESIDUAL, maxiter=steps)
            if not failed:
                return np.asarray(x)
        if not can_factor:
            raise ConvergenceError(f"conjugate gradients did not converge in {steps} steps")
        if factored is None:
            options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
            panel = None if steps else 1  # A thin graph fills too little for wide panels to pay.
            factored = splu(system.T, "MMD_AT_PLUS_A", panel_size=panel, **options).solve
        return factored(b)

    return solve
