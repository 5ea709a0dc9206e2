"""States and solves a model between two geometries, with a guide."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..base._backends import ON_HOST, Output
from ..base._indices import spread
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..geometry._across import dense_distances, factored_distances, require_common_space
from ..guide._guide import Guide, GuideSettings, dense_guide, factored_guide
from ..problem._options import Options
from ..problem._problem import Term, blend, state_problem
from ._minimise import constraints_of, minimise
from ._outcome import Outcome
from ._route import Task, has_factored_structures, route_of_task

_RESOLUTION = 1e-10  # of the largest cost: a hundred times what the lazy exact solver tells apart
_PROBES = 16  # rows, by which that is judged


def solve_with_relations(
    task: Task,
    settings: GuideSettings,
    options: Options,
    output: Output = ON_HOST,
    if_large: str | None = None,
) -> Outcome:
    """With the guide that compares relations to the keypoints."""
    needed = len(task.pairs.i) or task.model.name == "rl"
    options = route_of_task(task, settings if needed else None, options, if_large)
    if not needed:
        guide = factors_as_guide(FactoredCost.zeros((len(task.source), len(task.target))), options)
    elif options.lazy:
        guide = factored_guide(task.source, task.target, task.pairs, settings, options)
    else:
        guide = dense_guide(task.source, task.target, task.pairs, settings)
    guide = replace(guide, G=guide.G.over_maximum(options.passes))
    return solve_guided(task, guide, options, output)


def factors_as_guide(G: FactoredCost, options: Options, doubts: tuple[str, ...] = ()) -> Guide:
    """A cost as the route holds it, over its maximum."""
    held = G if options.lazy else DenseCost(G.toarray())
    return Guide(held.over_maximum(options.passes), doubts)


def solve_guided(task: Task, guide: Guide, options: Options, output: Output = ON_HOST) -> Outcome:
    """For a guide whose maximum is 1, and options that `route_of_task` has settled."""
    model, costs, structures = task.model, [Term.of("G", guide.G)], []
    if model.name == "kp":
        measure = factored_distances if options.lazy else dense_distances
        M = measure(*require_common_space(task.source, task.target)).over_maximum(options.passes)
        costs = blend(Term.of("M", M), costs[0], model.alpha)
    elif model.name == "gw":
        costs = [Term.of("G", guide.G, 1 - model.alpha)]
        sides: Any = task.source, task.target
        factored = has_factored_structures(sides, options)
        for name, side in zip(("C1", "C2"), sides, strict=True):
            C = (
                side.factored_structure(options.passes)
                if factored
                else DenseCost(side.structure, name)
            )
            structures.append(Term.of(name, C, model.alpha))
    masks = {"mask": task.mask}
    problem = state_problem(
        task.weights, task.pairs, costs, structures, masks, output, guide.doubts
    )
    outcome = minimise(constraints_of(problem, model), options)
    claims_optimum = not options.reg and options.method != "landmarks"
    if options.lazy and claims_optimum and not _is_resolved(outcome):
        failure = (
            f"The plan may not be optimal: its costs differ by less than {_RESOLUTION:g} of the "
            "largest, which a lazy cost cannot resolve. Remove the outliers, or use lazy=False."
        )
        return replace(outcome, failure=failure)
    return outcome


def _is_resolved(outcome: Outcome) -> bool:
    """False if the costs that an exact plan pays, and their lead over others, are near rounding."""
    cost: Any = outcome.gradient
    used = outcome.found.plan.sparse().tocoo()
    if not used.nnz or np.median(cost.entries(used.row, used.col)) > 100 * _RESOLUTION:
        return True
    crowded = []
    for row in map(cost.rows, spread(cost.shape[0], _PROBES)):
        cheapest = cost.right[row < row.min() + _RESOLUTION]
        crowded.append(np.ptp(cheapest, axis=0).any())  # copies of a point tie without harm
    return np.mean(crowded) < 0.5 or not cost.left.any()
