"""A plan that is never held as a whole."""

import typing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from ot.utils import LazyTensor
from scipy.special import xlogy

from ..base._arrays import refuse_gradient, to_host
from ..base._backends import is_tensor, is_traced
from ..base._devices import HOST, Device, fetch
from ..base._indices import slices
from ..base._limits import require_memory, require_sparse
from ..base._stored import Stored
from ..costs._cost import Cost
from ..costs._factored import FactoredCost
from ..costs._sampling import exponentiate
from ..costs._scanner import Pass, Scanner, Tally
from ._matrix import MatrixPlan, sum_x_log_x
from ._plan import Plan

_ENTRIES = 2**22  # of a plan, at a time


@dataclass(frozen=True)
class Gibbs(Stored):
    """``exp((u[:, None] + v - cost) / reg)``."""

    cost: FactoredCost
    u: np.ndarray
    v: np.ndarray
    reg: float
    device: Device = HOST  # where its products run; a pickle forgets it

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "device"}

    @property
    def T(self) -> "Gibbs":
        return Gibbs(self.cost.T, self.v, self.u, self.reg, self.device)

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        visit = partial(_multiply, values=self.device.put(values.reshape(len(values), -1)))
        scanner = Scanner(self.cost, device=self.device)
        product = scanner.run(Pass(visit, self.u, self.v, -1 / self.reg)).joined[0]
        return product.reshape(-1, *values.shape[1:])

    def part(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        cost = self.cost.take(rows, columns).toarray()
        return np.exp((self.u[rows, None] + self.v[columns] - cost) / self.reg)


@dataclass(frozen=True, repr=False, eq=False)
class LazyPlan(Stored, Plan, LazyTensor):
    """A plan that computes what is asked of it: entries, products, sums and ``argmax``.

    It is ``left @ core @ right.T + pinned``, where all but the core are sparse.
    """

    left: scipy.sparse.csr_array
    core: Any  # a Gibbs kernel, a sparse matrix or a small dense one
    right: scipy.sparse.csr_array
    pinned: scipy.sparse.csr_array
    sums: tuple[np.ndarray, np.ndarray]  # of the rows and the columns, without the pinned mass
    core_negentropy: float  # sum(P log P), likewise

    ndim = 2
    dtype = np.dtype(np.float64)
    __array_ufunc__ = None

    @classmethod
    def around(
        cls, core: Any, sums: tuple[np.ndarray, np.ndarray], negentropy: float
    ) -> "LazyPlan":
        m, n = map(len, sums)
        left, right = (scipy.sparse.eye_array(size, format="csr") for size in (m, n))
        return cls(left, core, right, scipy.sparse.csr_array((m, n)), sums, negentropy)

    @classmethod
    def of(cls, plan: Plan) -> "LazyPlan":
        """Any plan behind this interface, which is the one that users get."""
        if not isinstance(plan, MatrixPlan):
            return typing.cast(LazyPlan, plan)
        return cls.around(plan.matrix, (plan.sum(1), plan.sum(0)), plan.negentropy())

    @property
    def shape(self) -> tuple[int, int]:
        return self.pinned.shape

    @property
    def T(self) -> "LazyPlan":
        pinned = self.pinned.T.tocsr()
        return LazyPlan(
            self.right, self.core.T, self.left, pinned, self.sums[::-1], self.core_negentropy
        )

    def sum(self, axis: int | None = None, out: None = None) -> Any:  # np.sum passes `out`
        """The total mass, or a marginal. It takes no pass over the pairs.

        Parameters
        ----------
        axis : {0, 1}, optional
            1 gives the mass that each row sends, and 0 the mass that each column receives.
        out : None
            Unused. ``np.sum`` passes it.

        Returns
        -------
        float, or ndarray of shape (m,) or (n,)
        """
        if axis is None:
            return self.sum(0).sum()
        sent, received = self.sums
        return self.pinned.sum(axis) + (sent if axis in (1, -1) else received)

    def argmax(self, axis: int, out: None = None) -> np.ndarray:
        """Where each row or column is largest. It takes a pass over all pairs.

        Parameters
        ----------
        axis : {0, 1}
            1 gives a column for each row, and 0 a row for each column.
        out : None
            Unused. ``np.argmax`` passes it.

        Returns
        -------
        ndarray of int, shape (m,) or (n,)
        """
        if axis not in (-2, -1, 0, 1):
            raise IndexError(f"A plan has the axes 0 and 1, got {axis!r}.")
        plan = self if axis in (1, -1) else self.T
        m, n = plan.shape
        return np.concatenate([plan[rows].argmax(1) for rows in slices(m, _ENTRIES // n)])

    def __matmul__(self, values: Any) -> np.ndarray:
        values = np.asarray(_operand(values), np.float64)
        return self.left @ (self.core @ (self.right.T @ values)) + self.pinned @ values

    def __rmatmul__(self, values: Any) -> np.ndarray:
        return (self.T @ np.transpose(_operand(values))).T

    def __mul__(self, factor: float) -> "LazyPlan":
        factor, (sent, received) = _operand(factor), self.sums
        negentropy = factor * self.core_negentropy + xlogy(factor, factor) * sent.sum()
        sums = factor * sent, factor * received
        return LazyPlan(
            factor * self.left, self.core, self.right, factor * self.pinned, sums, negentropy
        )

    __rmul__ = __mul__

    def scaled(self, factor: float) -> "LazyPlan":
        return self * factor

    def embedded(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "LazyPlan":
        places = (
            scipy.sparse.eye_array(size, format="csc")[:, points].tocsr()
            for size, points in zip(shape, (rows, columns), strict=True)
        )
        return self.shared_out(*places)

    def negentropy(self) -> float:
        # A pinned pair has no other mass, since its row or its column is forbidden to all others.
        return float(self.core_negentropy) + sum_x_log_x(self.pinned.data)

    def total_cost(self, cost: Cost, u: np.ndarray, v: np.ndarray, reg: float) -> float:
        """Where mass moves, the cost is ``u + v - reg * log(P)``, so this takes no pass."""
        return float(u @ self.sum(1) + v @ self.sum(0) - reg * self.negentropy())

    def toarray(self) -> np.ndarray:
        """The whole plan as a dense array.

        Returns
        -------
        ndarray, shape (m, n)

        Raises
        ------
        TooLargeError
            If it would not fit in memory.
        """
        return self[:]

    def shared_out(self, rows: Any = None, columns: Any = None) -> "LazyPlan":
        """The negentropy stays right if no two rows or columns are merged."""
        plan = self
        for shares in (rows, columns):
            if shares is not None:
                sent, received = plan.sums
                added = xlogy(shares.data, shares.data) @ sent[shares.indices]
                plan = LazyPlan(
                    shares @ plan.left,
                    plan.core,
                    plan.right,
                    shares @ plan.pinned,
                    (shares @ sent, received),
                    plan.core_negentropy + added,
                )
            plan = plan.T
        return plan

    def pinned_to(self, i: np.ndarray, j: np.ndarray, masses: np.ndarray) -> "LazyPlan":
        return replace(self, pinned=scipy.sparse.csr_array((masses, (i, j)), self.shape))

    @property
    def has_sparse_core(self) -> bool:
        return scipy.sparse.issparse(self.core)

    def sparse(self) -> scipy.sparse.csr_array:
        """The whole plan, where the core is sparse.

        Returns
        -------
        scipy.sparse.csr_array, shape (m, n)

        Raises
        ------
        TooLargeError
            If its entries would not fit in memory.
        """
        rows, columns = ((side != 0).sum(0) * 1.0 for side in (self.left, self.right))
        entries = rows @ (self.core != 0) @ columns
        require_sparse(entries, "Use push, pull or some rows of lazy_plan.")
        return scipy.sparse.csr_array(self.left @ self.core @ self.right.T + self.pinned)

    def __getitem__(self, key: Any) -> np.ndarray:
        """As in NumPy, for integers, slices and arrays."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > 2 or any(part is None for part in keys):
            raise IndexError("A plan takes an index for its rows and one for its columns.")
        keys = (*(slice(None) if part is ... else part for part in keys), slice(None))[:2]
        i, j = (
            np.arange(size)[_operand(part)] for size, part in zip(self.shape, keys, strict=True)
        )
        if any(isinstance(part, slice) for part in keys):
            i = i.reshape(i.shape + (1,) * j.ndim)
        pairs = np.broadcast(i, j)
        require_memory("This part of the plan", 24 * pairs.size, "Take fewer rows at a time.")
        if i.size * j.size <= pairs.size:
            places = (np.arange(part.size).reshape(part.shape) for part in (i, j))
            return self._block(i.ravel(), j.ravel())[tuple(places)]
        i, j = (part.ravel() for part in np.broadcast_arrays(i, j))
        parts = slices(len(i), 256) or [slice(0)]
        return np.hstack([np.diag(self._block(i[s], j[s])).copy() for s in parts]).reshape(
            pairs.shape
        )

    def _block(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        left, right = self.left[i], self.right[j]
        rows, columns = np.unique(left.indices), np.unique(right.indices)
        if isinstance(self.core, Gibbs):
            core = self.core.part(rows, columns)
        else:
            core = self.core[rows][:, columns]
        return _dense(left[:, rows] @ core @ right[:, columns].T + self.pinned[i][:, j])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"LazyPlan(shape={self.shape})"


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def _operand(given: Any) -> Any:
    """What a lazy plan is multiplied or indexed by, as NumPy takes it."""
    if isinstance(given, list):
        return [_operand(item) for item in given]
    if not is_tensor(given):
        return _dense(given)
    name = "The operand of lazy_plan"
    if is_traced(given):
        refuse_gradient(name, given * 1)  # under torch.no_grad, a product asks for none
    return to_host(name, given)[()]


def _multiply(block: np.ndarray, rows: slice, values: np.ndarray) -> Tally:
    shifts, _ = exponentiate(block)
    return Tally((np.exp(shifts)[:, None] * fetch(block @ values),))
