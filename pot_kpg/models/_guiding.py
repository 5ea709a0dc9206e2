"""The guiding matrix. It stands among the models because its GW divergence calls one."""

import math
from collections.abc import Callable

import numpy as np

from ..guide._callables import pairwise
from ..guide._distances import Metric
from ..guide._divergences import DIVERGENCES
from ..guide._domain import Domain
from ..guide._factored import FACTORED
from ..guide._relations import RELATIONS, Relations
from ..problem._arrays import Array, Output, backend_of, is_tensor
from ..problem._checks import read_choice, read_finite, read_positive, read_sides
from ..problem._errors import warn
from ..problem._factors import Factors
from ..problem._keypoints import read_pairs
from ..problem._memory import require_dense
from ..problem._options import Options
from ._gromov import kpg_rl_gw2

_MAX_GW_ENTRIES = 20_000


def guiding_matrix(
    Xs: Array,
    Xt: Array,
    K: Array,
    *,
    metric: Metric | tuple[Metric, Metric] = "sqeuclidean",
    rho: float | tuple[float, float] = 0.1,
    divergence: str | Callable = "js",
    relation: str = "softmax",
) -> Array:
    r"""Compare points of two domains through their relations to the keypoints.

    .. math::
        R_{ku} = \operatorname{softmax}_u \left(-\frac{C_{k i_u}}{\rho \max C}\right), \qquad
        G_{kl} = d(R^s_k, R^t_l)

    C holds the distances inside a domain and :math:`i_u` is its u-th keypoint. So the domains need
    no feature in common, and their units do not matter. On torch and JAX, G has first derivatives
    in the points.

    Parameters
    ----------
    Xs : array-like, shape (m, d)
        Source points.
    Xt : array-like, shape (n, e)
        Target points.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index). With a single pair G is 0, and a warning says
        so.
    metric : str or callable, or a (source, target) pair of them
        A metric of ``ot.dist``. With ``"precomputed"``, the points are given as C itself. A
        callable maps two matrices of rows to all their distances, or on NumPy two vectors to one.
    rho : float or (float, float)
        The temperature of the relations, as a share of the largest distance.
    divergence : str or callable
        ``"js"`` is Jensen-Shannon with the natural log, accurate to 1e-10. ``"kl_st"`` is
        KL(source | target) and ``"kl_ts"`` the reverse. ``"l1"`` and ``"l2"`` are distances.
        ``"gw"`` is Gromov-Wasserstein between the relations as weights on each domain's keypoints:
        one solve an entry, so it is limited to 20,000 entries. A callable is as for `metric`.
    relation : {"softmax", "diffusion"}
        ``"softmax"`` is the paper's R above. ``"diffusion"`` spreads each keypoint along a
        neighbour graph, and takes the softmax of the standardised result over ``10 * rho``. It
        follows the shape of the data, shrugs off outliers and keeps sparse input sparse, but takes
        no `metric` and has no gradient.

    Returns
    -------
    G : array, shape (m, n)
        In the backend, device and dtype of the points.

    Examples
    --------
    >>> Xs, Xt = [[0], [1], [4]], [[8, 8], [0, 0], [2, 2]]
    >>> G = guiding_matrix(Xs, Xt, K=[(0, 1), (2, 0)])
    >>> G.argmin(axis=1)
    array([1, 2, 0])
    """
    output = Output.of([Xs, Xt])
    source, target = read_domains(Xs, Xt, metric, output)
    require_dense("guiding_matrix", (len(source), len(target)), 2.5)
    return output.send(guide(source, target, K, relation, rho, divergence))


def read_domains(
    Xs: Array,
    Xt: Array,
    metric: Metric | tuple[Metric, Metric],
    output: Output,
    lazy: Options | None = None,
) -> tuple[Domain, Domain]:
    metrics, wide = read_sides("metric", metric), output.widened()
    return Domain("Xs", Xs, metrics[0], wide, lazy), Domain("Xt", Xt, metrics[1], wide, lazy)


def guide(
    source: Domain,
    target: Domain,
    K: Array,
    relation: str,
    rho: float | tuple[float, float],
    divergence: str | Callable,
) -> Array:
    shape = len(source), len(target)
    i, j = read_pairs(K, shape)
    rho_s, rho_t = (read_positive("rho", side) for side in read_sides("rho", rho))
    if not callable(divergence):
        divergence = read_choice("divergence", divergence, [*DIVERGENCES, "gw"], " or a callable")
    if source.lazy:
        read_choice("divergence", divergence, FACTORED, " for a lazy plan, which needs G's factors")
    if divergence == "gw" and math.prod(shape) > _MAX_GW_ENTRIES:
        raise ValueError(
            f'divergence="gw" takes one solve for each entry of G, so it is limited to '
            f'{_MAX_GW_ENTRIES:,} entries, and {shape[0]} x {shape[1]} are too many. Use "js".'
        )
    if not len(i):
        raise ValueError("K is empty, but G compares relations to keypoints. Give at least two.")
    if len(i) == 1:
        warn("With a single keypoint all relations are equal, so G carries no information.")
    relate = RELATIONS[read_choice("relation", relation, RELATIONS)]
    Rs, Rt = relate(source, i, rho_s), relate(target, j, rho_t)
    if source.lazy:
        if len(i) == 1:
            return Factors.zeros(shape)
        return FACTORED[str(divergence)](Rs, Rt, _accuracy(source.lazy))
    if callable(divergence):
        G = pairwise("divergence", divergence, Rs.scores, Rt.scores)
        host = read_finite("divergence(Rs, Rt)", G, shape)
        return G if is_tensor(G) else host
    if len(i) == 1:
        return 0 * (Rs.logs + Rt.logs.T) + 0
    if divergence == "gw":
        return _gromov_wasserstein(Rs, Rt, source.metric, target.metric)
    return DIVERGENCES[divergence](Rs, Rt)


def _accuracy(options: Options) -> float:
    """The error in G that hardly changes the plan. An error e changes an entry by e / reg."""
    if options.method == "landmarks":
        return 1e-4
    return float(np.clip(options.tol * options.reg, 1e-12, 1e-5))


def _gromov_wasserstein(Rs: Relations, Rt: Relations, *metrics: Metric) -> Array:
    nx, structures = backend_of(Rs.logs), []
    for relations, metric in zip((Rs, Rt), metrics, strict=True):
        C = relations.keypoint_distances
        apart = (C > 1e-14) & ~nx.from_numpy(np.eye(len(C), dtype=bool), type_as=nx.detach(C) > 0)
        if metric == "sqeuclidean":  # the paper takes the keypoints' L2 distances
            C = nx.sqrt(nx.where(apart, C, 1.0))
        structures.append(C * apart / nx.max(C * apart) if nx.any(apart) else C * apart)
    C1, C2 = structures
    rows = [
        nx.stack([kpg_rl_gw2(p, q, C1, C2, 0 * C1, [], alpha=1) for q in Rt.scores])
        for p in Rs.scores
    ]
    return nx.stack(rows)
