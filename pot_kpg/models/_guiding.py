"""The guiding matrix and the keypoint mask. The first one's GW divergence calls a model."""

from collections.abc import Callable

import numpy as np

from ..base._backends import Array, Output, backend_of, float_bits, not_compiled
from ..base._devices import device_of
from ..base._errors import warn
from ..base._limits import AUTOGRAD_COPIES, require_dense
from ..base._pairs import NO_PAIRS, read_pairs
from ..costs._dense import DenseCost
from ..geometry._metrics import Metric
from ..geometry._reading import read_geometries
from ..guide._guide import dense_guide, read_guide_settings
from ..guide._registry import DIVERGENCES, Divergence
from ..guide._relations import Relations
from ..problem._options import Options
from ..problem._problem import Keypoints, Term, state_problem
from ..problem._weights import read_weight_pair
from ._balanced import Balanced
from ._minimise import minimise
from ._outcome import cast_failure, report_value

_COPIES = 2.5  # of G, while it is computed


@not_compiled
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
        Keypoint pairs (source index, target index). Where they cannot tell the points of a side
        apart, as with a single pair, a warning says so.
    metric : str or callable, or a (source, target) pair of them
        A metric of ``ot.dist``. With ``"precomputed"``, the points are given as C itself, in
        which +inf, as between a graph's components, counts as twice the largest finite distance. A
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

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> Xs, Xt = [[0], [1], [4]], [[8, 8], [0, 0], [2, 2]]
    >>> G = guiding_matrix(Xs, Xt, K=[(0, 1), (2, 0)])
    >>> G.argmin(axis=1)
    array([1, 2, 0])
    """
    output, settings = Output.of([Xs, Xt]), read_guide_settings(relation, rho, divergence)
    source, target = read_geometries(Xs, Xt, metric)
    m, n = shape = len(source), len(target)
    pairs, traced = read_pairs(K, shape), source.traced or target.traced
    beside = settings.memory(source, target, len(pairs.i), lazy=False) / (8 * m * n)
    copies, device = _COPIES + AUTOGRAD_COPIES * traced + beside, device_of(output.widened().like)
    require_dense("guiding_matrix", shape, copies, device=device)
    guide = dense_guide(source, target, pairs, settings)
    narrow = float_bits(output.like) == 16  # nothing that matters in G leaves float32's range
    lost = cast_failure(output, {"guiding matrix": guide.G.on(device).toarray()}) if narrow else ""
    for doubt in filter(None, (*guide.doubts, lost)):
        warn(doubt)
    return output.send(guide.G.values)


def _gromov_wasserstein(source: Relations, target: Relations) -> Array:
    nx, terms = backend_of(source.logs), []
    for name, relations in (("C1", source), ("C2", target)):
        C = relations.keypoint_distances
        apart = (C > 1e-14) & ~nx.from_numpy(np.eye(len(C), dtype=bool), type_as=nx.detach(C) > 0)
        if relations.squared:  # the paper takes the keypoints' L2 distances
            C = nx.sqrt(nx.where(apart, C, 1.0))
        terms.append(Term.of(name, DenseCost(C * apart).over_maximum()))
    shape = terms[0].cost.shape
    nothing = Term.of("G", DenseCost(np.zeros(shape)))

    def value(p: Array, q: Array) -> Array:
        problem = state_problem(read_weight_pair(p, q, shape), NO_PAIRS, [nothing], terms)
        return report_value(minimise(Balanced(problem), Options()), log=False)

    return nx.stack([nx.stack([value(p, q) for q in target.scores]) for p in source.scores])


DIVERGENCES["gw"] = Divergence(_gromov_wasserstein, max_entries=20_000)  # a solve for each


@not_compiled
def keypoint_mask(a: Array, b: Array, K: Array) -> Array:
    """The pairs that a plan may use if it is to keep the keypoints matched.

    For a keypoint pair (i, j), row i is forbidden outside the pair if ``a[i] <= b[j]``, and column
    j if ``a[i] >= b[j]`` (Proposition A-1 of Gu et al., 2022). Weights that differ only by
    rounding are equal. The solvers apply this mask by themselves.

    Parameters
    ----------
    a : array-like, shape (m,)
        Source weights.
    b : array-like, shape (n,)
        Target weights. The totals need not agree.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index).

    Returns
    -------
    array of bool, shape (m, n)
        True where mass may move, in the backend of the weights.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> keypoint_mask([0.5, 0.5], [0.25, 0.25, 0.5], [(0, 1)])
    array([[ True,  True,  True],
           [ True, False,  True]])
    """
    weights = read_weight_pair(a, b, None)
    shape = len(weights.a), len(weights.b)
    require_dense("keypoint_mask", shape, 1 / 4)
    allowed = Keypoints.of(read_pairs(K, shape), weights).mask(shape)
    output = Output.of([a, b])
    return output.nx.from_numpy(allowed, type_as=output.like > 0)
