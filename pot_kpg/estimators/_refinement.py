"""Refines a guide: turn the two bases to agree under the plan, add their distance, and repeat."""

from dataclasses import replace

import numpy as np

from ..base._limits import require_memory
from ..costs._factored import FactoredCost
from ..matching._smooth import turned_cost
from ..models._guided import Task, factors_as_guide, solve_guided
from ..models._outcome import Outcome
from ..models._route import lazy_if_large
from ..problem._options import Options
from ._settings import SMOOTH_REG

_ROUNDS = 8  # after which the plan hardly changes
_ROUGH_TOL = 1e-7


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
        cost, weights = G, (self._task.weights.a, self._task.weights.b)
        for step in range(_ROUNDS):
            options = replace(self._rough, reg=SMOOTH_REG * (1 if step else 2))
            plan = solve_guided(
                self._rough_task, factors_as_guide(cost, options), options
            ).found.plan
            cost = turned_cost(bases, weights, plan, G, share=1 - learned)
            del plan  # before the next takes its room
        return solve_guided(self._task, factors_as_guide(cost, self._final, doubts), self._final)
