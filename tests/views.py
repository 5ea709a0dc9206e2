"""Two views of the same items, for the tests of `match`. The truth is the shuffle that is drawn."""

from typing import NamedTuple

import numpy as np


class Views(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    truth: np.ndarray  # -1 where a source item has no counterpart
    K: np.ndarray

    def accuracy(self, found):
        return np.mean((found.partner == self.truth)[self.truth >= 0])


def view(Z, features, noise, rng):
    """A mildly bent and noisy image of the hidden rows Z."""
    X = np.tanh(Z @ rng.normal(size=(Z.shape[1], features)) / (2 * np.sqrt(Z.shape[1])))
    return X + noise * X.std() * rng.normal(size=X.shape)


def encoded(rng, n=300, hidden=10, noise=0.05, pairs=12, shared=None):
    """Items that each have a vector in two models. `shared` of the n are on both sides."""
    shared = n if shared is None else shared
    Z = rng.normal(size=(2 * n - shared, hidden))
    theirs = rng.permutation(np.arange(n - shared, len(Z)))
    truth = np.full(len(Z), -1)
    truth[theirs] = np.arange(n)
    rows = np.arange(n - pairs, n)
    source, target = view(Z[:n], 16, noise, rng), view(Z[theirs], 24, noise, rng)
    return Views(source, target, truth[:n], np.c_[rows, truth[rows]])


def populations(rng, source_sizes, target_sizes, per_class=3):
    """Other items of the same classes. The pairs share a class, and no more."""
    centres = 2.5 * rng.normal(size=(len(source_sizes), 6))
    ys, yt = (
        rng.permutation(np.repeat(np.arange(len(s)), s)) for s in (source_sizes, target_sizes)
    )
    source, target = (
        view(centres[y] + 0.6 * rng.normal(size=(len(y), 6)), features, 0.1, rng)
        for y, features in ((ys, 16), (yt, 24))
    )
    K = [
        np.c_[np.flatnonzero(ys == c)[:per_class], np.flatnonzero(yt == c)[:per_class]]
        for c in np.intersect1d(ys, yt)
    ]
    return Views(source, target, np.full(len(ys), -1), np.vstack(K)), ys, yt


def on_lists(monkeypatch):
    """Makes `match` treat small tables as it treats those too large for a matrix."""
    monkeypatch.setattr("pot_kpg.matching._transport.DENSE_UP_TO", 0)
