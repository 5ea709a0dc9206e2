"""The adapters to ``ot.gromov``, for ``GW(P) + <P, linear>`` on plans of unit mass.

POT stops when the objective or the plan no longer changes, which says nothing about stationarity,
and it is silent at its iteration limit. So the caller measures the gap of what comes back.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import ot

from ...base._backends import NUMPY
from ...base._threads import ignoring
from ...costs._dense import DenseCost, reduce_cost
from ...problem._options import Options
from .._marginals import Marginal

_NO_CHANGE = 1e-16  # of an objective of about 1: only rounding stops POT
_INNER_SWEEPS = 10_000


def fused_gromov_by_pot(
    C1: np.ndarray,
    C2: np.ndarray,
    linear: np.ndarray,
    sides: list[Marginal],
    start: np.ndarray,
    options: Options,
) -> tuple[np.ndarray, int]:
    """The balanced plan, and POT's number of steps.

    With reg, +inf in `linear` forbids a pair. Without, POT takes no mask.
    """
    linear = reduce_cost(linear)[0]
    # POT's simplex is right only for costs of about 1, and its alpha of 1/2 halves both terms.
    unit = max(np.abs(C1).max() ** 2, np.abs(C2).max() ** 2, DenseCost(linear).finite_range()[1])
    unit = unit or 1.0
    arguments = (
        linear / unit,
        C1 / np.sqrt(unit),
        C2 / np.sqrt(unit),
        sides[0].weights,
        sides[1].weights,
    )
    settings = {"alpha": 0.5, "G0": start, "max_iter": options.max_iter, "log": True}
    with ignoring(UserWarning), np.errstate(all="ignore"):
        if not options.reg:
            plan, log = ot.gromov.fused_gromov_wasserstein(
                *arguments, tol_rel=0, tol_abs=_NO_CHANGE, numItermaxEmd=2**62, **settings
            )
            return plan, len(log["loss"]) - 1
        tol = options.tol / 10 / np.sqrt(start.size)  # POT's norms are L2
        plan, log = ot.gromov.entropic_fused_gromov_wasserstein(
            *arguments,
            epsilon=options.reg / unit / 2,
            tol=tol,
            stopThr=tol,
            numItermax=_INNER_SWEEPS,
            **settings,
        )
    # It logs every tenth step. A run that broke down leaves NaN, and its error then says so.
    return np.nan_to_num(plan, posinf=0), 10 * len(log["err"]) - 9


def conditional_gradient_by_pot(
    gradient: Callable[[np.ndarray], np.ndarray],
    linear: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    options: Options,
) -> tuple[np.ndarray, int]:
    """POT's Frank-Wolfe loop around a linear solver of ours, which keeps masks and any marginals.

    `gradient` is that of the quadratic term.
    """

    def search(_: Any, P: Any, step: Any, __: Any, value: float, here: Any) -> tuple:
        length, value = line_search(step, value, here, gradient(P + step), linear)
        return length, 1, value

    plan, log = ot.optim.generic_conditional_gradient(
        *(start.sum(1), start.sum(0), linear),
        f=lambda P: np.vdot(P, gradient(P)) / 2,
        df=gradient,
        reg1=1.0,
        reg2=None,
        lp_solver=lambda a, b, cost: (solve(cost), {}),
        line_search=search,
        G0=start,
        numItermax=options.max_iter,
        stopThr=_NO_CHANGE,
        stopThr2=np.finfo(float).tiny,
        log=True,
    )
    return plan, len(log["loss"]) - 1


def line_search(
    step: np.ndarray, value: float, here: np.ndarray, there: np.ndarray, linear: np.ndarray
) -> tuple[float, float]:
    """The best length of a step and its value, from the quadratic term's gradient at both ends.

    This one of POT's line searches holds for any marginals and for directed graphs.
    """
    search = ot.gromov.solve_partial_gromov_linesearch
    length, _, value, _ = search(step, step, value, here, there, linear, 1, nx=NUMPY)
    return length, value
