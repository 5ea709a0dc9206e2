"""The principal components of a table of points."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA

from ..base._arrays import to_host
from ..base._backends import Array
from ..base._indices import slices
from ..base._stored import Stored
from ..base._threads import GLOBAL_STATE
from ._embedding import distinct_rows, draw_in_outliers
from ._neighbours import NeighbourGraph

MOST_AXES = 256  # more tell partners apart, but overfit and cost time
_NEGLIGIBLE = 1e-5  # of the first spread: weaker axes are rounding, once whitened
_NOISE = 4  # times the median component's variance: more gives purer neighbourhoods, but coarser
_NOISY_FROM = 8  # components; of fewer, the median one need not be noise


class Components(Stored):
    """Identical rows are one node. `nodes` holds their components; the first has a spread of 1."""

    def __init__(self, X: Array) -> None:
        """X is a float64 array or sparse matrix."""
        self.rows = X.copy()
        self.first_rows, self.node_of = distinct_rows(X)
        unit = float(max(X.max(), -X.min())) or 1.0
        with GLOBAL_STATE:
            X = draw_in_outliers(X[self.first_rows] / unit)
            centre = np.asarray(X.mean(0)).ravel()
            self.axes = _principal_axes(X, centre) / unit
        self.centre = centre * unit

    @cached_property
    def nodes(self) -> np.ndarray:
        """With the few that lie far out drawn in, so that they rule no mean or variance."""
        with GLOBAL_STATE:
            return draw_in_outliers(self.positions)

    @cached_property
    def positions(self) -> np.ndarray:
        parts = slices(len(self.first_rows), 4096)
        return np.vstack([self.project(self.rows[self.first_rows[part]]) for part in parts])

    @cached_property
    def neighbours(self) -> NeighbourGraph:
        """Its rows are the nodes. Weak components are shrunk, as by a Wiener filter."""
        return NeighbourGraph(self.nodes[:, :64] * self.shrinkage)

    @property
    def shrinkage(self) -> np.ndarray:
        variances = np.mean(self.nodes**2, 0)
        noise = _NOISE * np.median(variances) if len(variances) >= _NOISY_FROM else 0
        return (variances / (variances + noise + 1e-300))[:64]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.node_of)

    def project(self, X: Array) -> np.ndarray:
        if scipy.sparse.issparse(X):
            return X @ self.axes - self.centre @ self.axes
        return (X - self.centre) @ self.axes

    def restore(self, components: np.ndarray, centred: bool = False) -> np.ndarray:
        """Rows in the features, from their components."""
        size = np.abs(self.axes).max()
        axes = self.axes / (size or 1)  # they are orthogonal, and of one length
        rows = components @ axes.T / (axes[:, 0] @ axes[:, 0] * size or 1)
        return rows if centred else rows + self.centre

    def __getstate__(self) -> dict[str, Any]:
        derived = "nodes", "positions", "neighbours"
        return {key: value for key, value in vars(self).items() if key not in derived}


def _principal_axes(X: Array, centre: np.ndarray) -> np.ndarray:
    """It may overwrite X."""
    if X.shape[0] == 1:
        return np.zeros((X.shape[1], 1))
    if scipy.sparse.issparse(X) and min(X.shape) > 4 * MOST_AXES:
        pca = PCA(MOST_AXES, svd_solver="arpack", random_state=0).fit(X)
    else:
        X = to_host("The table", X)
        X -= centre
        solver = "covariance_eigh" if X.shape[0] > X.shape[1] else "full"
        pca = PCA(min(MOST_AXES, *X.shape), svd_solver=solver, copy=False).fit(X)
    spreads = np.sqrt(pca.explained_variance_)
    return pca.components_[spreads > _NEGLIGIBLE * spreads[0]].T / spreads[0]
