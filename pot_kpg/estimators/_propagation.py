"""From a few labelled rows to all: score the classes, transport the rows to them, and repeat.

The constants were chosen together on flat optima; docs/adaptation-results.md has the tasks.
"""

import numpy as np
from scipy.special import softmax

from ..base._limits import require_memory
from ..base._pairs import NO_PAIRS
from ..costs._dense import DenseCost
from ..geometry._neighbours import NeighbourGraph
from ..geometry._points import Points
from ..geometry._scaling import standardise, unit_rows
from ..models._minimise import constraints_of, minimise
from ..problem._options import Model, Options
from ..problem._problem import Term, state_problem
from ..problem._weights import Weights

_ROUNDS = 10  # after which the classes hardly change
_CLASS_BYTES = 160  # of a row's score for a class, with its copies
_REG, _OPEN_REG = 1 / 3, 1 / 2  # on scores with a spread of 1
_BALANCE = 1.0  # the penalty on unequal sizes: more mends poor labels, and cuts larger classes
_UNEVEN_GAIN = 0.02  # in assortativity, that free sizes must bring: noise alone gives them less
_CLUSTERED = 0.7  # the assortativity from which classes are clusters, whose sizes the graph shows
_EMPTIED = 0.2  # the share of the classes that free sizes may leave with next to no rows
_LARGEST_CLASS = 1.25  # over the mean size, where only a part of the rows belongs to any
_WEIGHTS, _OPEN_WEIGHTS = (0.5, 2, 1.5), (1, 2, 1)  # of the labels, the neighbours, the class means
_CLEANER = 0.8  # plain diffusion wins if it cuts less than this share of what transport cuts
_TOL = 1e-7


def require_propagation(sides: list[Points], classes: int) -> None:
    rows = sum(map(len, sides))
    needed = sum(side.bytes_for_neighbours() for side in sides) + _CLASS_BYTES * rows * classes
    what = f"Diffusing {classes:,} classes on {rows:,} rows"
    require_memory(what, needed, "Use fewer rows, features or classes.")


def class_logits(
    target: NeighbourGraph,
    Yt: np.ndarray,
    source: tuple[NeighbourGraph, np.ndarray] | None = None,
    known: float | None = None,
) -> np.ndarray:
    """Logits of each row for the classes of Yt's columns; -inf for a class without a label.

    With `known`, only that share of the unlabelled rows belongs to any class, and the size of a
    row's logits says how well it does.
    """
    present = Yt.sum(0) > 0
    Y = target.pool(Yt[:, present])
    Y /= np.maximum(Y.sum(1, keepdims=True), 1e-300)
    logits = np.full((len(Y), len(present)), -np.inf)
    logits[:, present] = 0
    if not Y.any(1).all():
        geometry = None
        if source is not None:
            geometry = _class_geometry(source[0].nodes[source[0].node_of], source[1][:, present])
        seeds = Y / Y.sum(0)
        relation = (
            target.relate(seeds)
            if known is not None
            else standardise(target.diffuse(seeds), evenness=0)
        )
        refined = _by_transport(target, Y, relation, geometry, known)
        # Transport favours classes of like size. Where they are far from that, it cuts clusters.
        if known is None:
            uneven = _by_transport(target, Y, relation, geometry, known, free_sizes=True)
            refined = uneven if _sizes_differ(target, Y, refined, uneven) else refined
        plain = _by_diffusion(target, Y, known)
        leaks = [target.leak(_groups(found, Y, known)) for found in (refined, plain)]
        logits[:, present] = plain if leaks[1] < _CLEANER * leaks[0] - 1e-9 else refined
    return logits[target.node_of]


def _sizes_differ(graph: NeighbourGraph, Y: np.ndarray, even: np.ndarray, free: np.ndarray) -> bool:
    """Whether the logits with free sizes follow the graph's clusters clearly better.

    Where classes are no clusters, some swallow the others, which also keeps more links.
    """
    groups = _groups(free, Y, None)
    kept, before = graph.assortativity(groups), graph.assortativity(_groups(even, Y, None))
    emptied = np.bincount(groups[~Y.any(1)], minlength=Y.shape[1]) <= 1
    return kept > max(before + _UNEVEN_GAIN, _CLUSTERED) and bool(emptied.mean() <= _EMPTIED)


def classify(
    target: NeighbourGraph, Yt: np.ndarray, source: tuple[NeighbourGraph, np.ndarray] | None = None
) -> np.ndarray:
    return probabilities(target, class_logits(target, Yt, source), Yt)


def relative_density(graph: NeighbourGraph, Y: np.ndarray) -> np.ndarray:
    """The diffused labels of each class, over the level that is typical where they reach."""
    density = np.maximum(graph.diffuse(Y), 1e-100)
    free = density[~Y.any(1)]
    return density * (free.sum(0) / (free**2).sum(0))


def settled_groups(graph: NeighbourGraph, Y: np.ndarray) -> np.ndarray:
    """Each node's class by plain diffusion."""
    return _groups(_by_diffusion(graph, Y, None), Y, None)


