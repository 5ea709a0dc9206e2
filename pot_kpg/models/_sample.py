"""Every model from points alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..engines._linear import choose_method
from ..guide._distances import Metric
from ..guide._domain import Domain, cross_distances
from ..guide._extremes import over_maximum
from ..problem._arrays import Array, Output, backend_of, is_tensor, to_host
from ..problem._checks import read_choice, read_fraction, refuse_gradient
from ..problem._factors import Factors
from ..problem._keypoints import read_pairs
from ..problem._memory import SOLVER_COPIES, require_dense, require_gromov
from ..problem._options import Options, read_penalties, read_sample_options
from ..problem._problem import blend, read_cost, read_quadratic, state
from ._choice import minimise
from ._guiding import guide, read_domains
from ._outcome import Outcome
from ._result import Result


def solve_sample(
    Xs: Array,
    Xt: Array,
    K: Array,
    a: Array = None,
    b: Array = None,
    *,
    model: str = "rl",
    alpha: float = 0.5,
    reg: float | None = None,
    mass: float | None = None,
    unbalanced: float | tuple[float, float] | None = None,
    lazy: bool = False,
    client: Any = None,
    metric: Metric | tuple[Metric, Metric] = "sqeuclidean",
    rho: float | tuple[float, float] = 0.1,
    divergence: str | Callable = "js",
    relation: str = "softmax",
    mask: Array = None,
    method: str = "auto",
    max_iter: int | None = None,
    tol: float | None = None,
    verbose: bool = False,
) -> Result:
    """Keypoint-guided transport between two sets of points, in the style of ``ot.solve_sample``.

    G, the ground cost and the two structure matrices are each divided by their maximum. So `alpha`,
    `reg` and `unbalanced` do not depend on the units of the data.

    Parameters
    ----------
    Xs : array-like, shape (m, d)
        Source points.
    Xt : array-like, shape (n, e)
        Target points.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index). It may be empty for ``"kp"`` and ``"gw"``.
    a, b : array-like, optional
        Weights; uniform by default.
    model : {"rl", "kp", "gw"}
        ``"rl"`` uses G alone (:func:`kpg_rl`). ``"kp"`` adds the distances between the domains,
        which must share their features (:func:`kpg_rl_kp`). ``"gw"`` adds the distances inside each
        (:func:`kpg_rl_gw`).
    alpha : float in [0, 1]
        The weight of what ``"kp"`` or ``"gw"`` adds.
    reg : float, optional
        Entropic regularisation. None is exact; the paper uses 0.005.
    mass : float, optional
        Move only this mass (:func:`partial_kpg_rl`, :func:`partial_kpg_rl_gw`).
    unbalanced : float or (float, float), optional
        KL penalties on the marginals (:func:`unbalanced_kpg_rl`). Not with ``"gw"`` or `mass`.
    lazy : bool
        Build no m x n array, so that memory grows with m + n. This serves ``"rl"``, and ``"kp"``
        with the default metric, for the divergences ``"js"``, ``"kl_st"`` and ``"kl_ts"``. It takes
        no `mask` and gives no gradient, and `unbalanced` needs `reg`.
    client : distributed.Client, optional
        Run the blocks on the workers of a Dask cluster. It implies `lazy`.
    metric, rho, divergence, relation
        As in :func:`guiding_matrix`. The metric serves all terms.
    mask, verbose
        As in :func:`kpg_rl`. With `lazy`, `verbose` also shows a bar for each pass over the blocks.
    method : str
        As in :func:`kpg_rl`, or ``"landmarks"``: an approximation for up to millions of points,
        in which those with like costs move together. It keeps the keypoints and the marginals, and
        implies `lazy`.
    max_iter, tol : optional
        The solver's ``numItermax`` and ``stopThr``.

    Returns
    -------
    ot.utils.OTResult
        With ``plan``, ``potentials``, ``log`` and ``value``, which is that of the solver's twin and
        differentiable in points and weights. ``value_linear`` and ``value_quad`` are its weighted
        linear and GW terms, without gradient. The result adds ``converged``, ``push(v)`` for
        ``P.T @ v`` and ``pull(v)`` for ``P @ v``. A lazy result has ``lazy_plan``, which computes
        the rows that are asked for. Its ``plan`` is None with `reg`; without, use ``sparse_plan``.

    Examples
    --------
    >>> Xs, Xt = [[0], [1], [3], [4]], [[8, 8], [0, 0], [6, 6], [2, 2]]
    >>> result = solve_sample(Xs, Xt, K=[(0, 1), (3, 0)])
    >>> result.plan.argmax(axis=1), result.converged
    (array([1, 3, 2, 0]), True)
    """
    output, options = (
        Output.of([Xs, Xt], [a, b]),
        read_sample_options(reg, max_iter, tol, method, verbose),
    )
    if lazy or client is not None or options.method == "landmarks":
        options = _read_lazy(options, client, Xs=Xs, Xt=Xt, a=a, b=b)
        Xs, Xt = (to_host("points", X) if is_tensor(X) else X for X in (Xs, Xt))
        source, target = read_domains(Xs, Xt, metric, Output.of([np.zeros(0)]), options)
    else:
        source, target = read_domains(Xs, Xt, metric, output)
    outcome = solve_guided(
        source,
        target,
        lambda K: guide(source, target, K, relation, rho, divergence),
        K,
        a,
        b,
        output,
        options,
        model=model,
        alpha=alpha,
        mass=mass,
        unbalanced=unbalanced,
        mask=mask,
    )
    return Result.of(
        outcome,
        value=outcome.value(),
        value_linear=output.send(outcome.linear),
        value_quad=output.send(outcome.quadratic) if outcome.transport.problem.structures else None,
        converged=outcome.found.converged,
    )


def solve_guided(
    source: Domain,
    target: Domain,
    guide_for: Callable[[np.ndarray], Array],
    K: Array,
    a: Array,
    b: Array,
    output: Output,
    options: Options,
    *,
    model: str,
    alpha: float,
    mass: float | None,
    unbalanced: Any,
    mask: Array = None,
) -> Outcome:
    """`solve_sample` with any guide, which is only computed once the model has been checked."""
    model, alpha = read_choice("model", model, ("rl", "kp", "gw")), read_fraction("alpha", alpha)
    if unbalanced is not None and (mass is not None or model == "gw"):
        raise ValueError(
            f"There is no solver for unbalanced= together with "
            f"""{"mass=" if mass is not None else 'model="gw"'}. Use mass= alone, or unbalanced= """
            'with model "rl" or "kp".'
        )
    strengths = None if unbalanced is None else read_penalties("unbalanced", unbalanced)
    shape = len(source), len(target)
    if source.lazy:
        _refuse_dense_parts(model, source.metric, mask, strengths, options)
    elif model == "gw":
        require_gromov(shape)
    else:
        require_dense("solve_sample", shape, SOLVER_COPIES + (3 if model == "kp" else 1))
    M = _ground_cost(source, target) if model == "kp" else None
    K = np.column_stack(read_pairs(K, shape))
    if len(K) or model == "rl":
        G = _over_maximum(guide_for(K), options)
    else:
        G = Factors.zeros(shape) if source.lazy else np.zeros(shape)

    if model == "gw":
        problem = read_quadratic(a, b, source.structure, target.structure, G, K, alpha, mask)
    else:
        costs = [read_cost("G", G)]
        costs = costs if M is None else blend(read_cost("M", M), costs[0], alpha)
        problem = state(a, b, K, costs, {"mask": mask})
    return minimise(replace(problem, output=output), options, mass, strengths, "mass")


def _read_lazy(options: Options, client: Any, **arrays: Array) -> Options:
    for name, array in arrays.items():
        refuse_gradient(name, array)
    if client is not None and not hasattr(client, "register_plugin"):
        raise ValueError(f"client must be a distributed.Client, got {type(client).__name__}.")
    return replace(choose_method(options, balanced=False, lazy=True), client=client)


def _refuse_dense_parts(
    model: str, metric: Metric, mask: Array, strengths: tuple[float, float] | None, options: Options
) -> None:
    exact = not options.reg and options.method != "landmarks"
    if model == "gw":
        cause, remedy = 'model="gw"', 'model="rl"'
    elif model == "kp" and metric != "sqeuclidean":
        cause, remedy = f'model="kp" with metric={metric!r}', 'metric="sqeuclidean"'
    elif mask is not None:
        cause, remedy = "mask=", "no mask"
    elif exact and strengths is not None and min(strengths) < np.inf:
        cause, remedy = "unbalanced= without reg", 'reg > 0 or method="landmarks"'
    else:
        return
    raise ValueError(
        f"{cause} needs whole matrices, so it has no lazy form. Use {remedy}, or lazy=False."
    )


def _over_maximum(G: Array, options: Options) -> Array:
    if isinstance(G, Factors):
        return over_maximum(G, options)
    nx = backend_of(G)
    top = nx.max(nx.abs(G))
    return G / top if top > 0 else G


def _ground_cost(source: Domain, target: Domain) -> Array:
    X, Y = source.points, target.points
    if source.metric != target.metric or source.metric == "precomputed":
        cause = 'one metric on points, not "precomputed" or two different ones'
    elif X.shape[1] != Y.shape[1]:
        cause = f"the same features, but Xs has {X.shape[1]} and Xt has {Y.shape[1]}"
    else:
        return cross_distances(source, target)
    raise ValueError(
        f'model="kp" measures distances between the domains, so it needs {cause}. Use model="rl" '
        'or model="gw", which compare no features.'
    )
