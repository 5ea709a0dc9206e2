"""The largest entry of a matrix that is never built."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base._devices import HOST, fetch, namespace
from ..base._indices import slices, spread
from ._bounds import pays_to_bound, upper_bound
from ._placement import Passes
from ._scanner import Pass, Scanner, Tally

PROBES = 128  # columns in which likely rows are looked for
_GROUPS = 32  # of rows, each of which names its largest
_ONE_PRODUCT = 2**18  # entries, up to which the matrix is simply built


def largest_entry(matrix: Any, passes: Passes) -> tuple[int, int]:
    """Where a factored cost is largest; with sampled passes, among some likely entries."""
    rows, columns = map(np.arange, matrix.shape)
    if passes.sampled:
        rows, columns = _likely_rows(matrix), _likely_rows(matrix.T)
        matrix, passes = matrix.take(rows, columns), Passes()
    if len(rows) * len(columns) > _ONE_PRODUCT:
        if pays_to_bound(matrix):  # that rules out most rows
            rows, matrix = _narrowed(rows, matrix, upper_bound(matrix), passes)
        rows, matrix = _narrowed(rows, matrix, matrix, passes)  # and float32 nearly all
        row = _row_maxima(Scanner(matrix, device=passes.device), np.float64).argmax()
    else:
        row = matrix.toarray().max(1).argmax()
    return int(rows[row]), int(columns[matrix.rows(row).argmax()])


def _narrowed(rows: np.ndarray, matrix: Any, bound: Any, passes: Passes) -> tuple[np.ndarray, Any]:
    """Without the rows in which an upper bound stays below an entry of the matrix."""
    if len(rows) * matrix.shape[1] <= _ONE_PRODUCT:
        return rows, matrix
    # On a device, the caller may have let float32 products round more coarsely.
    dtype = np.float32 if passes.device == HOST else np.float64
    with contextlib.closing(passes.scanner(bound, "scaling")) as scanner:
        tops = _row_maxima(scanner, dtype) + bound.float32_rounding()
    reached = matrix.rows(np.argsort(tops)[-16:]).max()
    kept = np.flatnonzero(~(tops < reached))
    return rows[kept], matrix.take(kept, slice(None))


def likely_rows(scores: Callable[[slice], np.ndarray], size: int) -> np.ndarray:
    """The rows that are the largest of their group in some column."""
    groups = slices(size, size // _GROUPS)
    return np.unique([rows.start + scores(rows).argmax(0) for rows in groups])


def _likely_rows(matrix: Any) -> np.ndarray:
    m, n = matrix.shape
    return likely_rows(matrix.take(slice(None), spread(n, PROBES)).rows, m)


def _row_maxima(scanner: Scanner, dtype: type) -> np.ndarray:
    m, n = scanner.cost.shape
    return scanner.run(Pass(_maxima, np.zeros(m), np.zeros(n), dtype=dtype)).joined[0]


def _maxima(block: np.ndarray, rows: slice) -> Tally:
    return Tally((fetch(namespace(block).amax(block, 1)),))
