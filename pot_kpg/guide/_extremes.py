"""The largest entry of a matrix that is never built."""

from collections.abc import Callable

import numpy as np

from ..blocks._placement import scanning
from ..blocks._scanner import Pass, Scanner, Tally
from ..problem._factors import Factors, slices, spread
from ..problem._options import Options
from ._distances import distance_factors

_PROBES, _GROUPS = 128, 32

Points = Callable[[slice | np.ndarray], np.ndarray]  # gives some rows, so that none copies all


def largest_entry(matrix: Factors, options: Options) -> tuple[int, int]:
    """Where the maximum is. The method "landmarks" settles for that of some likely entries."""
    rows, columns = map(np.arange, matrix.shape)
    if options.method == "landmarks":
        rows, columns = _likely_rows(matrix), _likely_rows(matrix.T)
        matrix, options = Factors(matrix.left[rows], matrix.right[columns]), Options()
    if len(rows) * len(columns) > 2**18:  # float32 rules out nearly all rows
        with scanning(matrix, options, "scaling") as scanner:
            tops = _row_maxima(scanner, np.float32)
        blur = _rounding(matrix)
        kept = np.flatnonzero(~(tops + blur < (tops - blur).max()))
        rows, matrix = rows[kept], Factors(matrix.left[kept], matrix.right)
        row = _row_maxima(Scanner(matrix), np.float64).argmax()
    else:
        row = matrix[:].max(1).argmax()
    return int(rows[row]), int(columns[matrix[row].argmax()])


def over_maximum(matrix: Factors, options: Options) -> Factors:
    """Divide factors that nothing else holds by their largest entry, in place."""
    row, column = largest_entry(matrix, options)
    top = matrix.left[row] @ matrix.right[column]
    np.multiply(matrix.left, 1 / top if top > 0 else 1, out=matrix.left)
    return matrix


def farthest_pair(points: Points, size: int, options: Options) -> tuple[int, int]:
    """The ends of the Euclidean diameter."""
    probes = points(spread(size, _PROBES))
    if options.method == "landmarks":
        kept = _likely(lambda rows: distance_factors(points(rows), probes)[:], size)
    else:  # points too close to the centre cannot be an end
        centre, parts = probes.mean(0), slices(size, 1024)
        radii = np.concatenate([np.linalg.norm(points(rows) - centre, axis=1) for rows in parts])
        outer = points(np.argsort(radii)[-_PROBES:])
        reached = max(
            distance_factors(outer, probes)[:].max(), distance_factors(outer, outer)[:].max()
        )
        kept = np.flatnonzero((radii + radii.max()) ** 2 >= reached * (1 - 1e-9))
    X = points(kept)
    first, second = largest_entry(distance_factors(X, X), options)
    return int(kept[first]), int(kept[second])


def largest_distance(X: np.ndarray, distances: Callable, options: Options) -> float:
    """The diameter in any metric."""
    if options.method == "landmarks":
        probes = X[spread(len(X), _PROBES)]
        X = X[_likely(lambda rows: distances(X[rows], probes), len(X))]
    return max(distances(X[rows], X).max() for rows in slices(len(X), 2**21 // len(X)))


def _likely_rows(matrix: Factors) -> np.ndarray:
    m, n = matrix.shape
    return _likely(Factors(matrix.left, matrix.right[spread(n, _PROBES)]).__getitem__, m)


def _likely(scores: Callable[[slice], np.ndarray], size: int) -> np.ndarray:
    """The rows that are the largest of their group in some column."""
    groups = slices(size, size // _GROUPS)
    return np.unique([rows.start + scores(rows).argmax(0) for rows in groups])


def _rounding(matrix: Factors) -> np.ndarray:
    """For each row, a bound on the error of its entries in float32."""
    reach = np.maximum(matrix.right.max(0), -matrix.right.min(0))
    sizes = [np.abs(matrix.left[rows]) @ reach for rows in slices(len(matrix.left), 1024)]
    return (len(reach) + 4) * np.finfo(np.float32).eps * np.concatenate(sizes)


def _row_maxima(scanner: Scanner, dtype: type) -> np.ndarray:
    m, n = scanner.cost.shape
    return scanner.run(Pass(_maxima, np.zeros(m), np.zeros(n), dtype=dtype)).joined[0]


def _maxima(block: np.ndarray, rows: slice) -> Tally:
    return Tally((block.max(1),))
