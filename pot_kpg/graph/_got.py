"""Algorithms 2 and 3 of Chen et al. (2020), solved to a stationary point."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..engines._quadratic import Quadratic
from ..guide._cosines import cosines, directions, edges
from ..models._choice import minimise
from ..models._guiding import guiding_matrix
from ..models._outcome import Outcome
from ..models._result import Result
from ..problem._arrays import Array, Output, is_tensor
from ..problem._checks import read_finite, read_fraction, read_nonnegative, read_threshold
from ..problem._keypoints import read_pairs
from ..problem._memory import require_gromov
from ..problem._options import read_sample_options
from ..problem._problem import Term, read_cost, state


class GraphResult(Result):
    """A result with the two parts of GOT's value, and the plan of each."""

    wd: Array
    gwd: Array
    plan_gw: Array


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
    K = np.column_stack(read_pairs([] if K is None else K, (len(x), len(y))))
    require_gromov((len(x), len(y)))
    C = _cross_cost(x, y, projections, lam, output)
    costs = [read_cost("C", np.zeros((len(x), len(y))) if C is None else C)]
    if len(K) > 1 and guidance:
        costs.insert(0, replace(read_cost("G", guiding_matrix(x, y, K)), weight=guidance))
    graphs = [read_cost("A", edges(cosines(z, z), threshold)) for z in (x, y)]

    def solve(lam: float) -> Outcome:
        linear = [*costs[:-1], replace(costs[-1], weight=lam)]
        quadratic = [replace(graph, weight=1 - lam) for graph in graphs if lam < 1]
        problem = replace(state(a, b, K, linear, {}, quadratic), output=output)
        return minimise(problem, read_sample_options(reg, max_iter, tol))

    nodes = solve(lam if shared or C is None else 1)
    links = nodes if shared or C is None else solve(0)
    wd = np.nan if C is None else float(np.vdot(nodes.found.plan, costs[-1].values))
    gwd = _distortion(graphs, links.found.plan)
    result = GraphResult.of(
        nodes,
        value=nodes.value() if links is nodes else lam * nodes.value() + (1 - lam) * links.value(),
        value_linear=output.send(lam * nodes.linear + (1 - lam) * links.linear),
        value_quad=output.send((1 - lam) * gwd),
        converged=nodes.found.converged and links.found.converged,
    )
    result.wd, result.gwd, result.plan_gw = output.send(wd), output.send(gwd), links.plan()
    return result


def _read_tokens(name: str, X: Array, output: Output) -> Array:
    host = read_finite(name, X)
    return directions(output.widened().send(X if is_tensor(X) else host))


def _cross_cost(x: Array, y: Array, projections: Any, lam: float, output: Output) -> Array:
    """The cosine distances, or None where there are none and none are needed."""
    names = "Xs and Xt"
    if projections is not None:
        names, counts = "the two projections", (len(x), len(y))
        x, y = (_read_tokens(f"projections[{s}]", projections[s], output) for s in (0, 1))
        if (len(x), len(y)) != counts:
            raise ValueError(
                f"projections must have a row for each token, {counts[0]} and {counts[1]}, got "
                f"{len(x)} and {len(y)}."
            )
    if x.shape[1] == y.shape[1]:
        return 1 - cosines(x, y)
    if lam > 0:
        raise ValueError(
            f"The cosine distance needs the same features, but {names} have {x.shape[1]} and "
            f"{y.shape[1]}. Pass projections into one space, or lam=0 to match the graphs alone."
        )
    return None


def _distortion(graphs: list[Term], plan: np.ndarray) -> float:
    objective = Quadratic(graphs[0].values, graphs[1].values, 1.0, np.zeros_like(plan))
    return objective.distortion(plan, objective.bend(plan))
