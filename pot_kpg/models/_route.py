"""Chooses the route of a problem: dense, lazy or on landmarks, where, and by which method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base._backends import is_traced
from ..base._devices import HOST, device_of
from ..base._limits import SOLVER_COPIES, has_room, require_memory, require_solver
from ..base._pairs import Pairs
from ..base._scalars import read_choice
from ..geometry._across import require_common_space
from ..geometry._geometry import Geometry
from ..guide._guide import GuideSettings
from ..problem._options import Model, Options
from ..problem._problem import Problem
from ..problem._weights import Weights
from ..solvers._landmarks import CELLS, is_small
from ..solvers.pot._sinkhorn import SINKHORN_METHODS

_DENSE_UP_TO = 2**25  # pairs; where the route is left to the package, more go block by block
_DENSE_BYTES = 80  # of a pair, that such a dense route needs with its last plan
_AUTOMATIC_TOL = 1e-4  # of a lazy route that the caller did not ask for
_LANDMARK_ACCURACY = 1e-4  # of G, far below the error that the cells make
_GUIDE_ACCURACIES = 1e-12, 1e-5  # of any other factored G: a finer one has more columns
_LAZY_POINT_BYTES = 5500  # of the samples, shortlists and vectors that a lazy solver holds
_LANDMARK_POINT_BYTES = 400
_FACTORS_FROM = 600  # points a side; fewer gain little from factors
_GRADIENT_COPIES, _MOMENT_COPIES = 4, 12  # that lazy Gromov-Wasserstein holds at a time
_GPU_BLOCK_BYTES = 32  # of an entry of a block, with the copies that draw a sample from it
# Copies of the cost that a method needs beyond the accelerated solver's. They are POT's own.
_MORE_COPIES = {"emd": 2, "pot": 14} | dict.fromkeys(SINKHORN_METHODS, 5)


@dataclass(frozen=True)
class Task:
    """Two domains, what is known about them, and the model to solve. All of it is checked."""

    source: Geometry
    target: Geometry
    pairs: Pairs
    weights: Weights
    model: Model
    mask: np.ndarray | None = None


def methods_for(reg: float, balanced: bool, quadratic: bool, lazy: bool) -> tuple[str, ...]:
    """The methods that can solve a problem. The first is what ``"auto"`` picks."""
    own = "accelerated" if reg else "emd"
    if lazy:
        return (own,) if quadratic else (own, "landmarks")
    # POT's entropic partial GW has no points that must move in full.
    by_pot = ("pot",) if quadratic and (balanced or not reg) else ()
    return own, *by_pot, *(SINKHORN_METHODS if balanced and reg else ())


def choose_method(options: Options, balanced: bool, quadratic: bool) -> Options:
    """Any method but ``"device"`` moves the work to the host."""
    methods = methods_for(options.reg, balanced, quadratic, options.lazy)
    if not options.device.has_float64:
        if options.method == "device":
            raise ValueError(
                f'method="device" needs float64, which {options.device.place} lacks. Use '
                'method="auto", which solves on the host and returns the result on that device.'
            )
    elif options.reg and options.device != HOST:
        methods = ("device", *methods) if options.device.is_gpu else (*methods, "device")
    elif options.method == "device":
        raise ValueError(
            'method="device" solves on the device of torch tensors, so it needs such tensors as '
            'input, and no client. Pass tensors, or use method="auto".'
            if options.reg
            else 'method="device" needs reg > 0, since exact transport runs on the host. Give '
            'reg, or use method="auto".'
        )
    kind = "lazy model" if options.lazy else "model"
    context = f" for this {kind} " + ("with reg > 0" if options.reg else "without reg")
    method = read_choice("method", options.method, ("auto", *methods), context)
    options = replace(options, method=methods[0] if method == "auto" else method)
    return options if options.method == "device" else options.on(HOST)


def route_of_problem(problem: Problem, balanced: bool, options: Options) -> Options:
    """For whole matrices. Of input on the host, its reader has counted the least needs."""
    options = choose_method(options, balanced, bool(problem.structures))
    more, traced = _MORE_COPIES.get(options.method, 0) + len(problem.costs) - 1, 0
    if device_of(problem.output.like).is_gpu:  # there the reader cannot know where they will arise
        traced = sum(is_traced(term.given) for term in (*problem.costs, *problem.structures))
        more += 1  # the plan in the caller's dtype, or the cost on the host
    shape = problem.costs[0].cost.shape
    require_solver(shape, bool(problem.structures), traced, more, options.device)
    return replace(options, settled=True)


def route_of_task(
    task: Task, guide: GuideSettings | None, options: Options, if_large: str | None = None
) -> Options:
    """For two geometries. It refuses at once what has no route or does not fit.

    `guide` is None where G is given as factors, or is not needed. A caller that leaves the route to
    the package names the method that a large problem gets, on the lazy route.
    """
    model, shape = task.model, (len(task.source), len(task.target))
    pairs, obstacle = shape[0] * shape[1], _obstacle(task, guide, options)
    # Each step of GW is a whole lazy solve, which must be asked for.
    free = not obstacle and model.name != "gw"
    if if_large and free and (pairs > _DENSE_UP_TO or not has_room(_DENSE_BYTES * pairs)):
        options = replace(options, lazy=True, tol=_AUTOMATIC_TOL, method=if_large)
    if options.lazy and obstacle:
        raise ValueError(
            f"{obstacle[0]} needs whole matrices, so it has no lazy form. Use {obstacle[1]}, or "
            "lazy=False."
        )
    options = replace(choose_method(options, model.balanced, model.name == "gw"), settled=True)
    _require_room(task, guide, options)
    if model.name == "kp":
        require_common_space(task.source, task.target)
    return _with_accuracy(options, shape) if options.lazy else options


def _with_accuracy(options: Options, shape: tuple[int, int]) -> Options:
    """How exact a lazy route's G and maxima must be. Cells of several points make larger errors."""
    if options.method == "landmarks" and not is_small(shape, options):
        passes = replace(options.passes, sampled=True)
        return replace(options, passes=passes, guide_accuracy=_LANDMARK_ACCURACY)
    # An error e in G changes an entry of the plan by e / reg.
    accuracy = np.clip(options.tol * options.reg, *_GUIDE_ACCURACIES)
    return replace(options, guide_accuracy=float(accuracy))


