import numpy as np
import ot
import pytest
from cases import assert_coupling, draw, seeds
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg
from pot_kpg import reference


@pytest.mark.parametrize("reg", [None, 0.05])
def test_every_way_to_forbid_a_pair_gives_one_plan(reg):
    p = draw(3, size=14)
    P, walled = kpg.kpg_rl(*p.args, mask=p.mask, reg=reg), np.where(p.mask, p.G, np.inf)
    for other in (
        kpg.kpg_rl(p.a, p.b, p.mask, p.G, p.K, reg=reg),
        kpg.kpg_rl(*p.args, mask=p.mask * 1.0, reg=reg),
        kpg.kpg_rl(p.a, p.b, None, walled, p.K, reg=reg),
        kpg.kpg_rl_kp(p.a, p.b, walled, p.G, p.K, alpha=0, reg=reg),
        kpg.kpg_rl_kp(p.a, p.b, p.G, walled, p.K, alpha=1, reg=reg),
    ):
        assert_array_equal(other, P)
    assert np.isfinite(kpg.kpg_rl2(p.a, p.b, None, walled, p.K, reg=reg))


@pytest.mark.parametrize("reg", [None, 0.1])
@pytest.mark.parametrize("seed", seeds(20, 50))
def test_cvxpy_agrees_on_which_masks_are_infeasible(seed, reg):
    p = draw(seed, masked=True, feasible=False)
    try:
        reference.kpg_rl(*p.args, mask=p.mask)
    except kpg.InfeasibleError:
        with pytest.raises(kpg.InfeasibleError, match=r"(row|column)s? \d.* cannot (send|receive)"):
            kpg.kpg_rl(*p.args, mask=p.mask, reg=reg)
    else:
        assert_coupling(kpg.kpg_rl(*p.args, mask=p.mask, reg=reg), p.a, p.b, p.K, p.mask)


def test_the_error_names_the_points_that_compete(rng):
    G, mask = rng.random((9, 9)), np.ones((9, 9), dtype=bool)
    mask[[3, 7]] = np.arange(9) == 5
    with pytest.raises(kpg.InfeasibleError, match="rows 3, 7 cannot send.*only column 5"):
        kpg.kpg_rl([], [], None, G, [(0, 0)], mask=mask)
    with pytest.raises(ValueError, match="columns 3, 7 cannot receive.*only row 5"):
        kpg.kpg_rl([], [], None, G, [(0, 0)], mask=mask.T, reg=0.1)
    with pytest.raises(kpg.InfeasibleError, match="cannot send.*no column"):
        kpg.kpg_rl([], [], None, G + np.inf, [])


@pytest.mark.parametrize("reg", [None, 0.1])
def test_a_mask_with_one_plan_and_many_allowed_pairs(rng, reg):
    mask = np.tri(30, dtype=bool)
    P = kpg.kpg_rl([], [], None, rng.random((30, 30)), [], mask=mask, reg=reg)
    assert_allclose(P, np.eye(30) / 30, atol=1e-8)


@pytest.mark.parametrize("reg", [None, 0.1])
def test_blocks_whose_masses_agree_only_in_float32(rng, reg):
    a, b = np.float32([0.1, 0.2, 0.7]), np.float32([0.3, 0.3, 0.4])
    mask = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 1]])
    P = kpg.kpg_rl(a, b, None, rng.random((3, 3)), [], mask=mask, reg=reg)
    assert_allclose(P, [[0.1, 0, 0], [0.2, 0, 0], [0, 0.3, 0.4]], atol=1e-7)


def test_the_readings_of_m(rng):
    a, G, K = ot.unif(6), rng.random((6, 6)), [(1, 2)]
    paper_mask, binary = kpg.keypoint_mask(a, a, K) * 1.0, (rng.random((6, 6)) < 0.5) * 1.0
    assert kpg.kpg_rl2(a, a, paper_mask, G, K) == kpg.kpg_rl2(a, a, None, G, K)
    with pytest.raises(ValueError, match="mask or a ground cost"):
        kpg.kpg_rl(a, a, binary, G, K)
    for M in (binary, paper_mask):
        blended = kpg.kpg_rl2(a, a, None, (M + G) / 2, K)
        assert_allclose(kpg.kpg_rl2(a, a, M, G, K, alpha=0.5), blended)
        assert_allclose(kpg.kpg_rl_kp2(a, a, M, G, K), blended)
    assert_allclose(kpg.kpg_rl2(a, a, G.T, G, K), kpg.kpg_rl2(a, a, None, (G + G.T) / 2, K))


def test_a_raw_ground_cost_gets_a_warning(rng):
    M, G = rng.random((2, 6, 6))
    for scale in (100, 0.01):
        with pytest.warns(UserWarning, match="drowns"):
            kpg.kpg_rl([], [], scale * M, G, [])
    kpg.kpg_rl([], [], 100 * M, G, [], alpha=0.01)
    kpg.kpg_rl([], [], 100 + M, G, [])


def test_weights_widened_from_float32_keep_their_rounding(rng):
    b = ot.unif(15)
    P = kpg.kpg_rl(np.float32(b).tolist(), b, None, rng.random((15, 15)), [(0, 0)], mask=np.eye(15))
    assert_allclose(P, np.diag(b), rtol=1e-7)
    assert kpg.keypoint_mask([1e7 + 1, 1], [1e7, 2], [(0, 0)])[0, 1]
