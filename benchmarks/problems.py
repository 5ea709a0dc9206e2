"""Two domains of any size with their classes, and one keypoint pair a class."""

import fashion
import numpy as np
from sklearn.utils import Bunch


def clustered(n, classes=31, seed=0, spread=0.6):
    """Two samples of the same overlapping classes, seen through different random features."""
    rng = np.random.default_rng(seed)
    centres, domains = rng.normal(size=(classes, 16)), []
    for features in (128, 64):
        labels = rng.permutation(n) % classes
        hidden = centres[labels] + spread * rng.normal(size=(n, 16))
        X = hidden @ (rng.normal(size=(16, features)) / 4)
        domains += [np.tanh(X, out=X), labels]
    return _paired(*domains)


def separated(n, classes=31, seed=0):
    """The same with classes that lie well apart."""
    return clustered(n, classes, seed, spread=0.2)


def fashion_views(folder, n, seed=0):
    """Disjoint samples of Fashion-MNIST: 784 pixels, and the roots of 419 Fourier magnitudes."""
    images, labels = fashion.load(folder)
    source, target = np.random.default_rng(seed).permutation(len(images))[: 2 * n].reshape(2, n)
    Xt = np.sqrt(np.abs(np.fft.rfft2(images[target]))).reshape(n, -1)[:, 1:]
    return _paired(images[source].reshape(n, -1) / 255, labels[source], Xt, labels[target])


def _paired(Xs, ys, Xt, yt):
    """The rows are in random order, so the first of each class is a random one."""
    K = np.column_stack([np.unique(y, return_index=True)[1] for y in (ys, yt)])
    return Bunch(Xs=Xs, ys=ys, Xt=Xt, yt=yt, K=K)
