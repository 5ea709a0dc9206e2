"""Small problems to try the solvers on. None needs a download.

Each function returns a ``sklearn.utils.Bunch`` with the points ``Xs`` and ``Xt``, their classes
``ys`` and ``yt``, and keypoints ``K`` of shape (U, 2): for each class of both domains, the pair of
points nearest to its two centres. The rows are shuffled, so their order gives nothing away.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.utils import Bunch, check_random_state

from .base._scalars import read_count, read_nonnegative

__all__ = ["load_two_view_digits", "make_blobs", "make_partial_blobs"]

_Seed = int | np.random.RandomState | None


def make_blobs(n_per_class: int = 20, *, noise: float = 0.25, random_state: _Seed = None) -> Bunch:
    """Three Gaussian classes a side in the plane, turned so that the nearest is the wrong one.

    Parameters
    ----------
    n_per_class : int
        The points of a class on each side.
    noise : float
        A class's standard deviation; the centres lie about 2 apart.
    random_state : int, RandomState or None
        The seed.

    Returns
    -------
    sklearn.utils.Bunch

    Examples
    --------
    >>> data = make_blobs(random_state=0)
    >>> data.Xs.shape, data.Xt.shape, data.K.shape
    ((60, 2), (60, 2), (3, 2))
    """
    source = np.array([[0, 1.2], [-1, -0.6], [1, -0.6]])
    return _blobs(source, np.roll(source, 1, axis=0) + [0.3, 0.2], n_per_class, noise, random_state)


def make_partial_blobs(
    n_per_class: int = 10, *, noise: float = 0.25, random_state: _Seed = None
) -> Bunch:
    """Three source classes against two, like Figure A-3 of Gu et al. (2022).

    Source class 2 has no partner, and lies nearest to the target. To leave it out, weigh every
    point by ``1 / len(Xs)`` and move a mass of 2/3.

    Parameters
    ----------
    n_per_class : int
        The points of a class on each side.
    noise : float
        A class's standard deviation; the centres lie about 2 apart.
    random_state : int, RandomState or None
        The seed.

    Returns
    -------
    sklearn.utils.Bunch

    Examples
    --------
    >>> data = make_partial_blobs(random_state=0)
    >>> np.bincount(data.ys), np.bincount(data.yt)
    (array([10, 10, 10]), array([10, 10]))
    """
    source, target = np.array([[-1, 0], [1, 0], [0, 1.7]]), np.array([[1, 3.4], [-1, 3.4]])
    return _blobs(source, target, n_per_class, noise, random_state)


def load_two_view_digits(*, random_state: _Seed = None) -> Bunch:
    """Disjoint halves of scikit-learn's digits (Alpaydin and Kaynak, UCI), in different features.

    The source has the 64 pixels of an image. The target has 39 magnitudes of its Fourier transform.

    Parameters
    ----------
    random_state : int, RandomState or None
        The seed.

    Returns
    -------
    sklearn.utils.Bunch

    Examples
    --------
    >>> data = load_two_view_digits(random_state=0)
    >>> data.Xs.shape, data.Xt.shape, data.K.shape
    ((898, 64), (899, 39), (10, 2))
    """
    digits = load_digits()
    order = check_random_state(random_state).permutation(len(digits.target))
    source, target = np.split(order, [len(order) // 2])
    Xt = np.abs(np.fft.rfft2(digits.images[target])).reshape(len(target), -1)[:, 1:]
    return _with_keypoints(digits.data[source], digits.target[source], Xt, digits.target[target])


def _blobs(
    source: np.ndarray, target: np.ndarray, n_per_class: int, noise: float, random_state: _Seed
) -> Bunch:
    n_per_class, noise = read_count("n_per_class", n_per_class), read_nonnegative("noise", noise)
    rng = check_random_state(random_state)
    ys, yt = (rng.permutation(len(c) * n_per_class) % len(c) for c in (source, target))
    return _with_keypoints(rng.normal(source[ys], noise), ys, rng.normal(target[yt], noise), yt)


def _with_keypoints(Xs: np.ndarray, ys: np.ndarray, Xt: np.ndarray, yt: np.ndarray) -> Bunch:
    K = [(_most_central(Xs, ys == c), _most_central(Xt, yt == c)) for c in np.intersect1d(ys, yt)]
    return Bunch(Xs=Xs, ys=ys, Xt=Xt, yt=yt, K=np.array(K))


def _most_central(X: np.ndarray, members: np.ndarray) -> int:
    offsets = np.linalg.norm(X[members] - X[members].mean(0), axis=1)
    return int(np.flatnonzero(members)[offsets.argmin()])
