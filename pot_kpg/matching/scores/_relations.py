"""The rough odds between two tables of features, which find partners from very few pairs.

They are KPG-RL's guide with the whole plan as keypoints: i and j are alike if i's cosines to the
other source rows resemble j's to their partners. That is the gradient of Gromov-Wasserstein,
``Kx @ P @ Ky``. The kernels' diagonals are left out, so that no pair vouches for itself.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from ...base._devices import Device, device_of
from ...base._entries import entries
from ...base._indices import slices, spread
from ...costs._factored import FactoredCost
from ...geometry._scaling import on_sphere, unit_rows
from ...solvers._marginals import Fixed
from .._transport import Fit, RoundPlan

_SWEEPS = 4
_SAMPLE = 500  # rows that show the scores' spread
_COMPARED, _QUANTILES = 4000, 16  # rows, and ranks from either end, of a signature
_ANNEALING = 12  # rounds: a soft plan mends a poor start, and a sharper one then tells rows apart
_SHARPNESS = 0.55, 0.95  # first and last, over that at which the best of n random scores takes all


class Relations:
    def __init__(self, bases: list[np.ndarray]) -> None:
        spheres = (
            on_sphere(Z / (np.linalg.norm(Z, axis=1).mean() or 1), Z.shape[1]) for Z in bases
        )
        self._A, self._B = ((Z - Z.mean(0)).astype(np.float32) for Z in spheres)

    @property
    def directions(self) -> np.ndarray:
        """Of the target's rows."""
        return unit_rows(self._B)

    def first_fit(self, places: list[np.ndarray]) -> Fit:
        """From a column of weights on each side's nodes for each keypoint."""
        A, B = self._A, self._B
        a, b = places[0].T @ A, places[1].T @ B
        cross = ((a * _scales(a, a)).T @ (b * _scales(b, b))).astype(np.float32)
        x, y = A @ cross, B @ cross.T
        return _fit(FactoredCost(-x * _scales(x, A), B * _scales(y, B)), 0)

    @staticmethod
    def by_signature(ours: np.ndarray, theirs: np.ndarray) -> Fit:
        """From features that each side has computed of itself."""
        x, y = (unit_rows(Z).astype(np.float32) for Z in (ours, theirs))
        return _fit(FactoredCost(-x, y), 0)

    def anneal(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        cost, by_row, by_column = self.minus_cosines(plan)
        cost = _LeftOut(cost.left, cost.right, plan, by_row, by_column)
        return replace(_fit(cost, step + 1), weights=fit.weights, pinned=False)

    def minus_cosines(self, plan: Any) -> tuple[FactoredCost, np.ndarray, np.ndarray]:
        """The factors leave a pair's own term out twice, for its row and for its column.

        So its mass times the entries of the two vectors must be taken off again.
        """
        masses = plan @ np.ones(len(self._B)), plan.T @ np.ones(len(self._A))
        A, B = (
            Z - (mass @ Z / (mass.sum() + 1e-30)).astype(np.float32)
            for Z, mass in zip((self._A, self._B), masses, strict=True)
        )
        images, origins = ((P @ Z).astype(np.float32) for P, Z in ((plan, B), (plan.T, A)))
        cross, a, b = A.T @ images, (A * A).sum(1)[:, None], (B * B).sum(1)[:, None]
        x, y = A @ cross - a * images, B @ cross.T - b * origins
        f, g = _scales(x, A), _scales(y, B)
        cost = FactoredCost(np.c_[-x, A] * f, np.c_[B, b * origins] * g)
        return cost, (a * f)[:, 0], (b * g)[:, 0]


def signature(Z: np.ndarray) -> np.ndarray:
    """Quantiles of each row's cosines to its own side (Artetxe et al., 2018), partly whitened."""
    rows = unit_rows(Z).astype(np.float32)
    others = rows[np.argsort(Z[:, 0], kind="stable")[spread(len(Z), _COMPARED)]]
    ranks = np.geomspace(1 / _COMPARED, 0.5, _QUANTILES) * len(others)
    ranks = np.r_[ranks, -2 - ranks.clip(None, len(others) - 2)].astype(int)
    found = np.vstack([np.sort(rows[part] @ others.T)[:, ranks] for part in slices(len(Z), 1024)])
    U, strengths, Vt = np.linalg.svd((found - found.mean(0)) / (found.std(0) + 1e-6), False)
    return (U * np.sqrt(strengths)) @ Vt


def _scales(predicted: np.ndarray, own: np.ndarray) -> np.ndarray:
    """What makes the score the geometric mean of the cosines in the two directions."""
    lengths = np.linalg.norm(predicted, axis=1) * np.linalg.norm(own, axis=1)
    return 1 / np.sqrt(lengths + 1e-20)[:, None]


def _fit(cost: FactoredCost, step: int) -> Fit:
    """The merit is the score of a typical row's best column, in standard deviations."""
    rows = spread(cost.shape[0], _SAMPLE)
    sample = cost.rows(rows)
    unit = float(sample.std()) or 1.0
    sharpness = np.interp(step, (0, _ANNEALING), _SHARPNESS) * np.sqrt(
        2 * np.log(1 + max(cost.shape))
    )
    return Fit(
        cost,
        (Fixed, Fixed),
        reg=unit / sharpness,
        sweeps=_SWEEPS,
        potentials=np.zeros(cost.shape[1]),
        merit=float(-sample.min(1).mean() / unit),
    )


@dataclass(frozen=True)
class _LeftOut(FactoredCost):
    """The result of `minus_cosines`, as one cost."""

    plan: RoundPlan
    by_row: np.ndarray
    by_column: np.ndarray

    def for_passes_on(self, device: Device) -> "_LeftOut":
        left, right = device.put(self.left), device.put(self.right)
        return _LeftOut(left, right, self.plan, self.by_row, self.by_column)

    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        matrix, block = super().working_matrix(rows, columns, candidates), self.plan.block.matrix
        # Where rows are too many for a matrix, one pair's term is negligible.
        if candidates is None and not scipy.sparse.issparse(block) and block.shape == matrix.shape:
            put, (_, i, j) = device_of(matrix).put, entries(matrix)
            own = block * put(self.by_row[rows])[i]
            own *= put(self.by_column[columns])[j]
            matrix -= own
        return matrix
