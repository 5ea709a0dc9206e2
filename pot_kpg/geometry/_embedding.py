"""A robust, unit-free embedding of one domain, in which neighbours are looked for."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances

from ..base._arrays import to_host
from ..base._backends import Array
from ..base._indices import slices
from ..base._stored import Stored
from ..base._threads import GLOBAL_STATE

_COMPONENTS = 50  # more add noise to the neighbourhoods, and fewer lose classes
_COPIES = 6  # of the data, while the axes are found
_WHITENING = 0.4  # each component is divided by this power of its spread
_OUTLYING = 4  # times the distance from the centre that nine rows in ten stay within
_FULL_SVD_UP_TO = 300  # rows or features


def embedding_bytes(X: Array) -> float:
    n, d = X.shape
    entries = 2 * X.nnz if scipy.sparse.issparse(X) and min(n, d) > _FULL_SVD_UP_TO else n * d
    return 8 * (_COPIES * entries + 4 * _COMPONENTS * d)


class Embedding(Stored):
    """Partly whitened principal components on the unit sphere.

    Directions tell more than lengths in many dimensions, but in two they would leave only an
    angle. So the points are lifted by one coordinate before they are projected on the sphere, the
    higher the fewer dimensions there are.
    """

    def __init__(self, X: Array) -> None:
        """X is a float64 array or sparse matrix."""
        self._unit = float(abs(X).max()) or 1.0
        with GLOBAL_STATE:
            X = draw_in_outliers(X[distinct_rows(X)[0]] / self._unit)
        self._centre, self._axes = np.asarray(X.mean(0)).ravel(), np.zeros((X.shape[1], 1))
        if abs(X.max(0) - X.min(0)).max() > 0:
            with GLOBAL_STATE:
                self._axes = _whitened_axes(X)
        lengths = np.linalg.norm(self._project(X), axis=1)
        typical = np.median(lengths) or lengths.mean() or 1.0
        self._axes /= typical
        self._lift = 2 / np.sqrt(self._axes.shape[1])

    def __call__(self, X: Array) -> np.ndarray:
        Z = self._project(X / self._unit)
        Z = np.column_stack([Z, np.full(len(Z), self._lift)])
        return Z / np.linalg.norm(Z, axis=1, keepdims=True)

    def _project(self, X: Array) -> np.ndarray:
        if scipy.sparse.issparse(X):
            return X @ self._axes - self._centre @ self._axes
        return (X - self._centre) @ self._axes


def distinct_rows(X: Array) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of identical rows, and each row's place among those."""
    return distinct_rows_of(X[part] for part in slices(X.shape[0], 4096))


def distinct_rows_of(blocks: Iterable[Array]) -> tuple[np.ndarray, np.ndarray]:
    seen: dict[bytes, int] = {}
    keys = (sha256(row).digest() for X in blocks for row in _as_bytes(X))
    places = np.array([seen.setdefault(key, len(seen)) for key in keys])
    return np.unique(places, return_index=True)[1], places


def _as_bytes(X: Array) -> Iterable:
    if not scipy.sparse.issparse(X):
        return np.ascontiguousarray(X + 0.0)  # -0.0 is 0.0
    X = X.sorted_indices()
    X.eliminate_zeros()
    indices, values = (np.split(part, X.indptr[1:-1]) for part in (X.indices.astype(int), X.data))
    return (i.tobytes() + x.tobytes() for i, x in zip(indices, values, strict=True))


def draw_in_outliers(X: Array) -> Array:
    """Move far rows towards the centre. They keep their direction, but cannot rule the axes."""
    sparse = scipy.sparse.issparse(X)
    origin = 0 if sparse else np.median(X, axis=0)  # or an offset would drown the distances
    shifted, core = X if sparse else X - origin, np.ones(X.shape[0], dtype=bool)
    for _ in range(2):
        centre = np.asarray(shifted[core].mean(0)).reshape(1, -1)
        offsets = euclidean_distances(shifted, centre).ravel()
        usual = np.quantile(offsets, 0.9, method="lower")
        core = offsets <= usual * (1 + 1e-6)
    far = offsets > _OUTLYING * usual
    if not usual or not far.any():
        return X
    rows = to_host("X", shifted[far]) - centre
    rows = origin + centre + rows * (_OUTLYING * usual / offsets[far, None])
    drawn = scipy.sparse.vstack([X[~far], rows], "csr") if sparse else np.vstack([X[~far], rows])
    return drawn[np.argsort(np.argsort(far, kind="stable"))]


def _whitened_axes(X: Array) -> np.ndarray:
    if min(X.shape) > _FULL_SVD_UP_TO:
        pca = PCA(_COMPONENTS + 1, svd_solver="arpack", random_state=0).fit(X)
    else:
        pca = PCA(svd_solver="full").fit(to_host("X", X))
    spreads = pca.singular_values_ / pca.singular_values_[0]
    # Any rotation of components with one spread is as good, so the cut must not part them.
    kept = spreads > 1e-6 + spreads[_COMPONENTS:].max(initial=0)
    kept = kept if kept.any() else spreads > 1 - 1e-6
    return pca.components_[kept].T / spreads[kept] ** _WHITENING
