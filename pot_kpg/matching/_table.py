"""A matching as a table of names."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from ..base._names import as_index
from ._side import Side


def table(
    sides: tuple[Side, Side],
    i: np.ndarray,
    j: np.ndarray,
    confidence: np.ndarray,
    pairs: np.ndarray,
) -> Any:
    import pandas

    source, target = (
        as_index(side.names, len(side)).take(rows) for side, rows in zip(sides, (i, j), strict=True)
    )
    given = np.isin(i * len(sides[1]) + j, pairs[:, 0] * len(sides[1]) + pairs[:, 1])
    return pandas.DataFrame(
        {"source": source, "target": target, "confidence": confidence, "given": given}
    )


def assigned(
    indices: np.ndarray, probabilities: np.ndarray, allowed: np.ndarray, n: int
) -> np.ndarray:
    """The allowed candidates that repeat no target, and are expected to be right most often."""
    (i, _), m = allowed.nonzero(), len(indices)
    # Each row has a column of its own, for staying out.
    costs = np.append(2 - probabilities[allowed], np.full(m, 2.0))
    places = np.append(i, np.arange(m)), np.append(indices[allowed], n + np.arange(m))
    graph = scipy.sparse.csr_array((costs, tuple(p.astype(np.int32) for p in places)), (m, n + m))
    return allowed & (indices == min_weight_full_bipartite_matching(graph)[1][:, None])
