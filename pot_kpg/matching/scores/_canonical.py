"""The distance between two tables' canonical variates, fitted by folds.

Where there are many more pairs than features, it sees through what only one side measures, and
through any linear distortion. Each row is placed by a fit to the other folds' pairs.
"""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import isotonic_regression

from ...costs._factored import FactoredCost
from ...geometry._scaling import on_sphere

_FOLDS = 5  # more lose fewer pairs to each fit, and cost time
_MOST_AXES = 48  # of a side: more need more pairs than most tables have rows
_MOST_CORRELATION = 0.99  # that an axis is credited with, or one would outweigh all others


def canonical_distance(bases: list[np.ndarray], plan: Any, order: np.ndarray) -> FactoredCost:
    """One minus a cosine, from a sparse plan. The folds are dealt in the rows' `order`."""
    A, B = (Z[:, :_MOST_AXES] for Z in bases)
    # Far rows count less, as under Student's t.
    left, right = (scipy.sparse.diags_array(_tails(Z)) for Z in (A, B))
    P = scipy.sparse.csr_array(left @ plan @ right)
    a, b = P.sum(1) + 1e-12, P.sum(0) + 1e-12
    A, B = A - a @ A / a.sum(), B - b @ B / b.sum()
    order = order[np.argsort(a[order] > 0.5, kind="stable")]
    folds = [order[first::_FOLDS] for first in range(min(_FOLDS, len(order)))]
    variates, sums = [], np.zeros((3, min(A.shape[1], B.shape[1])))
    for rows in folds:
        held, others = P[rows], np.setdiff1d(order, rows)
        kept = P[others]
        x, y = _whitening(A[others], kept.sum(1)), _whitening(B, kept.sum(0))
        U, _, Vt = np.linalg.svd(x.T @ (A[others].T @ (kept @ B)) @ y, full_matrices=False)
        u, v = A[rows] @ (x @ U), B @ (y @ Vt.T)
        variates.append((u, v))
        sums += (u * (held @ v)).sum(0), held.sum(1) @ u**2, held.sum(0) @ v**2
    # An axis weighs as in the likelihood of a Gaussian with its held-out correlation.
    variances = np.sqrt(sums[1] * sums[2]) + 1e-300
    rho = isotonic_regression(sums[0] / variances, increasing=False).x.clip(0.01, _MOST_CORRELATION)
    weights = rho / (1 - rho**2)
    dimension = weights.sum() ** 2 / (weights**2).sum()
    scales = np.sqrt(weights / weights.sum() * a.sum() / (sums[1:] + 1e-300))
    left = np.zeros((len(A), len(folds), len(rho) + 1), np.float32)
    for number, (rows, (u, _)) in enumerate(zip(folds, variates, strict=True)):
        left[rows, number] = on_sphere(u * scales[0], dimension)
    right = np.hstack([on_sphere(v * scales[1], dimension) for _, v in variates], dtype=np.float32)
    return FactoredCost.one_minus_product(left.reshape(len(A), -1), right)


def _tails(Z: np.ndarray) -> np.ndarray:
    squares = (Z * Z).sum(1)
    return 1 / np.sqrt(0.5 + 0.5 * squares / (squares.mean() or 1))


def _whitening(Z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With the ridge of as many imagined rows as Z has effective dimensions."""
    variances, V = np.linalg.eigh((Z.T * weights) @ Z)
    return V / np.sqrt(variances.clip(0) + (Z * Z).sum(1).mean() + 1e-12)
