import re

import numpy as np
import ot
import pytest
from cases import assert_partial_coupling, draw, seeds
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg import reference


@pytest.mark.parametrize("seed", seeds(45, 400, also=[64, 86, 98]))
def test_exact_optimum_and_feasibility_are_cvxpys(seed):
    p = draw(seed, balanced=False)
    m = None if seed % 7 == 0 else p.rng.uniform(0.2, 1.05) * min(p.a.sum(), p.b.sum())
    try:
        expected, log = reference.partial_kpg_rl(*p.args, m, mask=p.mask, log=True)
    except kpg.InfeasibleError:
        for reg in (None, 0.1):
            with pytest.raises(kpg.InfeasibleError):
                kpg.partial_kpg_rl(*p.args, m, mask=p.mask, reg=reg)
        return
    for reg, tol in ((None, 1e-10), (1e-4, 1e-3)):
        P = kpg.partial_kpg_rl(*p.args, m, mask=p.mask, reg=reg)
        assert_partial_coupling(P, p.a, p.b, p.K, expected.sum(), p.mask)
        assert_allclose(np.sum(P * p.G), log["cost"], atol=tol * p.a.sum())


def feasible_range(p):
    with pytest.raises(kpg.InfeasibleError) as caught:
        kpg.partial_kpg_rl(*p.args, -1, mask=p.mask)
    found = re.search(r"range is \[(.*), (.*)\]", str(caught.value))
    return found and (float(found[1]), float(found[2]))


@pytest.mark.parametrize("seed", seeds(15, 90, also=[24, 32, 64]))
def test_the_stated_range_is_tight_and_entropic_plans_fill_it(seed):
    p = draw(seed, balanced=False)
    if not (bounds := feasible_range(p)):
        with pytest.raises(kpg.InfeasibleError):
            reference.partial_kpg_rl(*p.args, mask=p.mask)
        return
    for m in (bounds[0] - 1e-5 * p.a.sum(), bounds[1] + 1e-5 * p.a.sum()):
        with pytest.raises(kpg.InfeasibleError):
            reference.partial_kpg_rl(*p.args, m, mask=p.mask)
    for m in (*bounds, np.mean(bounds)):
        for reg in (None, 0.05):
            P = kpg.partial_kpg_rl(*p.args, m, mask=p.mask, reg=reg)
            assert_partial_coupling(P, p.a, p.b, p.K, P.sum(), p.mask)
            assert_allclose(P.sum(), m, rtol=2e-9)
    if bounds[0] < bounds[1]:
        expected = reference.partial_kpg_rl(*p.args, m, mask=p.mask, reg=0.05)
        assert_allclose(P, expected, atol=1e-4 * p.a.sum())
        values = [f.partial_kpg_rl2(*p.args, m, mask=p.mask, reg=0.05) for f in (kpg, reference)]
        assert_allclose(*values, atol=1e-6 * p.a.sum())


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_without_keypoints_it_is_pot(seed):
    p = draw(seed, size=20, balanced=False)
    a, b, G = p.a / p.a.sum(), p.b / p.a.sum(), p.G - p.G.min()
    m = 0.6 * min(1, b.sum())
    expected = ot.partial.partial_wasserstein(a, b, G, m)
    assert_allclose(kpg.partial_kpg_rl(a, b, None, G, [], m), expected, atol=1e-13)
    expected = ot.partial.entropic_partial_wasserstein(a, b, G, 0.1, m, numItermax=5000)
    assert_allclose(kpg.partial_kpg_rl(a, b, None, G, [], m, reg=0.1), expected, atol=1e-8)


def test_a_ground_cost_is_blended(rng):
    M, G = rng.random((2, 7, 5))
    value = kpg.partial_kpg_rl2([], [], M, G, [(0, 0)], 0.6, alpha=0.2)
    assert_allclose(
        value, reference.partial_kpg_rl2([], [], None, 0.2 * M + 0.8 * G, [(0, 0)], 0.6)
    )


@pytest.mark.parametrize("reg", [None, 0.01])
def test_weights_far_above_the_moved_mass(rng, reg):
    G = rng.random((6, 7))
    P = kpg.partial_kpg_rl(np.full(6, 1e12), np.full(7, 1e9), None, G, [], 1e-3, reg=reg)
    shares = np.exp((G.min() - G) / (reg or 1e-300))
    assert_allclose(P, 1e-3 * shares / shares.sum(), atol=1e-12)


@pytest.mark.parametrize("reg", [None, 0.05])
def test_warm_start(reg):
    p = draw(4, size=30, balanced=False)
    m = np.mean(feasible_range(p))
    P, log = kpg.partial_kpg_rl(*p.args, m, reg=reg, log=True)
    again, warm = kpg.partial_kpg_rl(*p.args, m, reg=reg, log=True, warmstart=(log["u"], log["v"]))
    assert_allclose(again, P, atol=1e-8 * m)
    assert warm["niter"] <= 2
