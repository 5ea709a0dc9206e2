import itertools

import numpy as np
import ot
import pytest
from cases import assert_coupling, draw, seeds
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg
from pot_kpg import reference

METHODS = [
    "auto",
    "accelerated",
    "sinkhorn",
    "sinkhorn_log",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "greenkhorn",
]


@pytest.mark.parametrize("seed", seeds(30, 100))
def test_exact_optimum_is_cvxpys(seed):
    p = draw(seed)
    P, log = kpg.kpg_rl(*p.args, mask=p.mask, log=True)
    assert_coupling(P, p.a, p.b, p.K, p.mask)
    assert_allclose(log["cost"], reference.kpg_rl2(*p.args, mask=p.mask), atol=1e-10 * p.a.sum())
    allowed = kpg.keypoint_mask(p.a, p.b, p.K) & (True if p.mask is None else p.mask)
    assert (p.G - log["u"][:, None] - log["v"])[allowed].min() >= -1e-10
    assert_allclose(p.a @ log["u"] + p.b @ log["v"], log["cost"], atol=1e-10 * p.a.sum())


@pytest.mark.parametrize("seed", seeds(15, 60))
def test_entropic_plan_is_cvxpys(seed):
    p = draw(seed)
    options = {"reg": p.rng.choice([0.02, 0.1, 1]), "mask": p.mask}
    P, log = kpg.kpg_rl(*p.args, **options, log=True)
    assert_coupling(P, p.a, p.b, p.K, p.mask)
    assert_allclose(P, reference.kpg_rl(*p.args, **options), atol=1e-4 * p.a.sum())
    value = kpg.kpg_rl2(*p.args, **options)
    assert_allclose(value, reference.kpg_rl2(*p.args, **options), atol=1e-6 * p.a.sum())
    gibbs = np.exp(np.where(P > 0, log["u"][:, None] + log["v"] - p.G, -np.inf) / options["reg"])
    assert_allclose(P, gibbs, rtol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_exact_optimum_is_the_best_permutation(seed):
    rng = np.random.default_rng(seed)
    M, G, K = rng.random((6, 6)), rng.normal(size=(6, 6)), [(4, 1), (0, 3)]
    cost = 0.3 * M + 0.7 * G
    best = min(
        cost[range(6), order].mean()
        for order in itertools.permutations(range(6))
        if all(order[i] == j for i, j in K)
    )
    assert_allclose(kpg.kpg_rl_kp2([], [], M, G, K, alpha=0.3), best, atol=1e-13)
    assert_allclose(kpg.kpg_rl2(None, None, M, G, K, alpha=0.3), best, atol=1e-13)


@pytest.mark.parametrize("reg", [None, 0.1])
def test_definition_a1_in_its_three_cases(rng, reg):
    a, b = np.array([3, 2, 1, 2, 2.0]), np.array([1, 2, 3, 4.0])
    K = [(0, 0), (1, 1), (2, 2)]  # heavier, equal, lighter
    assert_coupling(kpg.kpg_rl(a, b, None, rng.random((5, 4)), K, reg=reg), a, b, K)
    expected = [[1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert_array_equal(kpg.keypoint_mask(a, b, K), np.array(expected, dtype=bool))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_masses_that_differ_by_rounding_tie(scale):
    a, b = np.array([0.1 + 0.2, 0.7]) * scale, np.array([0.3, 0.7]) * scale
    assert_array_equal(kpg.keypoint_mask(a, b, [(0, 0)]), np.eye(2))
    assert_array_equal(kpg.keypoint_mask(a.astype("float32"), b, [(0, 0)]), np.eye(2))
    assert kpg.keypoint_mask(a * (1 + 1e-9), b, [(0, 0)])[0, 1]


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_without_keypoints_it_is_pot(seed):
    p = draw(seed, size=30)
    a, b, G = p.a / p.a.sum(), p.b / p.b.sum(), p.G - p.G.min()
    assert_allclose(kpg.kpg_rl(a, b, None, G, []), ot.emd(a, b, G), atol=1e-14)
    assert_allclose(kpg.kpg_rl(a, b, None, G, [], reg=0.1), ot.sinkhorn(a, b, G, 0.1), atol=1e-8)
    assert_allclose(kpg.kpg_rl2(a, b, None, G, [], reg=0.1), ot.solve(G, a, b, 0.1).value, 1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", [4, 10, 12, 15])
def test_every_method_gives_one_plan_and_takes_its_warm_start(method, seed):
    p = draw(seed, size=14)
    options = {"reg": 0.1, "mask": p.mask, "log": True}
    P, log = kpg.kpg_rl(*p.args, method=method, **options)
    assert set(log) == {"cost", "converged", "niter", "err", "u", "v"}
    assert_coupling(P, p.a, p.b, p.K, p.mask)
    assert_allclose(P, kpg.kpg_rl(*p.args, **options)[0], atol=1e-8 * p.a.sum())
    again, warm = kpg.kpg_rl(*p.args, method=method, warmstart=(log["u"], log["v"]), **options)
    assert_allclose(again, P, atol=1e-8 * p.a.sum())
    if method == "sinkhorn_epsilon_scaling":  # it counts its stages, which no start shortens
        assert warm["niter"] <= log["niter"]
    else:
        assert warm["niter"] <= log["niter"] / 10
    assert kpg.kpg_rl(*p.args, warmstart=(log["u"], log["v"]), **options)[1]["niter"] <= 3


@pytest.mark.parametrize("reg", [None, 1e-4, 0.1])
def test_a_useless_warm_start_changes_nothing(rng, reg):
    G, start = rng.random((12, 9)), (1e6 * rng.normal(size=12), 1e6 * rng.normal(size=9))
    cold = kpg.kpg_rl([], [], None, G, [(0, 0)], reg=reg)
    assert_allclose(
        kpg.kpg_rl([], [], None, G, [(0, 0)], reg=reg, warmstart=start), cold, atol=1e-8
    )


@pytest.mark.parametrize("reg", [1, 0.1, 0.05, 0.01, 0.005, 1e-3, 5e-4, 1e-4])
def test_auto_handles_table_a12(reg):
    data = kpg.datasets.make_blobs(40, noise=0.6, random_state=0)
    G = kpg.guiding_matrix(data.Xs, data.Xt, data.K)
    G, a = G / G.max(), ot.unif(120)
    P, log = kpg.kpg_rl(a, a, None, G, data.K, reg=reg, log=True)
    assert_coupling(P, a, a, data.K)
    assert 0 <= log["cost"] - kpg.kpg_rl2(a, a, None, G, data.K) <= reg * np.log(120)


@pytest.mark.parametrize("seed", seeds(15, 60))
def test_tiny_reg_approaches_the_exact_optimum(seed):
    p = draw(seed, size=40)
    P, log = kpg.kpg_rl(*p.args, reg=1e-7, mask=p.mask, log=True)
    assert_coupling(P, p.a, p.b, p.K, p.mask)
    assert_allclose(log["cost"], kpg.kpg_rl2(*p.args, mask=p.mask), atol=1e-6 * p.a.sum())


@pytest.mark.parametrize("reg", [None, 0.03])
@pytest.mark.parametrize("seed", range(8))
def test_permuting_and_swapping(seed, reg):
    p = draw(seed, size=15)
    P, order = kpg.kpg_rl(*p.args, reg=reg), p.rng.permutation(len(p.a))
    K = np.column_stack([np.argsort(order)[p.K[:, 0]], p.K[:, 1]])[::-1]
    permuted = kpg.kpg_rl(p.a[order], p.b, None, p.G[order], K, reg=reg)
    assert_allclose(permuted, P[order], atol=1e-8 * p.a.sum())
    swapped = kpg.kpg_rl(p.b, p.a, None, p.G.T, p.K[:, ::-1], reg=reg)
    assert_allclose(swapped, P.T, atol=1e-8 * p.a.sum())


@pytest.mark.parametrize("reg", [0, 0.02])
@pytest.mark.parametrize(
    ("shift", "scale", "mass"),
    [(1e4, 1, 1), (-1e4, 1, 1), (0, 1e-12, 1), (0, 1e100, 1), (0, 1, 1e-15), (-7, 3, 1e12)],
)
def test_units_do_not_matter(reg, shift, scale, mass):
    p = draw(7, size=30)
    P = kpg.kpg_rl(p.a * mass, p.b * mass, None, (p.G + shift) * scale, p.K, reg=reg * scale)
    assert_allclose(P / mass, kpg.kpg_rl(*p.args, reg=reg), atol=1e-8 * p.a.sum())


@pytest.mark.parametrize("reg", [None, 0.01])
@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (2, 700), (700, 3)])
def test_very_unequal_sizes(rng, shape, reg):
    P = kpg.kpg_rl([], [], None, rng.random(shape), [(0, 0)], reg=reg)
    assert_coupling(P, ot.unif(shape[0]), ot.unif(shape[1]), [(0, 0)])


@pytest.mark.parametrize("seed", range(10))
def test_theorem_a1_makes_it_a_metric(seed):
    rng, K = np.random.default_rng(seed), [(0, 0), (1, 1), (2, 2)]
    X, Y, Z = rng.normal(size=(3, 8, 2))

    def distance(X, Y):
        G = kpg.guiding_matrix(X, Y, K, divergence="l2")
        return kpg.kpg_rl_kp2([], [], ot.dist(X, Y, "cityblock"), G, K, alpha=0.3)

    assert distance(X, X[[0, 1, 2, 7, 6, 5, 4, 3]]) < 1e-13 < distance(X, Y)
    assert_allclose(distance(X, Y), distance(Y, X))
    assert distance(X, Y) <= distance(X, Z) + distance(Z, Y)


@pytest.mark.parametrize("method", METHODS)
def test_running_out_of_iterations_is_reported(rng, method):
    G = rng.random((20, 20))
    with pytest.warns(kpg.ConvergenceWarning, match="did not converge") as caught:
        P, log = kpg.kpg_rl([], [], None, G, [], reg=1e-3, method=method, numItermax=2, log=True)
    assert [warning.filename for warning in caught] == [__file__]
    assert not log["converged"] and np.isfinite(P).all()
    assert_allclose(log["err"], np.abs(P.sum(0) - 0.05).sum() + np.abs(P.sum(1) - 0.05).sum())


@pytest.mark.parametrize("reg", [None, 0.1])
def test_only_verbose_prints(capsys, reg):
    kpg.kpg_rl(*draw(1).args, reg=reg)
    assert not capsys.readouterr().out
    kpg.kpg_rl(*draw(1).args, reg=reg, verbose=True)
    assert "error" in capsys.readouterr().out
