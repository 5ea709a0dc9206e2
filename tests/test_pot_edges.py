"""Inputs on which POT 0.9.7's own solvers go wrong, and the adapters must not."""

import numpy as np
import ot
import pytest
from cases import assert_coupling
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

import pot_kpg as kpg
from pot_kpg.solvers.exact import _shortlist, _simplex


def best_assignment(cost):
    plan = np.zeros(cost.shape)
    plan[linear_sum_assignment(cost)] = 1 / len(cost)
    return plan


@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
@pytest.mark.parametrize("wall", [np.inf, 1e8, 1e12, 1e30, 1e300])
def test_emd_with_walls(rng, wall, share):
    G = rng.random((400, 400))
    forbidden = (rng.random(G.shape) < share) & ~np.eye(400, dtype=bool)
    P = kpg.kpg_rl([], [], None, np.where(forbidden, wall, G), [])
    assert_allclose(P, best_assignment(np.where(forbidden, np.inf, G)), atol=1e-14)


def test_emd_when_one_huge_cost_must_be_paid(rng):
    G = rng.random((200, 200))
    G[:100, 99:] += 1e9
    G[100:, :99] += 1e9
    P = kpg.kpg_rl([], [], None, G, [])
    assert_allclose(P, best_assignment(np.where(G > 1, G - 1e9 + 1e3, G)), atol=1e-14)


def test_emd_on_a_detour_that_is_dearer_than_a_small_penalty():
    G = np.where(np.eye(40, k=1), 1.0, np.where(np.eye(40), 0.0, np.inf))
    G[-1, -1], G[-1, 0] = np.inf, 0
    assert_allclose(
        kpg.kpg_rl([], [], None, G, []), np.roll(np.eye(40), 1, axis=1) / 40, atol=1e-15
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e-300, 0), (1, -50), (1e200, 0)])
def test_emd_on_tiny_and_negative_costs(rng, scale, shift):
    G = rng.random((100, 100))
    assert_allclose(kpg.kpg_rl([], [], None, G * scale + shift, []), best_assignment(G), atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_emd_on_large_totals_and_narrow_weights(rng, dtype):
    G, weights = rng.random((50, 50)), np.full(50, 1e9 / 3)
    P = kpg.kpg_rl(weights.astype(dtype), weights.astype(dtype), None, G, [])
    assert P.dtype == "float64"
    assert_allclose(P / P.sum(), best_assignment(G), atol=1e-14)


def test_emd_has_no_default_limit_and_raises_at_a_given_one(rng):
    G = ot.dist(rng.random((2500, 2)), rng.random((2500, 2)))
    a, b = (w / w.sum() for w in rng.random((2, 2500)))
    assert_coupling(kpg.kpg_rl(a, b, None, G, []), a, b, [])
    with pytest.raises(RuntimeError, match="numItermax=5"):
        kpg.kpg_rl(a, b, None, G, [], numItermax=5)


@pytest.mark.parametrize("method", ["auto", "sinkhorn", "sinkhorn_log", "sinkhorn_stabilized"])
def test_sinkhorn_on_zero_weights_float32_and_costs_far_above_reg(rng, method):
    G, a = np.float32(rng.random((20, 20))), np.float32([0, *[1 / 19] * 19])
    P, log = kpg.kpg_rl(a, a, None, np.float64(G) + 1e3, [], reg=0.05, method=method, log=True)
    assert log["converged"] and not P[0].any() and not P[:, 0].any()
    assert_allclose(P[1:, 1:], ot.sinkhorn([], [], np.float64(G[1:, 1:]), 0.05), atol=1e-8)


@pytest.mark.parametrize("method", ["sinkhorn", "sinkhorn_stabilized", "greenkhorn"])
def test_a_sinkhorn_method_that_breaks_down_says_so(rng, method):
    G = rng.random((30, 30))
    with pytest.warns(kpg.ConvergenceWarning, match='method="auto"'):
        P, log = kpg.kpg_rl([], [], None, G, [], reg=1e-6, method=method, numItermax=500, log=True)
    assert not log["converged"] and np.isfinite(P).all() and np.isfinite(log["u"]).all()


def test_sinkhorn_with_a_huge_finite_wall(rng):
    G, forbidden = rng.random((30, 30)), rng.random((30, 30)) < 0.3
    P = kpg.kpg_rl([], [], None, np.where(forbidden, 1e12, G), [], reg=0.05)
    assert_allclose(P, kpg.kpg_rl([], [], None, G, [], reg=0.05, mask=~forbidden), atol=1e-9)


def test_entropic_partial_on_costs_in_10_to_11(rng):
    G, a = rng.random((12, 12)), ot.unif(12)
    expected = ot.partial.entropic_partial_wasserstein(a, a, G, 0.01, m=0.5, numItermax=20_000)
    assert_allclose(kpg.partial_kpg_rl(a, a, None, G + 10, [], 0.5, reg=0.01), expected, atol=1e-8)


@pytest.mark.parametrize("reg", [None, 0.1])
@pytest.mark.parametrize(("cost", "m"), [(0, 0.5), (-3, 0.5), (1, 1.0)])
def test_partial_moves_exactly_m(cost, m, reg):
    P = kpg.partial_kpg_rl(
        [1 / 6] * 6, [1 / 6] * 6, None, np.full((6, 6), cost), [(0, 1)], m, reg=reg
    )
    assert_allclose(P.sum(), m, rtol=1e-9)


@pytest.mark.parametrize("kind", ["plane", "line", "duplicates", "walls", "outlier"])
def test_the_shortlist_finds_the_dense_optimum(rng, kind):
    Xs, Xt = (rng.normal(size=(k, 1 if kind == "line" else 2)) for k in (700, 650))
    G = ot.dist(Xs.round(1), Xt.round(1)) if kind == "duplicates" else ot.dist(Xs, Xt)
    a, b = (w / w.sum() for w in (rng.random(700) ** 8, rng.random(650)))
    forbidden = (rng.random(G.shape) < 0.9) & (kind == "walls")
    expected = ot.emd2(a, b, G + 1e3 * forbidden, numItermax=10**8)
    offset = 1e6 * (np.arange(700) == 0) * (kind == "outlier")
    P = kpg.kpg_rl(a, b, None, G + offset[:, None], [], mask=~forbidden)
    assert_coupling(P, a, b, [], ~forbidden)
    assert_allclose(np.sum(P * G), expected, rtol=1e-9)
    P = kpg.partial_kpg_rl(a, b, None, G, [], 0.9)
    expected = ot.partial.partial_wasserstein2(a, b, G, 0.9, numItermax=10**8)
    assert_allclose(np.sum(P * G), expected, rtol=1e-8)


@pytest.mark.parametrize("rounds", [1, 100])
def test_a_poor_shortlist_is_mended_or_given_up(rng, monkeypatch, rounds):
    monkeypatch.setattr(_shortlist, "_FROM", 10)
    monkeypatch.setattr(_shortlist, "_PAIRS_PER_POINT", 1)
    monkeypatch.setattr(_simplex, "_MAX_ROUNDS", rounds)
    G = rng.random((120, 120))
    G[rng.random(G.shape) < 0.1] = 1e13
    assert_allclose(kpg.kpg_rl([], [], None, G, []), best_assignment(G), atol=1e-14)