def _by_transport(
    graph: NeighbourGraph,
    Y: np.ndarray,
    relation: np.ndarray,
    geometry: np.ndarray | None,
    known: float | None,
    free_sizes: bool = False,
) -> np.ndarray:
    """With `free_sizes`, a round expects the class sizes of the last one, and not equal ones."""
    weights, diffused = _WEIGHTS if known is None else _OPEN_WEIGHTS, 0 * Y
    plan, logits = _assign(relation, Y, known, np.ones(Y.shape[1]) if free_sizes else None)
    for _ in range(_ROUNDS):
        diffused = graph.diffuse(plan - plan.mean(0), start=diffused)
        neighbours = standardise(diffused, evenness=0.5)
        likeness = _discriminant(graph.nodes, plan, centre_rows=known is None)
        scores = np.tensordot(weights, [relation, neighbours, likeness], axes=1)
        if geometry is not None:
            trust = _agreement(geometry, _class_geometry(graph.nodes, plan))
            scores = (1 - trust) * scores + trust * scores @ geometry
        sizes = plan.sum(0) if free_sizes else None
        plan, logits = _assign(standardise(scores, evenness=0), Y, known, sizes)
    return logits


def _by_diffusion(graph: NeighbourGraph, Y: np.ndarray, known: float | None) -> np.ndarray:
    """Logits that assume nothing about the classes' sizes."""
    logits = np.log(relative_density(graph, Y))
    everything = graph.diffuse(np.ones((len(Y), 1)))
    for _ in range(3):
        members = np.equal.outer(_groups(logits, Y, known), np.arange(Y.shape[1]))
        logits = np.log(np.maximum(graph.diffuse(members * 1.0) / everything, 1e-100))
    return logits


def _groups(logits: np.ndarray, Y: np.ndarray, known: float | None) -> np.ndarray:
    """Each node's class, and -1 for the unknown ones."""
    labelled, groups, fit = Y.any(1), logits.argmax(1), logits.max(1)
    if known is not None:
        groups[fit < np.quantile(fit[~labelled], 1 - known)] = -1
    return np.where(labelled, Y.argmax(1), groups)


def probabilities(graph: NeighbourGraph, logits: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The softmax, with labelled rows and their copies held at their labels."""
    Y = graph.pool(Y)
    labelled, result = Y.any(1), graph.pool(softmax(logits, axis=1))
    result[labelled] = Y[labelled] / Y[labelled].sum(1, keepdims=True)
    return result[graph.node_of]


def _assign(
    scores: np.ndarray, Y: np.ndarray, known: float | None, sizes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Transport the unlabelled rows to the classes, and return the plan with its logits."""
    rows, count = np.where(Y.any(1), 0.0, 1.0), Y.shape[1]
    if sizes is not None:  # without a penalty on the classes, the plan is Bayes' rule
        logits = scores / _REG + np.log(sizes)
        return rows[:, None] * softmax(logits, axis=1) + Y, logits
    if known is None:
        reg, size, model = _REG, rows.sum() / count, Model(strengths=(np.inf, _BALANCE))
    else:
        mass = max(known * rows.sum(), 1e-3)
        reg, size, model = _OPEN_REG, _LARGEST_CLASS * mass / count, Model(mass=mass)
    cost = Term.of("G", DenseCost(-scores))
    problem = state_problem(Weights(rows, np.full(count, size)), NO_PAIRS, [cost])
    found = minimise(constraints_of(problem, model), Options(reg=reg, tol=_TOL)).found
    return found.plan.toarray() + Y, (scores + found.v) / reg


def _class_geometry(Z: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The cosines between the classes' centred means: all that a source can tell a target."""
    means = _means(Z, Y)
    directions = unit_rows(means - means.mean(0))
    return directions @ directions.T


def _means(Z: np.ndarray, plan: np.ndarray) -> np.ndarray:
    return plan.T @ Z / plan.sum(0)[:, None]


def _discriminant(Z: np.ndarray, plan: np.ndarray, centre_rows: bool) -> np.ndarray:
    """Linear discriminant scores, with the covariance shrunk halfway to a sphere."""
    Z = Z - Z.mean(0)
    means = _means(Z, plan)
    scatter = (Z.T * plan.sum(1)) @ Z - (means.T * plan.sum(0)) @ means
    sphere = (np.trace(scatter) / len(scatter) + 1e-9) * np.eye(len(scatter))
    directions = np.linalg.solve(scatter + sphere, means.T)
    scores = Z @ directions - (means * directions.T).sum(1) / 2
    scores -= scores.mean(1, keepdims=True) if centre_rows else scores.mean()
    return scores / (scores.std() or 1.0)


def _agreement(source: np.ndarray, target: np.ndarray) -> float:
    """How far two class geometries agree: their correlation, if it is positive."""
    pairs = np.triu_indices(len(source), 1)
    if len(source) < 3:
        return 0.0
    first, second = unit_rows(np.array([S[pairs] - S[pairs].mean() for S in (source, target)]))
    return max(float(first @ second), 0.0)
