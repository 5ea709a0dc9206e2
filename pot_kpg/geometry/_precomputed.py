"""A domain that is given by its distances."""

from functools import cached_property

import numpy as np

from ..base._arrays import check_shape, extremes, has_missing_entries, read_matrix
from ..base._backends import Array, Output, backend_of, is_tensor, is_traced
from ..base._devices import is_torch
from ..base._names import aligned, row_names
from ..base._sparse import dense_tensor, is_sparse
from ..costs._dense import DenseCost
from ._geometry import Geometry, read_distances

_APART = 2.0  # an infinite distance, in units of the largest finite one


class DistanceMatrix(Geometry):
    """+inf stands between the connected components of a graph."""

    def __init__(self, name: str, C: Array, on_host: bool) -> None:
        super().__init__(name, row_names(C))
        if has_missing_entries(name, C, diagonal=False):
            raise ValueError(
                f'With metric="precomputed", {name} must hold every distance, but it is sparse and '
                f"lacks some, which would be read as 0. For a graph of neighbours, pass "
                f"scipy.sparse.csgraph.shortest_path({name}, directed=False); if they are 0, make "
                "it dense."
            )
        C = aligned(name, C, None, self.names)
        self._given, self.traced = C if is_tensor(C) and not on_host else None, is_traced(C)
        # A tensor that needs no mending stays on its device.
        self._host: Array = None
        if not (is_torch(self._given) and not is_sparse(C) and _are_plain(name, C)):
            self._host = C = read_matrix(name, C)
        self._size = len(C)
        if C.shape[0] != C.shape[1]:
            raise ValueError(
                f'With metric="precomputed", {name} must be the square matrix of distances inside '
                f"its domain, got shape {tuple(C.shape)}."
            )

    def __len__(self) -> int:
        return self._size

    @cached_property
    def structure(self) -> Array:
        C = None if self._host is None else read_distances(self.name, self._host)
        if self._given is not None:
            C = Output.of([self._given]).widened().send(dense_tensor(self._given))
        if self._host is None or self._host.max() < np.inf:
            return DenseCost(C).over_maximum().values
        nx, apart = backend_of(C), backend_of(C).isinf(C)
        return nx.where(apart, _APART, DenseCost(nx.where(apart, 0.0, C)).over_maximum().values)

    def unreached(self, items: np.ndarray) -> np.ndarray:
        if self._host is None:
            return super().unreached(items)
        return np.flatnonzero((self._host[:, items] == np.inf).all(1))


def _are_plain(name: str, C: Array) -> bool:
    check_shape(name, tuple(C.shape))
    return C.is_floating_point() and all(0 <= end < np.inf for end in extremes(name, C))
