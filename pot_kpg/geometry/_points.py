"""A domain that is a table of points with a metric."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse

from ..base._arrays import extremes, read_matrix, to_host
from ..base._backends import Array, backend_of, is_tensor, is_traced
from ..base._devices import device_of, is_torch
from ..base._indices import slices, spread
from ..base._limits import AUTOGRAD_COPIES, require_dense_copy
from ..base._names import Names
from ..base._sparse import is_sparse
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..costs._scanner import Passes
from ._components import MOST_AXES, Components
from ._diameter import farthest_pair, largest_distance
from ._distances import POWERS, directions, distance_factors, distances, safe_units
from ._geometry import Geometry, read_distances
from ._metrics import Metric
from ._neighbours import NeighbourGraph, graph_bytes
from ._rounding import are_one_point, constant_rows

_BLOCK = 2**21  # entries, at a time
_WHOLE_SET_METRICS = ("mahalanobis", "seuclidean")  # SciPy fits them to the rows that it gets
# Up to a factor, these are squared distances between directions, which do not cancel.
_ANGULAR = ("cosine", "correlation")


class Points(Geometry):
    """`rows` are finite and in float64: an array, a tensor or a sparse matrix.

    `bits` is the width of the floats that they came in, and `columns` names the features. For
    `match`, the rows of a long array keep their dtype, and `more` may follow them.
    """

    anchors = 0  # the last rows, which are no items of the caller's
    more: Array = None

    def __init__(
        self,
        name: str,
        rows: Array,
        metric: Metric = "sqeuclidean",
        names: Names = None,
        bits: int = 64,
        columns: Names = None,
    ) -> None:
        super().__init__(name, names)
        self.rows, self.metric, self._bits = rows, metric, bits
        self.columns = columns
        self.squared, self.traced = metric == "sqeuclidean", is_traced(rows)
        self._farthest: dict[bool, Any] = {}  # by whether it was sampled

    def __len__(self) -> int:
        return self.rows.shape[0] + (0 if self.more is None else self.more.shape[0])

    def take(self, items: np.ndarray) -> Array:
        """A copy of some rows on the host, in float64. Those of `more` must come last."""
        own = items < self.rows.shape[0]
        rows = self.rows[items[own]].astype(np.float64, copy=False)
        if own.all():
            return rows
        rest = self.more[items[~own] - self.rows.shape[0]]
        if is_sparse(rows):
            return scipy.sparse.vstack([rows, scipy.sparse.csr_array(rest)], format="csr")
        return np.vstack([rows, to_host(self.name, rest)])

    def whole(self) -> Self:
        """With all its rows in one table of float64."""
        if self.more is None and self.rows.dtype == np.float64:
            return self
        require_dense_copy(self.name, (len(self), self.rows.shape[1] * (not is_sparse(self.rows))))
        rows = self.take(np.arange(len(self)))
        whole = type(self)(self.name, rows, self.metric, self.names, self._bits, self.columns)
        whole.gpu, whole.anchors = self.gpu, self.anchors
        return whole

    @property
    def effective_metric(self) -> Metric:
        """The metric between the `coordinates`."""
        return "sqeuclidean" if self.metric in _ANGULAR else self.metric

    @cached_property
    def coordinates(self) -> Array:
        """The rows as a dense array, or their directions; all equal if they differ by rounding."""
        X = to_host(self.name, self.rows) if is_sparse(self.rows) else self.rows
        if self.metric in _ANGULAR:
            X = self._directions(X)
        # A direction is rounded relative to its length of 1, also in an entry near 0.
        if are_one_point(self.name, X, self._bits, size=float(self.metric in _ANGULAR)):
            return 0 * X + backend_of(X).detach(X[0])
        return X

    @cached_property
    def neighbours(self) -> NeighbourGraph:
        if self.metric != "sqeuclidean":
            return super().neighbours
        return NeighbourGraph(self._table)

    @cached_property
    def components(self) -> Components:
        return Components(self._table)

    @property
    def node_of(self) -> np.ndarray:
        return self.components.node_of

    @property
    def counts(self) -> np.ndarray:
        return self.components.counts * 1.0

    @property
    def sweep(self) -> np.ndarray:
        return self.components.nodes[:, 0]

    @cached_property
    def structure(self) -> Array:
        X = self._in_safe_units(self.coordinates) if self._is_euclidean else self.coordinates
        return DenseCost(self._checked_distances(X, X)).over_maximum().values

    def factored_structure(self, passes: Passes) -> FactoredCost:
        """`structure` on the host and without gradient, where it is `squared`."""
        X = to_host(self.name, self._in_safe_units(self.coordinates))
        X = (X - X.mean(0)) / (math.sqrt(self._squared_diameter(passes)) or 1)
        return distance_factors(X, X, centred=True)

    def distances_to(self, items: np.ndarray, passes: Passes | None = None) -> Array:
        if self._is_euclidean:
            return self._euclidean_to(items, passes or Passes(device=device_of(self.rows)))
        return self.structure[:, items] if passes is None else self._streamed_to(items, passes)

    def distinct_among(self, count: int) -> int:
        direction = np.random.default_rng(0).normal(size=self.rows.shape[1])
        return len(np.unique(self.rows[spread(len(self), count)] @ direction))

    def bytes_for_distances(self, in_blocks: bool) -> float:
        (n, d), whole = self.rows.shape, not (in_blocks or self._is_euclidean)
        copies = (
            is_sparse(self.rows) + 3 * (self.metric in _ANGULAR) + AUTOGRAD_COPIES * self.traced
        )
        return 8 * copies * n * d + whole * super().bytes_for_distances(in_blocks)

    def bytes_for_factors(self) -> float:
        return 8 * (5 + AUTOGRAD_COPIES * self.traced) * math.prod(self.rows.shape)

    def bytes_for_components(self) -> float:
        """One copy of the rows, as `components` holds them."""
        n, d = self.rows.shape
        stays_sparse = is_sparse(self.rows) and min(n, d) > 4 * MOST_AXES
        return 12 * self.rows.nnz + 8 * MOST_AXES * d if stays_sparse else 8 * n * d

    def bytes_for_neighbours(self) -> float:
        return graph_bytes(self.rows)

    @property
    def _is_euclidean(self) -> bool:
        return isinstance(self.metric, str) and self.effective_metric in POWERS

    @cached_property
    def _in_safe_units(self) -> Callable[[Array], Array]:
        return safe_units(self.coordinates)

    @property
    def _table(self) -> Array:
        """As `coordinates`, but on the host, and sparse rows stay sparse."""
        if not is_sparse(self.rows):
            return to_host(self.name, self.coordinates)
        if are_one_point(self.name, self.rows, self._bits):
            return self.rows[np.zeros(len(self), np.intp)]
        return self.rows

    def _directions(self, X: Array) -> Array:
        host, centred = to_host(self.name, X), self.metric == "correlation"
        for row in np.flatnonzero(constant_rows(host, self._bits) if centred else ~host.any(1)):
            raise ValueError(
                f"Row {row} of {self.name} is {'constant' if centred else 'all zero'}, so its "
                f'{self.metric} distances are NaN. Remove such rows, or use metric="sqeuclidean".'
            )
        return directions(X - backend_of(X).mean(X, axis=1)[:, None] if centred else X)

    def _euclidean_to(self, items: np.ndarray, passes: Passes) -> Array:
        X, safe, metric = self.coordinates, self._in_safe_units, self.effective_metric
        nx, square = backend_of(X), self._squared_diameter(passes)
        chosen, parts = safe(X[items]), slices(len(X), _BLOCK // max(X.shape[1], len(items)))
        near = nx.concatenate([distances(safe(X[rows]), chosen, metric) for rows in parts])
        return near / square ** (POWERS[str(metric)] / 2) if square > 0 else near

    def _squared_diameter(self, passes: Passes) -> Array:
        """In safe units."""
        X, safe = self.coordinates, self._in_safe_units
        if passes.sampled not in self._farthest:
            host = to_host(self.name, X)
            safe_host = safe_units(host) if is_tensor(X) else safe
            ends = farthest_pair(lambda rows: safe_host(host[rows]), len(X), passes)
            self._farthest[passes.sampled] = ends
        first, second = self._farthest[passes.sampled]
        return backend_of(X).sum((safe(X[first]) - safe(X[second])) ** 2)

    def _streamed_to(self, items: np.ndarray, passes: Passes) -> np.ndarray:
        if self.metric in _WHOLE_SET_METRICS:
            raise ValueError(
                f"metric={self.metric!r} depends on all points at once, so it cannot go block by "
                f'block. Standardise {self.name} first, and use "euclidean".'
            )
        X = self.coordinates
        near = self._checked_distances(X, X[items])
        if passes.sampled not in self._farthest:
            self._farthest[passes.sampled] = largest_distance(X, self._checked_distances, passes)
        return near / (self._farthest[passes.sampled] or 1)

    def _checked_distances(self, X: Array, Y: Array) -> Array:
        C = distances(X, Y, self.effective_metric)
        if not self._is_euclidean:
            check_distances(self.name, self.metric, X, C, self.coordinates)
        return C


def check_distances(name: str, metric: Metric, X: Array, C: Array, everything: Array) -> None:
    """Refuse distances from the rows X that are not finite, naming their row among `everything`."""
    if is_torch(C) and all(0 <= end < np.inf for end in extremes(name, C)):
        return
    broken = ~np.isfinite(read_matrix(f"dist({name}, {name})", C))
    if broken.any():
        worst = to_host(name, X)[broken.sum(1).argmax()]
        row = (to_host(name, everything) == worst).all(1).argmax()
        raise ValueError(
            f"metric={metric!r} gives NaN or inf for row {row} of {name}"
            f"{'' if worst.any() else ', which is all zero'}. Remove such rows and any constant "
            "features, or use another metric."
        )
    read_distances(f"dist({name}, {name})", C)
