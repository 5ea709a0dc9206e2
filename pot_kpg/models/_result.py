"""What `solve_sample` returns, and how a plan carries values across."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
from ot.utils import OTResult
from sklearn.exceptions import ConvergenceWarning

from ..base._arrays import as_float64, refuse_entries, refuse_gradient, to_host
from ..base._backends import Array, Output, backend_of, cast, float_bits, is_tensor, not_compiled
from ..base._errors import warn
from ..base._limits import require_dense, require_sparse
from ..base._names import Names, aligned
from ..base._sparse import dense_tensor
from ..base._stored import Stored
from ._outcome import Outcome, cast_failure, warn_of

# The arguments of `OTResult` that a pickle holds.
_FIELDS = "potentials", "value", "value_linear", "value_quad", "plan", "lazy_plan", "log", "status"


class Result(Stored, OTResult):
    """An ``ot.utils.OTResult`` that says whether it converged, moves values, and pickles."""

    _names: tuple[Names, Names]  # of the two sides' rows

    @classmethod
    def of(
        cls, outcome: Outcome, names: tuple[Names, Names], converged: bool, **values: Array
    ) -> Self:
        """`values` take the place of the outcome's own."""
        log, plan, send = outcome.log(converged), outcome.found.plan, outcome.output.send
        values = values or {
            "value": outcome.value(),
            "value_linear": send(outcome.linear),
            "value_quad": send(outcome.quadratic)
            if outcome.constraints.problem.structures
            else None,
        }
        result = cls(
            plan=None if outcome.options.lazy else send(plan.toarray()),
            lazy_plan=plan if outcome.options.lazy else None,
            potentials=(log["u"], log["v"]),
            status="Converged" if converged else "Not converged",
            log=log,
            backend=outcome.output.nx,
            **values,
        )
        result._names = names
        return result

    @property
    def converged(self) -> bool:
        """Whether the plan, as it is returned, meets the solver's tolerance."""
        return self.log["converged"]

    @property
    def plan(self) -> Array:
        """The plan as an array. A lazy result builds it only from a sparse plan."""
        if self.lazy_plan is None or not self.lazy_plan.has_sparse_core:
            return super().plan
        require_dense("The plan as an array", self.lazy_plan.shape, 2, "Use sparse_plan.")
        plan = self.sparse_plan.toarray()
        if lost := cast_failure(self._output, {"plan": plan}):
            warn(lost, ConvergenceWarning)
        return self._output.send(plan)

    @cached_property
    def sparse_plan(self) -> Array:
        """The plan as a SciPy matrix, on any backend. A lazy result with `reg` has none."""
        if self.lazy_plan is None:
            plan = to_host("plan", self.plan)
            entries = int(np.count_nonzero(plan))
            require_sparse(entries, "Use plan.")
            return scipy.sparse.csr_matrix(
                plan.astype(np.result_type(plan, np.float32), copy=False)
            )
        return self.lazy_plan.sparse() if self.lazy_plan.has_sparse_core else None

    @property
    def marginals(self) -> tuple[Array, Array]:
        """The sums of the plan's rows, and of its columns."""
        return self.marginal_a, self.marginal_b

    @property
    def marginal_a(self) -> Array:
        """The sums of the plan's rows."""
        return self._output.send(self._held().sum(1))

    @property
    def marginal_b(self) -> Array:
        """The sums of the plan's columns."""
        return self._output.send(self._held().sum(0))

    @not_compiled
    def push(self, v: Array) -> Array:
        """Move values from the source to the target.

        Parameters
        ----------
        v : array-like, shape (m,) or (m, k)
            Values on the source. A Series or frame is aligned with the index of Xs.

        Returns
        -------
        array, shape (n,) or (n, k)
            ``P.T @ v``.
        """
        return self._move(self._held().T, aligned("v", v, self._names[0]))

    @not_compiled
    def pull(self, v: Array) -> Array:
        """Move values from the target to the source.

        Parameters
        ----------
        v : array-like, shape (n,) or (n, k)
            Values on the target. A Series or frame is aligned with the index of Xt.

        Returns
        -------
        array, shape (m,) or (m, k)
            ``P @ v``.
        """
        return self._move(self._held(), aligned("v", v, self._names[1]))

    def _held(self) -> Any:
        """The plan in the form that it is held in. Sums in half precision would stall."""
        if self.lazy_plan is not None:
            return self.lazy_plan
        return cast(self.plan, np.float32) if float_bits(self.plan) == 16 else self.plan

    def _move(self, plan: Any, v: Array) -> Array:
        output, (plan, values) = Output.of([self.potential_a], [v]), operands(plan, "v", v)
        host = to_host("v", values)
        refuse_entries("v", host, ~np.isfinite(host), "finite numbers")
        moved = plan @ values
        if float_bits(output.like) == 16 and (
            lost := cast_failure(output, {"product": to_host("v", moved)})
        ):
            warn(lost)
        return output.send(moved)

    @property
    def _output(self) -> Output:
        return Output.of([self.potential_a])

    def __getstate__(self) -> dict[str, Any]:
        """POT's part is stored by its public names, so that its private ones may change."""
        pots, base = vars(OTResult()), super()
        own = {name: value for name, value in vars(self).items() if name not in pots}
        return own | {f"_{name}": getattr(base, name) for name in _FIELDS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {name: state[f"_{name}"] for name in _FIELDS}
        super().__setstate__(state)
        OTResult.__init__(self, **fields, backend=backend_of(fields["potentials"][0]))


def warn_of_result(outcome: Outcome) -> bool:
    """As `warn_of`, for what a `Result` casts. A lazy plan itself stays in float64."""
    plan = outcome.found.plan
    if outcome.options.lazy:
        return warn_of(
            outcome, value=outcome.objective, marginal=np.append(plan.sum(1), plan.sum(0))
        )
    return warn_of(outcome, plan=plan.toarray(), value=outcome.objective)


def operands(plan: Any, name: str, values: Array) -> tuple[Any, Array]:
    """A plan and values on its columns, in one backend and in the wider of their dtypes."""
    host = to_host(name, values)
    if host.ndim not in (1, 2) or len(host) != plan.shape[1]:
        raise ValueError(
            f"{name} must have {plan.shape[1]} rows, one for each point that the plan takes it "
            f"from, got shape {host.shape}. Check the direction."
        )
    columns = host.size // len(host)
    require_dense(f"Moving {name}", (plan.shape[0], columns), 4, f"Move fewer columns of {name}.")
    if not (is_tensor(plan) or isinstance(plan, np.ndarray)):  # sparse or lazy, and in float64
        refuse_gradient(name, values)
        return plan, as_float64(name, host)
    wider = Output.of([plan, values, np.zeros(0, np.float32)])
    if 64 in (float_bits(plan), float_bits(values)):  # which the first tensor's device may lack
        wider = wider.widened()
    if float_bits(plan) < float_bits(wider.like):
        require_dense(
            "The plan in a wider dtype", plan.shape, 1, f"Pass {name} in the plan's dtype."
        )
    return wider.send(plan), wider.send(dense_tensor(values) if is_tensor(values) else host)
