"""The cheapest pairs of each row and column of a factored cost, found in blocks."""

from typing import Any

import numpy as np
import scipy.sparse

from ..base._devices import HOST, fetch
from ..base._indices import slices

_BLOCK, _ROWS = 2**23, 512  # entries and rows at a time: a fast product, in bounded memory


def cheapest(cost: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of each row's `count` lowest entries, in order."""
    (m, n), count = cost.shape, min(count, cost.shape[1])
    if cost.device != HOST:
        blocks = cost.device.row_blocks((m, n))
        on_device = zip(*(cost.rows(s).topk(count, largest=False) for s in blocks), strict=True)
        values, columns = (fetch(cost.device.xp.vstack(parts)) for parts in on_device)
        return columns, values
    # They lie in the groups of columns with the lowest minima, and minima are cheaper than ranks.
    depth = max(int(np.sqrt(n / count) / 2), 1)
    groups, height = -(-n // depth), min(max(_BLOCK // n, 1), _ROWS, m)
    space, found = np.full((height, depth * groups), np.inf, cost.left.dtype), []
    for rows in slices(m, height):
        block = space[: rows.stop - rows.start]
        np.matmul(cost.left[rows], cost.right.T, out=block[:, :n])
        best = block.reshape(-1, depth, groups).min(1).argpartition(count - 1)[:, :count]
        columns = (best[:, :, None] + groups * np.arange(depth)).reshape(len(block), -1)
        values = np.take_along_axis(block, columns, axis=1)
        order = values.argsort(1)[:, :count]
        found.append([np.take_along_axis(part, order, axis=1) for part in (columns, values)])
    columns, values = map(np.vstack, zip(*found, strict=True))
    return columns, values


def candidate_list(cost: Any, count: int) -> scipy.sparse.csr_array:
    """The entries that are among the `count` lowest of their row or of their column."""
    m, n = cost.shape
    (columns, by_row), (rows, by_column) = cheapest(cost, count), cheapest(cost.T, count)
    keys = np.append(np.arange(m)[:, None] * n + columns, rows * n + np.arange(n)[:, None])
    keys, first = np.unique(keys, return_index=True)
    places = tuple(part.astype(np.int32) for part in np.divmod(keys, n))
    return scipy.sparse.csr_array((np.append(by_row, by_column)[first], places), (m, n))
