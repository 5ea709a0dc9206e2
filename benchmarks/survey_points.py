"""The survey's families of tables. Each draws a `World` of n items."""

from typing import Any, NamedTuple

import numpy as np

SIZE = 500  # items of a side


class World(NamedTuple):
    """Two views, in which the same number is the same item.

    The sides are the two ends of `sweep`, or else random samples.
    """

    source: Any
    target: Any
    sweep: Any = None
    pairs: int = 15
    kind: str = "points"


def mixed(Z, width, rng):
    return Z @ rng.normal(size=(Z.shape[1], width))


def moved(X, rng):
    """Turned or mirrored, scaled and shifted."""
    return 3 * X @ np.linalg.qr(rng.normal(size=(X.shape[1],) * 2))[0] + 7


def bits(rng, n):
    """Two hash codes of one vector."""
    Z = rng.normal(size=(n, 16))
    return World(*(1.0 * (mixed(Z, width, rng) > 0) for width in (96, 128)), pairs=25)


def counts(rng, n):
    Z = rng.normal(size=(n, 12)) + 1.5 * rng.normal(size=(5, 12))[rng.integers(5, size=n)]
    rates = (np.exp(1 + mixed(Z, width, rng) / 5) for width in (60, 90))
    return World(*(np.log1p(rng.poisson(rate)) for rate in rates), pairs=20)


def heavy_tails(rng, n):
    Z = rng.standard_t(3, (n, 8))
    return World(*(mixed(Z, w, rng) + 0.3 * rng.standard_t(3, (n, w)) for w in (12, 20)), pairs=20)


def private(rng, n):
    """Each side also measures five strong factors of its own."""
    Z = rng.normal(size=(n, 8))
    views = (mixed(np.c_[Z, rng.normal(0, 1.5, (n, 5))], width, rng) for width in (20, 30))
    return World(*(rng.normal(X, 0.2) for X in views), pairs=30)


def curved(rng, n):
    Z = rng.random((n, 4))
    views = (np.sin(2.5 * mixed(Z, w, rng) + rng.uniform(0, 6, w)) for w in (15, 25))
    return World(*(rng.normal(X, 0.03) for X in views), pairs=25)


def sheet(rng, n):
    """A flat sheet against a rolled one."""
    X = 3 * rng.random((n, 2)) * [n / SIZE, 1]
    rolled = np.c_[np.cos(X[:, 0]), np.sin(X[:, 0]), X[:, 1]]
    return World(X, moved(rng.normal(rolled, 0.003), rng), X[:, 0], 20)


def spectra(rng, n):
    """Mixtures of nine substances, on two instruments with relative errors."""
    shares = rng.dirichlet(np.ones(9), n)
    views = (shares @ rng.gamma(1, size=(9, width)) for width in (40, 70))
    return World(*(X * rng.lognormal(0, 0.03, X.shape) for X in views), pairs=20)


def ratings(rng, n):
    """Two questionnaires on the same traits, with answers from 1 to 5."""
    Z = rng.normal(size=(n, 12))
    scores = (rng.normal(mixed(Z, width, rng) / 3, 0.3) for width in (40, 55))
    return World(*(np.clip(np.rint(3 + X), 1, 5) for X in scores), pairs=20)


def documents(rng, n):
    """The words of a text, and those of another on the same topics in another language."""
    topics = rng.dirichlet(np.full(30, 0.15), n)
    rates = (300 * topics @ rng.dirichlet(np.full(width, 0.05), 30) for width in (400, 600))
    return World(*(np.sqrt(rng.poisson(rate)) for rate in rates), pairs=25)


def series(rng, n):
    """A random walk at every third step, against its Fourier coefficients."""
    walks = rng.normal(size=(n, 48)).cumsum(1)
    waves = np.fft.rfft(rng.normal(walks, 0.3))[:, :10]
    return World(walks[:, ::3], np.c_[waves.real, waves.imag], pairs=25)


def stars(rng, n):
    """Clusters and field stars, seen again through a lens with barrel distortion."""
    X = rng.random((n, 2)) * [n / SIZE, 1]
    X[: n // 2] = rng.normal(X[n // 2 :][rng.integers(12, size=n // 2)], 0.04)
    radial = X - X.mean(0)
    seen = radial * (1 - 0.1 * (radial**2).sum(1, keepdims=True))
    return World(X, moved(rng.normal(seen, 0.0007), rng), X[:, 0], 12)


def chain(rng, n):
    """A polymer in space, which bends at a hinge."""
    X = rng.normal([0.15, 0, 0], 1, (n, 3)).cumsum(0)
    X -= X[n // 2]
    bent = np.where(
        np.arange(n)[:, None] > n // 2, X @ [[0.96, 0.28, 0], [-0.28, 0.96, 0], [0, 0, 1]], X
    )
    return World(X, moved(rng.normal(bent, 0.1), rng), np.arange(n), 15)


SEEN = [bits, counts, heavy_tails, private, curved, sheet]
UNSEEN = [spectra, ratings, documents, series, stars, chain]
