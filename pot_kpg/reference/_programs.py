"""The models as cvxpy programs, with one variable for each pair inside the mask."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.sparse

from ..base._errors import InfeasibleError
from ..base._limits import require_program
from ..base._scalars import read_choice, read_number
from ..base._threads import GLOBAL_STATE, ignoring
from ..problem._options import Options
from ..problem._problem import Problem

_TOLERANCES = {
    "HIGHS": {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    "CLARABEL": {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "SCS": {"eps": 1e-9},
}
# Rounding can keep a solver from those. Its answer then counts if a run to these confirms it.
_CONFIRMING_TOLERANCES = {
    "CLARABEL": {"tol_gap_abs": 1e-7, "tol_gap_rel": 1e-7, "tol_feas": 1e-7},
    "SCS": {"eps": 1e-7},
}
_AGREEMENT = 1e-5  # of the two runs' objectives, relative
# Beyond these spreads of the coefficients, the solvers report optima that are none.
_LINEAR_SPREAD, _CONIC_SPREAD = 1e15, 1e6
_ITERATION_LIMITS = {"HIGHS": "simplex_iteration_limit", "CLARABEL": "max_iter", "SCS": "max_iters"}


@dataclass(frozen=True)
class Answer:
    plan: np.ndarray
    niter: int
    optimal: bool


class Program(ABC):
    """The entries x of a plan inside the mask, in units that give a point a weight of about 1."""

    largest_penalty = 0.0  # of the coefficients in `penalty`

    def __init__(self, problem: Problem) -> None:
        m, n = len(problem.a), len(problem.b)
        require_program((m, n))
        self.problem, self.unit = problem, problem.a.sum() / max(m, n)
        self.a, self.b = problem.a / self.unit, problem.b / self.unit
        self.i, self.j = np.nonzero(problem.allowed() & np.outer(self.a > 0, self.b > 0))
        self._empty = not len(self.i)
        if self._empty:  # cvxpy has no empty variables, so one entry is kept and held at 0
            self.i, self.j = np.array([self.a.argmax()]), np.array([self.b.argmax()])
        self.x = cp.Variable(len(self.i), nonneg=True)
        self.sent, self.received = _summing(self.i, m) @ self.x, _summing(self.j, n) @ self.x

    @abstractmethod
    def constraints(self) -> list[cp.Constraint]: ...

    @abstractmethod
    def entropy(self) -> cp.Expression: ...

    def penalty(self) -> cp.Expression:
        return cp.Constant(0)

    def solve(self, cost: np.ndarray, options: Options) -> Answer:
        costs = cost[self.i, self.j]
        objective = costs @ self.x + self.penalty()
        if options.reg:
            objective += options.reg * self.entropy()
        # cvxpy's tolerances are absolute, so they are set against the small differences of cost.
        steps = np.unique(costs) - costs.min(initial=np.inf)
        scale = max(steps[len(steps) // 20 + 1] if len(steps) > 1 else 0, options.reg) or 1.0
        answer = self._run(cp.Minimize(objective / scale), self.constraints(), options)
        spread = max(np.abs(costs).max(initial=0), self.largest_penalty) / scale
        trusted = spread <= (_LINEAR_SPREAD if objective.is_affine() else _CONIC_SPREAD)
        return replace(answer, optimal=answer.optimal and trusted)

    def evaluate(self, plan: np.ndarray, cost: np.ndarray, reg: float) -> float:
        """The objective of any plan."""
        self.x.value = plan[self.i, self.j] / self.unit
        rest = self.penalty().value + (reg * self.entropy().value if reg else 0)
        return float(np.sum(plan * cost) + self.unit * rest)

    def marginal_error(self, plan: np.ndarray) -> float:
        """The L1 violation of the constraints, over the mass."""
        self.x.value = plan[self.i, self.j] / self.unit
        violation = sum(np.sum(np.abs(bound.residual)) for bound in self.constraints())
        return float(violation / min(self.a.sum(), self.b.sum()))

    def _run(self, goal: cp.Minimize, constraints: list[cp.Constraint], options: Options) -> Answer:
        program = cp.Problem(goal, [*constraints, self.x == 0] if self._empty else constraints)
        names = ["auto", *(name.lower() for name in cp.installed_solvers())]
        solver = read_choice("method", options.method, names).upper()
        if solver == "AUTO":
            solver = "HIGHS" if goal.expr.is_affine() else "CLARABEL"
        _call_solver(program, solver, _TOLERANCES.get(solver, {}), options)
        if program.status == cp.INFEASIBLE:
            raise InfeasibleError(f"No feasible plan exists: cvxpy's status is {program.status}.")
        if self.x.value is None:
            raise RuntimeError(f"cvxpy failed on this problem with the status {program.status}.")
        plan = np.zeros((len(self.a), len(self.b)))
        plan[self.i, self.j] = self.unit * np.maximum(self.x.value, 0)
        niter = program.solver_stats.num_iters or 0
        return Answer(plan, niter, _is_optimal(program, solver, options))


def _call_solver(program: cp.Problem, solver: str, settings: dict, options: Options) -> None:
    if options.max_iter and solver in _ITERATION_LIMITS:
        settings = settings | {_ITERATION_LIMITS[solver]: options.max_iter}
    # The status tells what cvxpy would warn of. It also saves and restores the warning filters.
    with GLOBAL_STATE, ignoring(UserWarning):
        try:
            program.solve(solver, verbose=options.verbose, warm_start=False, **settings)
        except cp.SolverError as error:
            raise RuntimeError(f"cvxpy failed on this problem: {error}") from error


def _is_optimal(program: cp.Problem, solver: str, options: Options) -> bool:
    """Whether a solved program is at its optimum. "optimal_inaccurate" alone can be far off."""
    if program.status != cp.OPTIMAL_INACCURATE or solver not in _CONFIRMING_TOLERANCES:
        return program.status == cp.OPTIMAL
    value = program.solution.opt_val
    try:
        _call_solver(program, solver, _CONFIRMING_TOLERANCES[solver], options)
    except RuntimeError:
        return False
    return program.status == cp.OPTIMAL and math.isclose(
        value, program.solution.opt_val, rel_tol=_AGREEMENT, abs_tol=_AGREEMENT
    )


class BalancedProgram(Program):
    """The linear program A-3 and the entropic problem A-4."""

    def __init__(self, problem: Problem) -> None:
        problem.require_equal_masses()
        super().__init__(problem)
        self.b = _absorb_rounding(self.a, self.b, problem)

    def constraints(self) -> list[cp.Constraint]:
        return [self.sent == self.a, self.received == self.b]

    def entropy(self) -> cp.Expression:
        independent = self.problem.a[self.i] * self.problem.b[self.j]
        return -cp.sum(cp.entr(self.x)) + np.log(self.unit / independent) @ self.x


class PartialProgram(Program):
    """A-31."""

    def __init__(self, problem: Problem, m: float | None) -> None:
        super().__init__(problem)
        self.b = _absorb_rounding(self.a, self.b, problem, totals=False)
        low, high = (
            self._run(cp.Minimize(sign * cp.sum(self.x)), self._bounds(), Options()).plan.sum()
            for sign in (1, -1)
        )
        m = high if m is None else read_number("m", m, "a finite number or None", np.isfinite)
        if not low * (1 - problem.total_rounding) <= m <= high * (1 + problem.total_rounding):
            raise InfeasibleError(f"m={m:.10g} is outside the feasible range [{low:g}, {high:g}].")
        self.mass = np.clip(m, low, high) / self.unit

    def _bounds(self) -> list[cp.Constraint]:
        bounds, pairs = [self.sent <= self.a, self.received <= self.b], self.problem.keypoints
        if len(pairs.i):
            bounds += [self.sent[pairs.i] >= self.a[pairs.i]]
            bounds += [self.received[pairs.j] >= self.b[pairs.j]]
        return bounds

    def constraints(self) -> list[cp.Constraint]:
        return [*self._bounds(), cp.sum(self.x) == self.mass]

    def entropy(self) -> cp.Expression:
        return -cp.sum(cp.entr(self.x)) + np.log(self.unit) * cp.sum(self.x)


class UnbalancedProgram(Program):
    """KL penalties on what the marginals hold beyond the keypoint pairs' mass."""

    def __init__(self, problem: Problem, strengths: tuple[float, float]) -> None:
        super().__init__(problem)
        pairs, self._strengths = problem.keypoints, strengths
        self.largest_penalty = max((r for r in strengths if r < np.inf), default=0.0)
        paired = np.zeros((len(self.a), len(self.b)))
        paired[pairs.i, pairs.j] = np.minimum(self.a[pairs.i], self.b[pairs.j])
        self._paired = paired[self.i, self.j]
        self._free = self._paired == 0
        self._left = self.a - paired.sum(1), self.b - paired.sum(0)

    def _sides(self) -> list[tuple[float, cp.Expression, np.ndarray]]:
        free = cp.multiply(self._free, self.x)
        return [
            (strength, _summing(points, len(left)) @ free, left)
            for strength, points, left in zip(
                self._strengths, (self.i, self.j), self._left, strict=True
            )
        ]

    def constraints(self) -> list[cp.Constraint]:
        pins = cp.multiply(~self._free, self.x) == self._paired
        return [pins, *(moved == left for r, moved, left in self._sides() if r == np.inf)]

    def penalty(self) -> cp.Expression:
        total = cp.Constant(0)
        for (r, moved, left), points in zip(self._sides(), (self.i, self.j), strict=True):
            if r < np.inf:
                total += r * _kl_divergence(moved, left, np.unique(points[self._free]), left.sum())
        return total

    def entropy(self) -> cp.Expression:
        a, b = self._left
        independent = self.unit * a[self.i] * b[self.j]
        total = self.unit * a.sum() * b.sum()
        return _kl_divergence(self.x, independent, np.flatnonzero(self._free), total)


def _kl_divergence(
    x: cp.Expression, weights: np.ndarray, support: np.ndarray, total: float
) -> cp.Expression:
    """``sum(x log(x / weights) - x) + total``, for an x that is 0 outside `support`."""
    if not len(support):
        return cp.Constant(total)
    return total - cp.sum(cp.entr(x[support])) - (np.log(weights[support]) + 1) @ x[support]


def _summing(points: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """The matrix that adds up the entries of each point."""
    entries = np.arange(len(points))
    return scipy.sparse.csr_array((np.ones(len(points)), (points, entries)), (size, len(points)))


def _absorb_rounding(
    a: np.ndarray, b: np.ndarray, problem: Problem, totals: bool = True
) -> np.ndarray:
    """b with what counts as equal made equal, since cvxpy would call the rest infeasible."""
    pairs, b = problem.keypoints, b.copy()
    tied = pairs.takes_row & pairs.takes_column
    b[pairs.j[tied]] = a[pairs.i[tied]]
    rest = np.ones(len(b), dtype=bool)
    rest[pairs.j[tied]] = False
    if totals and b[rest].any():
        b[rest] *= 1 + (a.sum() - b.sum()) / b[rest].sum()
    return b
