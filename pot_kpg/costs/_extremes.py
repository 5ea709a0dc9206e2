"""The largest entry of a matrix that is never built, and a thin upper bound of all."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base._devices import HOST, fetch, namespace
from ..base._indices import slices, spread
from ._scanner import Pass, Passes, Scanner, Tally

PROBES = 128  # columns in which likely rows are looked for
_GROUPS = 32  # of rows, each of which names its largest
_ONE_PRODUCT = 2**18  # entries, up to which the matrix is simply built
_RANK = 40  # a higher one rules out more, in a slower pass
_LEARNED = 256  # rows of each factor, from which its main directions are found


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
    tops = row_bounds(bound, passes)
    reached = matrix.rows(np.argsort(tops)[-16:]).max()
    kept = np.flatnonzero(~(tops < reached))
    return rows[kept], matrix.take(kept, slice(None))


def row_bounds(matrix: Any, passes: Passes) -> np.ndarray:
    """Each row's maximum, or a little more."""
    # On a device, the caller may have let float32 products round more coarsely.
    dtype = np.float32 if passes.device == HOST else np.float64
    with contextlib.closing(passes.scanner(matrix, "scaling")) as scanner:
        return _row_maxima(scanner, dtype) + matrix.float32_rounding()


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


def pays_to_bound(matrix: Any) -> bool:
    return matrix.left.shape[1] > 3 * _RANK


def upper_bound(matrix: Any, sign: int = 1) -> Any:
    """Of ``sign * matrix``: the main directions, and for the rest the product of its lengths."""
    factors = matrix.left, matrix.right
    samples = [factor[spread(len(factor), _LEARNED)] for factor in factors]
    centres = [sample.mean(0) for sample in samples]
    # A column that is constant in one factor leaves the centred product. The others are balanced.
    widths = [np.ptp(factor, axis=0) for factor in factors]
    varies = (widths[0] > 0) & (widths[1] > 0)
    ratios = np.sqrt(np.where(varies, widths[1], 1) / np.where(varies, widths[0], 1))
    scales = varies * ratios, varies / ratios
    seen = np.vstack([(samples[side] - centres[side]) * scales[side] for side in (0, 1)])
    axes, thin = main_axes(seen), []
    for side, factor in enumerate(factors):
        parts = []
        for rows in slices(len(factor), _LEARNED):
            centred = factor[rows] - centres[side]
            own = (centred if side == 0 else factor[rows]) @ centres[1 - side]
            centred *= scales[side]
            main, rest = projected(centred, axes)
            ends = (own, np.ones_like(own)) if side == 0 else (np.ones_like(own), own)
            signed = np.column_stack([main, *ends]) * (sign if side == 0 else 1)
            parts.append(np.column_stack([rest, signed]))
        thin.append(np.vstack(parts))
    return type(matrix)(*thin)


def main_axes(centred: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span about the main directions of some rows."""
    return np.linalg.qr(centred.T @ (centred @ centred[spread(len(centred), _RANK)].T))[0]


def projected(rows: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates on the axes, and the length of the rest with a margin for its rounding."""
    main, squares = rows @ axes, np.einsum("ij,ij->i", rows, rows)
    return main, np.sqrt((1 + 1e-12) * squares - np.einsum("ij,ij->i", main, main))
