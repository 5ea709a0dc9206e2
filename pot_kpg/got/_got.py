"""Algorithms 2 and 3 of Chen et al. (2020), solved to a stationary point."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..base._arrays import read_finite
from ..base._backends import Array, Output, float_bits, is_tensor, is_traced, not_compiled
from ..base._limits import require_dense, require_solver
from ..base._names import aligned_features, feature_names, row_names
from ..base._pairs import read_pairs
from ..base._scalars import read_fraction, read_nonnegative, read_threshold
from ..base._sparse import dense_tensor
from ..costs._dense import DenseCost
from ..geometry._distances import cosines, directions, edges
from ..geometry._points import Points
from ..geometry._rounding import warn_of_rounding
from ..guide._guide import dense_guide, read_guide_settings
from ..models._balanced import Balanced
from ..models._minimise import minimise
from ..models._outcome import Outcome
from ..models._result import Result, warn_of_result
from ..plans._matrix import DensePlan
from ..problem._options import read_sample_options
from ..problem._problem import Term, state_problem
from ..problem._weights import read_weight_pair
from ..solvers.quadratic._objective import Quadratic


class GraphResult(Result):
    """A result with the two parts of GOT's value, and the plan of each."""

    wd: Array
    gwd: Array
    plan_gw: Array


@not_compiled
def graph_ot(
    Xs: Array,
    Xt: Array,
    a: Array = None,
    b: Array = None,
    *,
    lam: float = 0.5,
    shared: bool = True,
    threshold: float = 0.1,
    K: Array = None,
    guidance: float = 0.5,
    projections: tuple[Array, Array] | None = None,
    reg: float | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
) -> GraphResult:
    r"""Graph Optimal Transport: match two sets of tokens as nodes and as graphs.

    .. math::
        \min_T \ \lambda \langle T, C \rangle
        + (1 - \lambda) \sum_{i,j,k,l} (A^s_{ik} - A^t_{jl})^2 T_{ij} T_{kl}
        + \mathrm{guidance} \cdot \langle T, G \rangle

    C is the cosine distance between the domains, and ``A = max(cosine - threshold, 0)`` the graph
    inside each. G is 0 without keypoints. A zero vector has a cosine of 0 with every token. Below
    ``lam=1`` the problem is not convex, and the result is a stationary point.

    Parameters
    ----------
    Xs, Xt : array-like, shapes (m, d) and (n, e)
        The tokens. Their feature counts may differ at ``lam=0``, or with `projections`.
    a, b : array-like, optional
        Weights; uniform by default.
    lam : float in [0, 1]
        1 gives the Wasserstein distance, and 0 Gromov-Wasserstein.
    shared : bool
        One plan for both terms. Otherwise each term is minimised by itself.
    threshold : float in [-1, 1]
        The cosine below which two tokens have no edge.
    K : array-like, shape (U, 2), optional
        Known token pairs. They are pinned, as in :func:`kpg_rl`.
    guidance : float
        With two or more pairs, the weight of G: the :func:`guiding_matrix` of the tokens'
        directions, which lies in [0, log 2]. At 0 the pairs act through the graphs alone.
    projections : (array-like, array-like), optional
        The tokens in a common space, such as ``(g1(Xs), g2(Xt))``. C then comes from these, and
        the graphs still from Xs and Xt.
    reg, max_iter, tol : optional
        As in :func:`solve_sample`.

    Returns
    -------
    ot.utils.OTResult
        As from :func:`solve_sample`. ``value`` is the objective, differentiable on torch and JAX.
        ``wd`` and ``gwd`` are its first two terms without `lam` and without gradient; ``wd`` is NaN
        where there is no C. With separate plans, ``plan`` is that of the first term and ``plan_gw``
        that of the second; otherwise they are the same.

    References
    ----------
    Chen, Gan, Cheng, Li, Carin and Liu (2020). Graph Optimal Transport for Cross-Domain Alignment.
    ICML.

    Examples
    --------
    >>> result = graph_ot([[1, 0], [1, 1], [0, 1]], [[0, 2], [3, 0], [1, 1]])
    >>> result.plan.argmax(axis=1), round(float(result.value), 9)
    (array([1, 2, 0]), 0.0)
    """
    lam, guidance = read_fraction("lam", lam), read_nonnegative("guidance", guidance)
    threshold = read_threshold(threshold)
    if shared not in (True, False):
        raise ValueError(f"shared must be True or False, got {shared!r}.")
    if projections is not None and not (
        isinstance(projections, tuple | list) and len(projections) == 2
    ):
        raise ValueError("projections must be the pair of projected tokens (g1(Xs), g2(Xt)).")
    output = Output.of([Xs, Xt, *(projections or ())], [a, b])
    x, y = _read_tokens("Xs", Xs, output), _read_tokens("Xt", Xt, output)
    shape, names = (len(x), len(y)), (row_names(Xs), row_names(Xt))
    pairs, weights = read_pairs([] if K is None else K, shape), read_weight_pair(a, b, shape, names)
    options = read_sample_options(reg, max_iter, tol)
    traced = any(map(is_traced, (Xs, Xt, *(projections or ()))))
    require_solver(shape, quadratic=True, traced=traced, more=8)
    C = _cross_cost(x, y, (Xs, Xt), projections, lam, output)
    cross = Term.of("C", DenseCost(np.zeros(shape) if C is None else C))
    guides: list[Term] = []
    doubts: Sequence[str] = ()
    if len(pairs.i) > 1 and guidance:
        settings = read_guide_settings("softmax", 0.1, "js")
        source, target = Points("Xs", x, bits=float_bits(Xs)), Points("Xt", y, bits=float_bits(Xt))
        guide = dense_guide(source, target, pairs, settings)
        guides, doubts = [Term.of("G", guide.G, guidance)], guide.doubts
    graphs = [Term.of("A", DenseCost(edges(cosines(z, z), threshold))) for z in (x, y)]

    def solve(lam: float, doubts: Sequence[str] = ()) -> tuple[Outcome, bool]:
        linear = [*guides, replace(cross, weight=lam)]
        quadratic = [replace(graph, weight=1 - lam) for graph in graphs if lam < 1]
        problem = state_problem(weights, pairs, linear, quadratic, None, output, doubts)
        outcome = minimise(Balanced(problem), options)
        return outcome, warn_of_result(outcome)

    one_plan = shared or C is None
    nodes, nodes_converged = solve(lam if one_plan else 1, doubts)
    links, links_converged = (nodes, nodes_converged) if one_plan else solve(0)
    wd = np.nan if C is None else nodes.found.plan.inner(cross.cost)
    gwd = _distortion(graphs, links.found.plan)
    result = GraphResult.of(
        nodes,
        names,
        nodes_converged and links_converged,
        value=nodes.value() if one_plan else lam * nodes.value() + (1 - lam) * links.value(),
        value_linear=output.send(lam * nodes.linear + (1 - lam) * links.linear),
        value_quad=output.send((1 - lam) * gwd),
    )
    result.wd, result.gwd = output.send(wd), output.send(gwd)
    result.plan_gw = output.send(links.found.plan.toarray())
    return result


