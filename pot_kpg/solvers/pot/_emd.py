"""The calls to ``ot.emd``, for unit mass and finite costs in about [0, 1]."""

from typing import Any

import numpy as np
import ot
import scipy.sparse

from ...base._threads import ignoring
from ...costs._sparse import SparseCost
from ...problem._options import Potentials

_OPTIMAL, _OUT_OF_ITERATIONS = 1, 3  # ot.emd's result codes
_NO_LIMIT = 2**62


def network_simplex(
    a: np.ndarray, b: np.ndarray, cost: np.ndarray, max_pivots: int | None, start: Potentials | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The plan, u and v."""
    plan, log = _emd(a, b, cost, max_pivots, start)
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"ot.emd failed on a feasible problem: {log['warning']}")
    return plan, log["u"], log["v"]


def sparse_simplex(
    a: np.ndarray, b: np.ndarray, cost: SparseCost, max_pivots: int | None
) -> tuple[scipy.sparse.coo_array, np.ndarray, np.ndarray] | None:
    """The same on the listed pairs alone, or None if ``ot.emd`` fails."""
    plan, log = _emd(a, b, cost.matrix.tocoo(), max_pivots, None)
    return (plan, log["u"], log["v"]) if log["result_code"] == _OPTIMAL else None


def _emd(
    a: np.ndarray, b: np.ndarray, cost: Any, max_pivots: int | None, start: Potentials | None
) -> tuple[Any, dict[str, Any]]:
    limit = min(max_pivots or _NO_LIMIT, _NO_LIMIT)
    with ignoring(UserWarning):  # the result code tells the same
        plan, log = ot.emd(
            a,
            b,
            cost,
            limit,
            log=True,
            center_dual=False,
            check_marginals=False,
            potentials_init=start,
        )
    if log["result_code"] == _OUT_OF_ITERATIONS:
        raise RuntimeError(
            f"The exact solver did not converge in numItermax={max_pivots} pivots, and its plan "
            "lacks mass. Raise the limit, or leave it at None."
        )
    return plan, log
