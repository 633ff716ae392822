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
    unit = sparse.diags_array(cuts**-0.5)
    solve = _solver(unit @ system @ unit, steps, can_factor)
    basis = sparse.diags_array(np.sqrt(mass)) @ clusters @ (unit * scale**0.5)
    return lambda x: basis @ solve(x @ basis), scale


def _offset_system(weights: Sparse, mass: Array) -> tuple[Sparse, Sparse]:
    """T, whose n - 1 columns mark each cluster's nodes, and T^T (D - W) T."""
    n = len(mass)
    labels, edges = np.arange(n), weights.tocoo()
    rows, columns, values = edges.row, edges.col, edges.data
    clusters, system = sparse.csc_array((n, 0)), sparse.csr_array((0, 0))
    while (crossing := labels[rows] != labels[columns]).any():
        rows, columns, values = rows[crossing], columns[crossing], values[crossing]
        masses = np.bincount(labels, mass)
        strong = values >= values.max() / WEIGHT_RANGE
        ends = labels[rows[strong]], labels[columns[strong]]
        joins = sparse.csr_array((values[strong], ends), shape=(len(masses),) * 2)
        parents = connected_components(joins, directed=False)[1]

        # The heaviest part of each new cluster is the one that the others are measured from.
        order = np.argsort(-masses, kind="stable")
        heaviest = order[np.unique(parents[order], return_index=True)[1]]
        parts = sparse.csc_array((np.ones(n), (np.arange(n), labels)))
        new = parts[:, np.delete(np.arange(len(masses)), heaviest)]

        between = sparse.csr_array((values, (rows, columns)), shape=(n, n))
        flows = (sparse.diags_array(between.sum(1)) - between) @ new
        coupling = clusters.T @ flows
        system = sparse.block_array([[system, coupling], [coupling.T, new.T @ flows]], format="csr")
        clusters, labels = sparse.hstack([clusters, new]), parents[labels]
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
            factored = splu(system.tocsc(), "MMD_AT_PLUS_A", **options).solve
        return factored(b)

    return solve
