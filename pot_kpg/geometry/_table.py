"""A table of points that is read in blocks, and never copied whole."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._indices import slices
from ._components import Components
from ._embedding import distinct_rows_of
from ._geometry import Geometry
from ._points import Points

_BLOCK = 2**21  # entries, at a time


class Table(Geometry):
    """The rows of some `Points`, in their own dtype, and then those of their anchors."""

    def __init__(self, points: Points) -> None:
        super().__init__(points.name, points.names)
        self._points, self.gpu = points, points.gpu

    def __len__(self) -> int:
        return len(self._points)

    @property
    def node_of(self) -> np.ndarray:
        return self._distinct[1]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.node_of) * 1.0

    @property
    def first_rows(self) -> np.ndarray:
        return self._distinct[0]

    def sample(self, nodes: np.ndarray) -> Points:
        """Those of anchors must come last."""
        items, points = self.first_rows[nodes], self._points
        sample = Points(self.name, points.take(items), columns=points.columns)
        sample.gpu, sample.anchors = self.gpu, int(np.sum(items >= len(self) - points.anchors))
        return sample

    def projected(self, basis: Components, W: np.ndarray, nodes: Any = slice(None)) -> np.ndarray:
        """The nodes' components in a sample's basis, times W, in float32."""
        items, axes = self.first_rows[nodes], basis.axes @ W
        size, found = np.abs(axes).max() or 1, np.empty((len(items), W.shape[1]), np.float32)
        for part, rows in self._blocks(items):
            if scipy.sparse.issparse(rows):
                found[part] = rows @ axes - basis.centre @ axes
            else:
                rows -= basis.centre
                rows *= size
                found[part] = rows.astype(np.float32) @ (axes / size).astype(np.float32)
        return found

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return distinct_rows_of(rows for _, rows in self._blocks(np.arange(len(self))))

    def _blocks(self, items: np.ndarray) -> Iterator[tuple[slice, Array]]:
        for part in slices(len(items), max(_BLOCK // self._points.rows.shape[1], 1024)):
            yield part, self._points.take(items[part])
