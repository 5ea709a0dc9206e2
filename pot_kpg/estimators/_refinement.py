"""Refines a guide: turn the two bases to agree under the plan, add their distance, and repeat."""

from dataclasses import replace

import numpy as np

from ..base._limits import require_memory
from ..costs._factored import FactoredCost
from ..matching._smooth import turned_cost
from ..models._guided import factors_as_guide, solve_guided
from ..models._outcome import Outcome
from ..models._route import Task, route_of_task
from ..problem._options import Options
from ._settings import SMOOTH_REG

_ROUNDS = 8  # after which the plan hardly changes
_FIRST_REG = 2 * SMOOTH_REG  # softer, since the first guide knows only the keypoints
_ROUGH_TOL = 1e-7  # of the plans that only turn the bases
_RELATION_BYTES = 80  # of a row's relation to a keypoint, with its copies


def require_room_for_refinement(task: Task, options: Options) -> tuple[Options, Options]:
    """Refuse what is too large, before any work. Gives the routes of the rough and final plans."""
    sides, (m, n) = (task.source, task.target), (len(task.source), len(task.target))
    final = route_of_task(task, None, options, if_large="auto")
    rough = Options(reg=SMOOTH_REG, tol=_ROUGH_TOL)
    rough = route_of_task(_guide_alone(task), None, rough, if_large="landmarks")
    graphs = sum(side.bytes_for_neighbours() for side in sides)
    relations = _RELATION_BYTES * len(task.pairs.i) * (m + n)
    remedy = "Use fewer rows, features or keypoints."
    require_memory(f"Diffusion on {m:,} and {n:,} points", graphs + relations, remedy)
    return rough, final


def _guide_alone(task: Task) -> Task:
    return replace(task, model=replace(task.model, name="rl"))


class Refinement:
    """It settles its routes first, so that a problem that is too large is refused at once."""

    def __init__(self, task: Task, options: Options) -> None:
        self._task, self._rough_task = task, _guide_alone(task)
        self._rough, self._final = require_room_for_refinement(task, options)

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
            options = replace(self._rough, reg=SMOOTH_REG if step else _FIRST_REG)
            plan = solve_guided(
                self._rough_task, factors_as_guide(cost, options), options
            ).found.plan
            if self._task.model.strengths is not None:
                weights = plan.sum(1), plan.sum(0)  # only what both sides share has one centre
            cost = turned_cost(bases, weights, plan).affine(learned) + G.affine(1 - learned)
            del plan  # before the next takes its room
        return solve_guided(self._task, factors_as_guide(cost, self._final, doubts), self._final)
