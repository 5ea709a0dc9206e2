"""The keypoint mask, for users who want to see it."""

from ..base._backends import Array, Output
from ..base._compiling import not_compiled
from ..base._limits import require_dense
from ..base._pairs import read_pairs
from ..problem._keypoints import Keypoints
from ..problem._weights import read_weight_pair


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
