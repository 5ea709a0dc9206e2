"""The largest entry of a matrix that is never built."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base._indices import slices, spread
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
    if len(rows) * len(columns) > _ONE_PRODUCT:  # float32 rules out nearly all rows
        with contextlib.closing(passes.scanner(matrix, "scaling")) as scanner:
            tops = _row_maxima(scanner, np.float32)
        rounding = matrix.float32_rounding()
        kept = np.flatnonzero(~(tops + rounding < (tops - rounding).max()))
        rows, matrix = rows[kept], matrix.take(kept, slice(None))
        row = _row_maxima(Scanner(matrix), np.float64).argmax()
    else:
        row = matrix.toarray().max(1).argmax()
    return int(rows[row]), int(columns[matrix.rows(row).argmax()])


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
    return Tally((block.max(1),))
