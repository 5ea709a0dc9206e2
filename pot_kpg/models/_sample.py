"""Every model from points alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..base._arrays import read_mask, refuse_gradient
from ..base._backends import Array, Output, not_compiled
from ..base._devices import device_of
from ..base._pairs import read_pairs
from ..costs._scanner import read_client
from ..geometry._metrics import Metric
from ..geometry._reading import read_geometries
from ..guide._guide import read_guide_settings
from ..problem._options import read_model, read_sample_options
from ..problem._weights import read_weight_pair
from ._guided import solve_with_relations
from ._result import Result, warn_of_result
from ._route import Task


@not_compiled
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
        and ``"gw"`` with the default metric, for the divergences ``"js"``, ``"kl_st"`` and
        ``"kl_ts"``. It takes no `mask` and gives no gradient, and `unbalanced` needs `reg`.
    client : distributed.Client, optional
        Run the blocks on the workers of a Dask cluster. It implies `lazy`.
    metric, rho, divergence, relation
        As in :func:`guiding_matrix`. The metric serves all terms.
    mask, verbose
        As in :func:`kpg_rl`. With `lazy`, `verbose` also shows a bar for each pass over the blocks.
    method : str
        As in :func:`kpg_rl` and :func:`kpg_rl_gw`, or ``"landmarks"``: an approximation for up to
        millions of points, in which those with like costs move together. It keeps the keypoints and
        the marginals, implies `lazy`, and does not serve ``"gw"``. ``"device"`` also serves `lazy`,
        but not `client`.
    max_iter, tol : optional
        The solver's ``numItermax`` and ``stopThr``.

    Returns
    -------
    ot.utils.OTResult
        With ``plan``, ``potentials``, ``log`` and ``value``, which is that of the ``2`` variant and
        differentiable in points and weights. ``value_linear`` and ``value_quad`` are its weighted
        linear and GW terms, without gradient. The result adds ``converged``, ``push(v)`` for
        ``P.T @ v`` and ``pull(v)`` for ``P @ v``. A lazy result has ``lazy_plan``, which computes
        the rows that are asked for. Its ``plan`` is None with `reg`; without, use ``sparse_plan``.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> Xs, Xt = [[0], [1], [3], [4]], [[8, 8], [0, 0], [6, 6], [2, 2]]
    >>> result = solve_sample(Xs, Xt, K=[(0, 1), (3, 0)])
    >>> result.plan.argmax(axis=1), result.converged
    (array([1, 3, 2, 0]), True)
    """
    output, kind = Output.of([Xs, Xt], [a, b]), read_model(model, alpha, mass, unbalanced)
    settings = read_guide_settings(relation, rho, divergence)
    options = read_sample_options(reg, max_iter, tol, method, verbose)
    if client is None:
        options = options.on(device_of(output.like))
    if lazy or client is not None or options.method == "landmarks":
        for name, array in {"Xs": Xs, "Xt": Xt, "a": a, "b": b}.items():
            refuse_gradient(name, array)
        passes = replace(options.passes, client=read_client(client))
        options = replace(options, lazy=True, passes=passes)
    source, target = read_geometries(Xs, Xt, metric, on_host=options.lazy)
    shape, names = (len(source), len(target)), (source.names, target.names)
    pairs, weights = read_pairs(K, shape), read_weight_pair(a, b, shape, names)
    task = Task(source, target, pairs, weights, kind, read_mask("mask", mask, shape, names))
    outcome = solve_with_relations(task, settings, options, output)
    return Result.of(outcome, names, warn_of_result(outcome))
