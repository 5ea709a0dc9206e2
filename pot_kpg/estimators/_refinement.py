"""Refines a guide: turn the two bases to agree under the plan, add their distance, and repeat."""

from dataclasses import replace

import numpy as np

from ..base._limits import require_memory
from ..costs._factored import FactoredCost
from ..geometry._scaling import unit_rows
from ..models._guided import Task, factors_as_guide, solve_guided
from ..models._outcome import Outcome
from ..models._route import lazy_if_large
from ..problem._options import Options
from ._settings import SMOOTH_REG

_ROUNDS = 8  # after which the plan hardly changes
_ROUGH_TOL = 1e-7
_SHARPNESS = 0.3  # the power of an aligned axis's strength that weighs it


class Refinement:
    """It settles its routes first, so that a problem that is too large is refused at once."""

    def __init__(self, task: Task, options: Options) -> None:
        self._task, self._rough_task = task, replace(task, model=replace(task.model, name="rl"))
        sides, (m, n) = (task.source, task.target), (len(task.source), len(task.target))
        self._final = task.route(None, lazy_if_large(*sides, task.model, None, options))
        rough = Options(reg=SMOOTH_REG, tol=_ROUGH_TOL)
        rough = lazy_if_large(*sides, self._rough_task.model, None, rough, rough=True)
        self._rough = self._rough_task.route(None, rough)
        needed = sum(side.bytes_for_neighbours() for side in sides) + 80 * len(task.pairs.i) * (
            m + n
        )
        remedy = "Use fewer rows, features or keypoints."
        require_memory(f"Diffusion on {m:,} and {n:,} points", needed, remedy)

    def run(
        self,
        G: FactoredCost,
        bases: tuple[np.ndarray, np.ndarray],
        learned: float,
        doubts: tuple[str, ...],
    ) -> Outcome:
        """`learned` is the weight of the bases' distance beside G."""
        a, b = self._task.weights.a, self._task.weights.b
        Zs, Zt = (Z - w @ Z / w.sum() for Z, w in zip(bases, (a, b), strict=True))
        cost = G
        for step in range(_ROUNDS):
            options = replace(self._rough, reg=SMOOTH_REG * (1 if step else 2))
            plan = solve_guided(
                self._rough_task, factors_as_guide(cost, options), options
            ).found.plan
            U, strengths, Vt = np.linalg.svd(Zs.T @ (plan @ Zt) / a.sum(), full_matrices=False)
            del plan  # before the next takes its room
            weights = np.where(strengths > 1e-12, strengths, 0) ** _SHARPNESS
            turned = unit_rows(Zs @ U * weights), unit_rows(Zt @ Vt.T * weights)
            cost = FactoredCost.one_minus_product(*turned).affine(learned) + G.affine(1 - learned)
        return solve_guided(self._task, factors_as_guide(cost, self._final, doubts), self._final)
