"""What `solve_sample` returns, and how a plan carries values across."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
from ot.utils import OTResult

from ..blocks._plan import LazyPlan
from ..problem._arrays import Array, Output, backend_of, is_tensor, to_host
from ..problem._checks import read_finite, refuse_entries, refuse_gradient
from ..problem._memory import require_dense
from ._outcome import Outcome


class Result(OTResult):
    """An ``ot.utils.OTResult`` that says whether it converged, moves values, and pickles."""

    @classmethod
    def of(cls, outcome: Outcome, converged: bool, **values: Array) -> Self:
        log, plan = outcome.log(), outcome.found.plan
        log["converged"] = bool(converged)
        if isinstance(plan, LazyPlan):
            values["lazy_plan"] = plan
        return cls(
            plan=None if isinstance(plan, LazyPlan) else outcome.plan(),
            potentials=(log["u"], log["v"]),
            status="Converged" if converged else "Not converged",
            log=log,
            backend=outcome.transport.problem.output.nx,
            **values,
        )

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return self.log["converged"]

    @property
    def plan(self) -> Array:
        """The plan as an array. A lazy result builds it only from a sparse plan."""
        if self._lazy_plan is None or not self._lazy_plan.has_sparse_core:
            return self._plan
        require_dense("The plan as an array", self._lazy_plan.shape, 1, "Use sparse_plan.")
        return self._output.send(self.sparse_plan.toarray())

    @cached_property
    def sparse_plan(self) -> Array:
        """The plan as a sparse matrix. A lazy result has one only without `reg`."""
        if self._lazy_plan is None:
            return super().sparse_plan
        return self._lazy_plan.sparse() if self._lazy_plan.has_sparse_core else None

    @property
    def marginals(self) -> tuple[Array, Array]:
        """The sums of the plan's rows, and of its columns."""
        return self.marginal_a, self.marginal_b

    @property
    def marginal_a(self) -> Array:
        """The sums of the plan's rows."""
        return self._output.send(_held(self).sum(1))

    @property
    def marginal_b(self) -> Array:
        """The sums of the plan's columns."""
        return self._output.send(_held(self).sum(0))

    def push(self, v: Array) -> Array:
        """``P.T @ v``: from values of shape (m,) or (m, k) on the source to the target."""
        return self._move(_held(self).T, v)

    def pull(self, v: Array) -> Array:
        """``P @ v``: from values of shape (n,) or (n, k) on the target to the source."""
        return self._move(_held(self), v)

    def _move(self, plan: Array, v: Array) -> Array:
        return Output.of([self.potential_a], [v]).send(_product(plan, "v", v))

    @property
    def _output(self) -> Output:
        return Output.of([self.potential_a])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_backend": None}  # POT's torch backend does not pickle

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _backend=backend_of(state["_potentials"][0]))


def _held(result: OTResult) -> Array:
    """A result's plan in the form that it is held in."""
    return result.lazy_plan if isinstance(result.lazy_plan, LazyPlan) else result.plan


def barycentric_map(P: Array, X: Array, *, inverse: bool = False) -> Array:
    r"""Map each point to the mean of its partners, weighted by the plan (A-43).

    .. math::
        \hat x_i = \sum_j P_{ij} X_j \Big/ \sum_j P_{ij}

    Parameters
    ----------
    P : array-like, shape (m, n), or OTResult
        A plan: dense, sparse or lazy.
    X : array-like, shape (n, d) or (n,)
        The target points, or any values on them. With `inverse`, the source's m points.
    inverse : bool
        Map the target into the source, instead of the source into the target.

    Returns
    -------
    array, shape (m, d) or (m,)
        With `inverse`, n rows. A point that moves no mass, as in a partial plan, has no image: its
        row is NaN.

    Examples
    --------
    >>> barycentric_map([[0.25, 0.25], [0, 0]], [[0, 2], [2, 4]])
    array([[ 1.,  3.],
           [nan, nan]])
    """
    held = _held(P) if isinstance(P, OTResult) else P
    lazy_result = isinstance(held, LazyPlan) and held is not P
    output, P = Output.of([P.potential_a if lazy_result else held, X]), held
    if isinstance(P, LazyPlan):
        plan, name, entries = P, "P", np.zeros(0)
    elif scipy.sparse.issparse(P) and not is_tensor(X):
        plan = scipy.sparse.csr_array(P, dtype=np.float64)
        name, entries = "P.data", plan.data
    else:
        name, entries = "P", read_finite("P", P)
        plan = output.widened().send(P if is_tensor(P) else entries)
    refuse_entries(name, entries, ~((entries >= 0) & (entries < np.inf)), "non-negative masses")
    plan = plan.T if inverse else plan
    totals = _product(plan, "X", X)
    sent = Output.of([totals]).send(plan.sum(1)).reshape((-1,) + (1,) * (totals.ndim - 1))
    nx = backend_of(totals)
    return output.send(nx.where(sent > 0, totals / nx.where(sent > 0, sent, 1.0), np.nan))


def _product(plan: Array, name: str, values: Array) -> Array:
    host = to_host(name, values)
    if host.ndim not in (1, 2) or len(host) != plan.shape[1]:
        raise ValueError(
            f"{name} must have {plan.shape[1]} rows, one for each point that the plan takes it "
            f"from, got shape {host.shape}. Check the direction."
        )
    refuse_entries(name, host, ~np.isfinite(host), "finite numbers")
    output = Output.of([plan], [values])
    if isinstance(plan, LazyPlan):
        refuse_gradient(name, values)
        return output.send(plan @ host)
    if is_tensor(values):
        return output.send(plan) @ output.send(values)
    return plan @ output.send(host)
