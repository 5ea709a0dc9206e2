import numpy as np
import ot
import pytest
from cases import assert_keeps_keypoints, draw, seeds
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg import reference

PENALTIES = [1, 0.3, (5, 0.2), (np.inf, 0.5), (2, np.inf), 30, (np.inf, 0.01)]


@pytest.mark.parametrize("reg", [None, 0.05])
@pytest.mark.parametrize("seed", seeds(21, 105, also=[81]))
def test_optimum_and_feasibility_are_cvxpys(seed, reg):
    p = draw(seed, balanced=False)
    args, options = (*p.args, PENALTIES[seed % 7]), {"reg": reg, "mask": p.mask}
    try:
        expected = reference.unbalanced_kpg_rl(*args, **options)
    except kpg.InfeasibleError:
        with pytest.raises(kpg.InfeasibleError, match="cannot (send|receive)"):
            kpg.unbalanced_kpg_rl(*args, **options)
        return
    P, mass = kpg.unbalanced_kpg_rl(*args, **options), p.a.sum() + expected.sum()
    assert_keeps_keypoints(P, p.a, p.b, p.K, p.mask)
    assert_allclose(P, expected, atol=1e-3 * mass)
    values = [module.unbalanced_kpg_rl2(*args, **options) for module in (kpg, reference)]
    assert_allclose(*values, atol=1e-7 * mass)


@pytest.mark.parametrize("reg_m", [1, (3, 0.2), (np.inf, 0.5)])
def test_without_keypoints_it_is_pot(rng, reg_m):
    a, b, G = rng.random(8), rng.random(6), rng.random((8, 6)) + 0.2
    expected = ot.sinkhorn_unbalanced(a, b, G, 0.1, reg_m, stopThr=1e-14, numItermax=10_000)
    assert_allclose(kpg.unbalanced_kpg_rl(a, b, None, G, [], reg_m, reg=0.1), expected, atol=1e-8)
    if np.max(reg_m) < np.inf:
        expected = ot.unbalanced.mm_unbalanced(a, b, G, reg_m, numItermax=50_000)
        assert_allclose(kpg.unbalanced_kpg_rl(a, b, None, G, [], reg_m), expected, atol=1e-6)


@pytest.mark.parametrize("reg", [None, 0.01])
@pytest.mark.parametrize("reg_m", [1e7, 1e14, np.inf])
def test_a_strong_penalty_gives_the_balanced_plan(reg_m, reg):
    p = draw(4, size=20)
    P = kpg.unbalanced_kpg_rl(*p.args, reg_m, reg=reg)
    assert_allclose(P, kpg.kpg_rl(*p.args, reg=reg), atol=1e-6 * p.a.sum())


@pytest.mark.parametrize("reg", [0, 1e-3])
def test_a_shift_of_the_costs_scales_the_plan(rng, reg):
    G = rng.random((9, 7))
    plain, shifted = (
        kpg.unbalanced_kpg_rl([], [], None, C, [], 0.05, reg=reg) for C in (G, G + 10)
    )
    assert_allclose(shifted * np.exp(10 / (0.1 + reg)), plain, atol=1e-8)
    with pytest.raises(OverflowError, match="Raise reg_m"):
        kpg.unbalanced_kpg_rl([], [], None, G - 100, [], 0.05, reg=reg)


@pytest.mark.parametrize("reg", [None, 0.01])
def test_an_outlier_is_left_out(rng, reg):
    a, G = np.ones(9), rng.random((9, 7))
    G[0] += 1e6
    P = kpg.unbalanced_kpg_rl(a, a[:7], None, G, [], 0.5, reg=reg)
    assert not P[0].any()
    assert_allclose(
        P[1:], kpg.unbalanced_kpg_rl(a[1:], a[:7], None, G[1:], [], 0.5, reg=reg), atol=1e-7
    )


def test_warm_start_and_iteration_limit():
    args = (*draw(4, size=30, balanced=False).args, (1, 2))
    log = kpg.unbalanced_kpg_rl(*args, reg=0.01, log=True)[1]
    start = log["u"], log["v"]
    assert kpg.unbalanced_kpg_rl(*args, reg=0.01, warmstart=start, log=True)[1]["niter"] <= 2
    for reg in (None, 0.01):
        with pytest.warns(kpg.ConvergenceWarning):
            assert not kpg.unbalanced_kpg_rl(*args, reg=reg, numItermax=2, log=True)[1]["converged"]


@pytest.mark.parametrize("reg_m", [1e-4, 1, 1e4])
@pytest.mark.parametrize("seed", range(0, 150, 15))
def test_potentials_give_the_plan_with_zero_weights_and_a_mask(seed, reg_m):
    p = draw(seed, balanced=False)
    G, allowed = p.G - p.G.min(), kpg.keypoint_mask(p.a, p.b, p.K) & p.mask
    P, log = kpg.unbalanced_kpg_rl(p.a, p.b, None, G, p.K, reg_m, reg=1e-3, mask=p.mask, log=True)
    exponent = (log["u"][:, None] + log["v"] - G)[allowed] / 1e-3
    assert_allclose(np.exp(exponent), P[allowed], atol=1e-6 * p.a.sum())


@pytest.mark.parametrize("reg_m", [1e14, 1e20])
def test_a_huge_penalty_does_not_magnify_the_tolerance(rng, reg_m):
    args = [], [], None, rng.random((15, 15)) / 10, []
    assert_allclose(
        kpg.unbalanced_kpg_rl2(*args, reg_m, reg=0.01), kpg.kpg_rl2(*args, reg=0.01), 1e-6
    )


@pytest.mark.parametrize("reg", [None, 0.01])
def test_separate_blocks_of_unequal_mass_under_a_strong_penalty(reg):
    args = [0.7, 0.3], [0.3, 0.7], None, 1 - np.eye(2), [], 1e6
    P = kpg.unbalanced_kpg_rl(*args, reg=reg, mask=np.eye(2), numItermax=300)
    assert_allclose(P, np.sqrt(0.21) * np.eye(2), atol=1e-6)
