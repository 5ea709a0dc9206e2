"""One problem, solved by every method and judged by the reference."""

import time
from dataclasses import replace

import numpy as np

from ..base._backends import Array, not_compiled
from ..base._errors import warn
from ..models._minimise import constraints_of, minimise
from ..models._outcome import Outcome
from ..models._route import methods_for
from ..problem._matrices import read_linear, read_quadratic
from ..problem._options import Model, Options, read_mass, read_options, read_penalties
from ..problem._problem import Problem
from ._programs import BalancedProgram, PartialProgram, Program, UnbalancedProgram
from ._table import Comparison, Row

_MAX_FOUR_INDEX_TERMS = 10**9


@not_compiled
def cross_check(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float | None = None,
    reg: float | None = None,
    mask: Array = None,
    m: float | None = None,
    reg_m: float | tuple[float, float] | None = None,
    C1: Array = None,
    C2: Array = None,
) -> Comparison:
    """Solve one problem by every method that applies and by cvxpy, and compare the plans.

    Parameters
    ----------
    a, b, M, G, K, alpha, reg, mask
        As in :func:`pot_kpg.kpg_rl`.
    m : float, optional
        Makes the problem partial, as in :func:`pot_kpg.partial_kpg_rl`.
    reg_m : float or (float, float), optional
        Makes it unbalanced, as in :func:`pot_kpg.unbalanced_kpg_rl`.
    C1, C2 : array-like, optional
        With M None, they make it Gromov-Wasserstein. That is not convex, so one plan is judged
        alone: its objective by the four-index sum (up to 1e9 terms), and its gap by what the
        reference can still gain on the objective linearised there.

    Returns
    -------
    Comparison
        It prints as a table, also in Jupyter. Each of its ``rows`` has the fields ``method``,
        ``objective`` (with entropy), ``gap`` (the objective minus cvxpy's), ``marginal_error``,
        ``closed_mass`` (on forbidden pairs), ``seconds`` and ``converged``. A method that does not
        converge shows so in its row, without a warning. The plans are judged in float64.

    Examples
    --------
    >>> G = [[0, 1, 3], [2, 0, 1], [1, 2, 0]]
    >>> comparison = cross_check([], [], None, G, K=[(0, 1)])
    >>> [(row.method, round(row.objective, 6)) for row in comparison.rows]
    [('emd', 1.0), ('cvxpy', 1.0)]
    """
    if C1 is None and C2 is None:
        problem = read_linear(a, b, M, G, K, alpha, mask)
    elif M is None and reg_m is None:
        problem = read_quadratic(a, b, C1, C2, G, K, 0.5 if alpha is None else alpha, mask)
    else:
        raise ValueError("No solver takes C1 and C2 together with M or reg_m. Leave those None.")
    if m is not None and reg_m is not None:
        raise ValueError("No solver takes m together with reg_m. Give one of them.")
    options = read_options(problem, reg, "auto", None, Options.tol, None, False)
    strengths = None if reg_m is None else read_penalties("reg_m", reg_m)
    program: Program
    if strengths is not None:
        program = UnbalancedProgram(problem, strengths)
    else:
        program = BalancedProgram(problem) if m is None else PartialProgram(problem, m)
    runs, balanced = [], isinstance(program, BalancedProgram) and not problem.structures
    model = Model(mass=read_mass("m", m), strengths=strengths)
    for doubt in problem.doubts:
        warn(doubt)
    for method in methods_for(options.reg, balanced, quadratic=False, lazy=False):
        started = time.perf_counter()
        outcome = minimise(constraints_of(problem, model, "m"), replace(options, method=method))
        runs.append((outcome, time.perf_counter() - started))
    return (_judge_quadratic if problem.structures else _judge_linear)(program, runs, options.reg)


def _judge_linear(program: Program, runs: list[tuple[Outcome, float]], reg: float) -> Comparison:
    cost, started = program.problem.linear_cost().toarray(), time.perf_counter()
    answer = program.solve(cost, Options(reg=reg))
    plans = [
        (o.options.method, o.found.plan.toarray(), seconds, o.found.converged)
        for o, seconds in runs
    ]
    plans.append(("cvxpy", answer.plan, time.perf_counter() - started, answer.optimal))
    best, rows = program.evaluate(answer.plan, cost, reg), []
    for method, plan, seconds, converged in plans:
        value = program.evaluate(plan, cost, reg)
        rows.append(Row(method, value, value - best, *_errors(program, plan), seconds, converged))
    return Comparison(tuple(rows), "gap: the objective minus that of cvxpy")


def _judge_quadratic(program: Program, runs: list[tuple[Outcome, float]], reg: float) -> Comparison:
    rows, guide, worst = [], program.problem.linear_cost().toarray(), 0.0
    trusted = True
    for outcome, seconds in runs:
        plan = outcome.found.plan.toarray()
        gradient = _four_index_gradient(program.problem, plan)
        value = program.evaluate(plan, guide + gradient / 2, reg)
        worst = max(worst, abs(program.evaluate(plan, guide + gradient / 2, 0) - outcome.cost()))
        answer = program.solve(guide + gradient, Options(reg=reg))
        target, trusted = answer.plan, trusted and answer.optimal
        here, there = (program.evaluate(P, guide + gradient, reg) for P in (plan, target))
        method, converged = outcome.options.method, outcome.found.converged
        rows.append(Row(method, value, here - there, *_errors(program, plan), seconds, converged))
    return Comparison(
        tuple(rows),
        f"objective: by the four-index sum; the solvers' own differ from it by {worst:.1e}\n"
        "gap: what cvxpy gains on the linearised objective, 0 at a stationary point"
        + ("" if trusted else "; not to be trusted, as cvxpy did not converge"),
    )


def _four_index_gradient(problem: Problem, plan: np.ndarray) -> np.ndarray:
    """The gradient of ``alpha * GW`` from its definition. Half its product with P is the value."""
    C1, C2 = (term.cost.toarray() for term in problem.structures)
    if np.count_nonzero(plan) * plan.size > _MAX_FOUR_INDEX_TERMS:
        raise ValueError(
            f"The four-index sum is limited to {_MAX_FOUR_INDEX_TERMS:,} terms, and a plan of "
            f"shape {plan.shape} with {np.count_nonzero(plan):,} entries has more. Subsample it."
        )
    gradient = np.zeros_like(plan)
    for i, j in zip(*np.nonzero(plan), strict=True):
        there, back = np.subtract.outer(C1[:, i], C2[:, j]), np.subtract.outer(C1[i], C2[j])
        gradient += plan[i, j] * (there**2 + back**2)
    return problem.structures[0].weight * gradient


def _errors(program: Program, plan: np.ndarray) -> tuple[float, float]:
    return program.marginal_error(plan), float(plan[~program.problem.allowed()].sum())