def has_factored_structures(sides: tuple[Any, Any], options: Options) -> bool:
    """Whether GW gets its structures as factors, which also make a dense gradient faster."""
    thin = all(
        side.squared and not side.traced and len(side) >= max(_FACTORS_FROM, 2 * side.rows.shape[1])
        for side in sides
    )
    return options.lazy or (thin and options.device == HOST)


def _obstacle(task: Task, guide: GuideSettings | None, options: Options) -> tuple[str, str] | None:
    """What stands in the way of a lazy route, and what to use instead."""
    model = task.model
    for side in (task.source, task.target):
        if model.name != "rl" and not side.squared:
            metric = getattr(side, "metric", "precomputed")
            return f'model="{model.name}" with metric={metric!r}', 'metric="sqeuclidean"'
    if task.mask is not None:
        return "mask=", "no mask"
    if guide is not None and guide.divergence.factored is None:
        return f"The divergence {guide.divergence_name!r}", '"js", "kl_st" or "kl_ts"'
    exact = not options.reg and options.method != "landmarks"
    if exact and model.strengths is not None and min(model.strengths) < np.inf:
        return "unbalanced= without reg", 'reg > 0 or method="landmarks"'
    return None


def _require_room(task: Task, guide: GuideSettings | None, options: Options) -> None:
    source, target, model = task.source, task.target, task.model.name
    (m, n), traced = (len(source), len(target)), source.traced or target.traced
    beside = 0.0 if guide is None else guide.memory(source, target, len(task.pairs.i), options.lazy)
    if model != "rl":  # copies of the points, as the factors of their distances
        beside += sum(side.bytes_for_factors() for side in (source, target))
    if not options.lazy:
        built = {"rl": 1, "kp": 3, "gw": 1 + m / n + n / m}[model]  # G, and M or the structures
        more = built + _MORE_COPIES.get(options.method, 0) + beside / (8 * m * n)
        require_solver((m, n), model == "gw", traced * (1 + (model == "kp")), more, options.device)
        return
    if options.method == "landmarks":
        cells = source.distinct_among(CELLS) * target.distinct_among(CELLS)
        beside += _LANDMARK_POINT_BYTES * (m + n) + 8 * SOLVER_COPIES * cells
    else:
        beside += _LAZY_POINT_BYTES * (m + n)
    if model == "gw":
        beside += _bytes_for_gradients(source, target)
    remedy = "Use fewer rows, features or keypoints."
    require_memory(f"A lazy solver on {m:,} x {n:,} points", beside, remedy)
    if options.device.is_gpu:  # beside the factors, which are counted once their rank is known
        blocks = _GPU_BLOCK_BYTES * min(m * n, max(2 * options.device.block, 64 * max(m, n)))
        require_memory("A lazy solver's blocks", blocks, remedy, options.device)


def _bytes_for_gradients(source: Any, target: Any) -> float:
    """The factors of a lazy GW gradient, and the moments of the points that they come from."""
    widths = [side.rows.shape[1] + 2 for side in (source, target)]
    factors = _GRADIENT_COPIES * min(widths) * (len(source) + len(target))
    return 8 * (factors + _MOMENT_COPIES * widths[0] * widths[1] + 3 * max(widths) ** 2)
