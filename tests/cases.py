"""Seeded problems, and checks written from the paper's definitions."""

import _thread
import contextlib
import io
import signal
import threading
from types import SimpleNamespace

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose


def seeds(short, long, also=()):
    """The seeds below `long`. `make test` runs those below `short`, and `also` for rare cases."""
    marked = (pytest.param(k, marks=pytest.mark.long) for k in range(short, long) if k not in also)
    return [*range(short), *also, *marked]


def draw(seed, size=9, balanced=True, masked=None, feasible=True):
    """A problem with unequal sizes and masses, zero weights, ties, and costs of any sign."""
    rng = np.random.default_rng(seed)
    m, n = rng.integers(2, size, 2)
    count = rng.integers(0, min(m, n, 4))
    K = np.column_stack([rng.permutation(m)[:count], rng.permutation(n)[:count]])
    a, b = (rng.integers(1, 5, k) if seed % 2 else rng.random(k) + 0.1 for k in (m, n))
    a, b = a * 1.0, b * 1.0
    if seed % 5 == 0:
        a[rng.integers(m)] = b[rng.integers(n)] = 0
    if balanced:
        a, b = a * b.sum(), b * a.sum()
    scale = rng.choice([1, 1, 1e-3, 50]) / a.sum()
    a, b = a * scale, b * scale
    G = rng.random((m, n)) + rng.choice([0, 0, -0.5, 2])
    mask = None
    if masked or (masked is None and seed % 3 == 0):
        mask = rng.random((m, n)) < 0.6
        mask[K[:, 0], K[:, 1]] = True
        if feasible and balanced:
            mask |= some_plan(a, b, K, rng.random((m, n))) > 0
    return SimpleNamespace(a=a, b=b, G=G, K=K, mask=mask, rng=rng, args=(a, b, None, G, K))


def two_views(m, n, classes=4):
    """Points of the same classes in two spaces, with uneven weights and one pair a class."""
    rng = np.random.default_rng(0)
    centres, ys, yt = 2 * rng.normal(size=(classes, 5)), np.arange(m), np.arange(n)[::-1]
    ys, yt = ys % classes, yt % classes
    Xs, Xt = (centres[y] + rng.normal(size=(len(y), 5)) for y in (ys, yt))
    Xt = Xt @ np.linalg.qr(rng.normal(size=(5, 5)))[0]
    K = np.column_stack([np.arange(classes), n - 1 - np.arange(classes)])
    a, b = (w / w.sum() for w in (rng.random(m) + 0.5, rng.random(n) + 0.5))
    return SimpleNamespace(Xs=Xs, Xt=Xt, ys=ys, yt=yt, K=K, a=a, b=b, args=(Xs, Xt, K, a, b))


def some_plan(a, b, K, cost):
    """A plan that keeps the keypoints, by POT alone."""
    cost = cost.copy()
    cost[K[:, 0], K[:, 1]] = -10
    return ot.emd(a / a.sum(), b / b.sum(), cost + 10) * a.sum()


def structures(rng, m, n, kind="points"):
    if kind == "points":
        return [C / C.max() for C in (ot.dist(rng.normal(size=(k, 2))) for k in (m, n))]
    if kind == "directed":
        return [rng.normal(size=(k, k)) for k in (m, n)]
    uppers = [np.triu(rng.random((k, k)) < 0.4, 1).astype(int) for k in (m, n)]
    return [upper + upper.T for upper in uppers]


def gw_by_definition(C1, C2, P):
    squares = (C1[:, None, :, None] - C2[None, :, None, :]) ** 2
    return np.einsum("ijkl,ij,kl", squares, P, P)


def assert_keeps_keypoints(P, a, b, K, mask=None):
    """Definition A-1."""
    assert P.min() >= 0
    assert mask is None or not P[~mask].any()
    for i, j in K:
        assert_allclose(P[i, j], min(a[i], b[j]), rtol=1e-12)
        assert a[i] > b[j] * (1 + 1e-12) or not np.delete(P[i], j).any()
        assert b[j] > a[i] * (1 + 1e-12) or not np.delete(P[:, j], i).any()


def assert_coupling(P, a, b, K, mask=None):
    assert np.abs(P.sum(1) - a).sum() + np.abs(P.sum(0) - b).sum() <= 1e-9 * a.sum()
    assert_keeps_keypoints(P, a, b, K, mask)


def assert_partial_coupling(P, a, b, K, m, mask=None):
    tol = 1e-9 * m + 1e-15
    assert abs(P.sum() - m) <= tol
    assert (P.sum(1) <= a + tol).all() and (P.sum(0) <= b + tol).all()
    for i, j in K:
        assert abs(P[i].sum() - a[i]) <= tol and abs(P[:, j].sum() - b[j]) <= tol
    assert_keeps_keypoints(P, a, b, K, mask)


def lines_after_ctrl_c(call):
    """Interrupt a call from another thread at its first line of progress, and count the rest."""
    at_signal = []

    def interrupt():
        _thread.interrupt_main()
        at_signal.append(screen.getvalue().count("\n"))

    class Screen(io.StringIO):
        def write(self, text):
            if not self.tell():
                keyboard.start()
            return super().write(text)

    screen, keyboard = Screen(), threading.Timer(0.001, interrupt)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with contextlib.redirect_stdout(screen), pytest.raises(KeyboardInterrupt):
            call()
    finally:
        keyboard.cancel()
        signal.signal(signal.SIGINT, before)
    keyboard.join()
    return screen.getvalue().count("\n") - at_signal[0]