def _read_tokens(name: str, X: Array, output: Output) -> Array:
    host, wide = read_finite(name, X), output.widened()
    warn_of_rounding(name, host, float_bits(X))
    require_dense(
        f"The directions of {name}", host.shape, 4 + 4 * is_traced(X), "Use fewer tokens."
    )
    return directions(wide.send(dense_tensor(X))) if is_tensor(X) else wide.send(directions(host))


def _cross_cost(
    x: Array, y: Array, tables: Sequence[Array], projections: Any, lam: float, output: Output
) -> Array:
    """The cosine distances, or None where there are none and none are needed."""
    names, second = "Xs and Xt", "Xt"
    if projections is not None:
        names, second = "the two projections", "projections[1]"
        tables, counts = projections, (len(x), len(y))
        x, y = (_read_tokens(f"projections[{s}]", projections[s], output) for s in (0, 1))
        if (len(x), len(y)) != counts:
            raise ValueError(
                f"projections must have a row for each token, {counts[0]} and {counts[1]}, got "
                f"{len(x)} and {len(y)}."
            )
    if x.shape[1] == y.shape[1]:
        y = aligned_features(second, y, feature_names(tables[1]), feature_names(tables[0]))
        return 1 - cosines(x, y)
    if lam > 0:
        raise ValueError(
            f"The cosine distance needs the same features, but {names} have {x.shape[1]} and "
            f"{y.shape[1]}. Pass projections into one space, or lam=0 to match the graphs alone."
        )
    return None


def _distortion(graphs: list[Term], plan: DensePlan) -> float:
    objective = Quadratic(graphs[0].cost, graphs[1].cost, 1.0, DenseCost(np.zeros(plan.shape)))
    return objective.distortion(plan.matrix, plan.inner(objective.gradient(plan)) / 2)
