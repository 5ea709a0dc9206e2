"""Problems large enough for a shortlist have the optimum that POT finds on all pairs."""

import re

import numpy as np
import ot
import pytest
from cases import assert_coupling, assert_partial_coupling
from numpy.testing import assert_allclose

import pot_kpg as kpg

M, N = 700, 620
K = np.array([(3, 8), (650, 0)])
COSTS = {
    "uniform": lambda rng: rng.random((M, N)),
    "points": lambda rng: ot.dist(rng.normal(size=(M, 2)), rng.normal(size=(N, 2)) + 3),
    "line": lambda rng: np.abs(rng.random((M, 1)) - rng.random(N)),
    "rank one": lambda rng: np.outer(rng.normal(size=M), rng.normal(size=N)),
    "integers": lambda rng: rng.integers(0, 40, (M, N)) * 1.0,
    "heavy tails": lambda rng: np.exp(4 * rng.normal(size=(M, N))),
    "copies": lambda rng: rng.random((40, 50))[np.ix_(np.arange(M) % 40, np.arange(N) % 50)],
}


def weights(rng, skewed):
    a, b = (np.exp(3 * skewed * rng.normal(size=size)) for size in (M, N))
    a[K[:, 0]] = b[K[:, 1]] = 0
    return a / a.sum(), b / b.sum()


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("kind", COSTS)
def test_the_optimum_is_that_of_emd(kind, skewed, rng, capsys):
    G, (a, b) = COSTS[kind](rng), weights(rng, skewed)
    # Huge entries drown POT's optimum. Without them it is a lower bound, so equality is a proof.
    best = ot.emd2(a, b, G.clip(max=1000), numItermax=10**8) + 0.01 * G[tuple(K.T)].sum()
    a[K[:, 0]] = b[K[:, 1]] = 0.01
    P = kpg.kpg_rl(a, b, None, G, K, verbose=True)
    assert "to add" in capsys.readouterr().out
    assert_coupling(P, a, b, K)
    assert_allclose(np.vdot(P, G), best, rtol=1e-9)


@pytest.mark.parametrize("kind", ["uniform", "points"])
def test_forbidden_pairs_get_no_mass(kind, rng):
    G, (a, b), mask = COSTS[kind](rng), weights(rng, False), rng.random((M, N)) < 0.2
    P = kpg.kpg_rl(a, b, None, G, [], mask=mask)
    assert_coupling(P, a, b, [], mask)
    assert_allclose(np.vdot(P, G), ot.emd2(a, b, G + 1e3 * ~mask, numItermax=10**8), rtol=1e-8)


@pytest.mark.parametrize("mass", [0.05, 0.7, 0.999])
def test_partial_transport(mass, rng):
    G, (a, b) = COSTS["points"](rng), weights(rng, False)
    P = kpg.partial_kpg_rl(a, b, None, G, [], mass)
    assert_partial_coupling(P, a, b, [], mass)
    best = ot.partial.partial_wasserstein2(a, b, G, mass, numItermax=10**8)
    assert_allclose(np.vdot(P, G), best, rtol=1e-9)


@pytest.mark.parametrize("power", [2, 1], ids=["low rank", "full rank"])
def test_gromov_wasserstein_ends_where_emd_finds_no_better_vertex(power, rng):
    C1, C2 = (ot.dist(rng.random((size, 3))) ** (power / 2) for size in (M, N))
    a, b, G = ot.unif(M), ot.unif(N), rng.random((M, N))
    P, log = kpg.kpg_rl_gw(a, b, C1, C2, G, [], log=True)
    assert_coupling(P, a, b, [])
    parts = ot.gromov.init_matrix(C1, C2, a, b)
    slope = (ot.gromov.gwggrad(*parts, P) + G) / 2
    assert np.vdot(P, slope) - ot.emd2(a, b, slope, numItermax=10**8) < 1e-8
    assert_allclose(log["loss"][-1], (ot.gromov.gwloss(*parts, P) + np.vdot(P, G)) / 2, rtol=1e-9)


@pytest.mark.parametrize("period", [2, 8, 12, 31])
def test_the_list_stays_short_where_the_classes_take_turns(period, rng, capsys):
    n = 96 * 12
    centres, classes = 3 * rng.normal(size=(period, 5)), np.arange(n) % period
    M = ot.dist(*(centres[classes] + 0.3 * rng.normal(size=(n, 5)) for _ in "st"))
    P = kpg.kpg_rl([], [], None, M, [], verbose=True)
    listed = re.search(r"round 1: ([\d,]+) pairs", capsys.readouterr().out)[1]
    assert int(listed.replace(",", "")) < 60 * n
    assert_allclose(np.vdot(P, M), ot.emd2([], [], M, numItermax=10**8), rtol=1e-10)
