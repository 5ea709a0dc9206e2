import operator
from unittest import mock

import numpy as np
import ot
import pytest
from cases import (
    assert_coupling,
    assert_partial_coupling,
    draw,
    gw_by_definition,
    seeds,
    structures,
)
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg import reference
from pot_kpg.solvers.quadratic._descent import Descent

KINDS = ["points", "directed", "graph"]


def gradient_by_definition(C1, C2, P):
    squares = (C1[:, None, :, None] - C2[None, :, None, :]) ** 2
    return np.einsum("ijkl,kl", squares, P) + np.einsum("klij,kl", squares, P)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("reg", [None, 0.05])
@pytest.mark.parametrize("seed", seeds(4, 36, also=[12, 13, 14, 15, 24, 25, 26, 27]))
def test_plans_are_feasible_and_stationary(seed, reg, partial):
    p = draw(seed, size=14)
    C1, C2 = structures(p.rng, *p.G.shape, KINDS[seed // 12])
    alpha, mass = [0.5, 1, 0.9, 0][seed % 4], p.a.sum()
    args, options = (p.a, p.b, C1, C2, p.G, p.K), {"reg": reg, "mask": p.mask}
    if partial:
        least = sum(max(p.a[i], p.b[j]) for i, j in p.K)
        options["m"] = min(0.6 * least + 0.4 * mass, mass)
        P, log = kpg.partial_kpg_rl_gw(*args, alpha=alpha, **options, log=True)
        assert_partial_coupling(P, p.a, p.b, p.K, options["m"], p.mask)
    else:
        P, log = kpg.kpg_rl_gw(*args, alpha=alpha, **options, log=True)
        assert_coupling(P, p.a, p.b, p.K, p.mask)
    size = mass * (1 + mass)
    cost = alpha * gw_by_definition(C1, C2, P) + (1 - alpha) * np.sum(P * p.G)
    assert_allclose(log["cost"], cost, atol=1e-12 * size)
    assert np.diff(log["loss"]).max(initial=0) <= (1e-10 if reg else 1e-14) * size
    assert log["niter"] == len(log["loss"]) - 1 and 0 <= log["gap"] <= 1e-8 * size
    gradient = alpha * gradient_by_definition(C1, C2, P) + (1 - alpha) * p.G
    linear = reference.partial_kpg_rl if partial else reference.kpg_rl
    target = linear(p.a, p.b, None, gradient, p.K, **options)
    if reg:
        assert_allclose(P, target, atol=1e-3 * mass)
    else:
        assert np.sum(gradient * (P - target)) <= 1e-8 * size


@pytest.mark.parametrize("seed", range(6))
def test_a_minimum_inside_a_face_is_reached(seed):
    """Against similarities, distances make the objective convex, and plain Frank-Wolfe zigzags."""
    rng = np.random.default_rng(seed)
    C1, C2 = (ot.dist(rng.normal(size=(12, 6)), metric="euclidean") for _ in range(2))
    P, log = kpg.kpg_rl_gw([], [], C1, -C2, rng.random((12, 12)), [(0, 0)], alpha=0.9, log=True)
    assert log["converged"] and log["gap"] < 1e-7 and np.count_nonzero(P) > 24
    assert np.diff(log["loss"]).max() < 1e-12


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("seed", seeds(1, 5, also=[3]))
def test_without_keypoints_it_is_pot(seed, kind):
    rng = np.random.default_rng(seed)
    a, b = (w / w.sum() for w in (rng.random(9) + 0.2, rng.random(7) + 0.2))
    (C1, C2), G = structures(rng, 9, 7, kind), rng.random((9, 7))
    args = a, b, C1, C2, G, []

    def is_fixed_point(P, reg):
        gradient = (gradient_by_definition(C1, C2, P) + G) / 2
        return np.allclose(ot.sinkhorn(a, b, gradient, reg), P, atol=1e-6)

    for G0 in (None, ot.emd(a, b, rng.random((9, 7)))):
        expected = ot.gromov.fused_gromov_wasserstein(G, C1, C2, a, b, alpha=0.7, G0=G0)
        assert_allclose(kpg.kpg_rl_gw(*args, alpha=0.7, G0=G0), expected, atol=1e-4)
    for reg in (0.3, 1.0):
        oscillates = (seed, kind, reg) == (3, "directed", 0.3)
        expected = ot.gromov.entropic_fused_gromov_wasserstein(
            G, C1, C2, a, b, epsilon=reg, max_iter=30 if oscillates else 1000
        )
        P = kpg.kpg_rl_gw(*args, reg=reg)
        if oscillates:
            # POT's full steps oscillate here, so its plan is no stationary point to agree with.
            assert not is_fixed_point(expected, reg) and is_fixed_point(P, reg)
        else:
            assert_allclose(P, expected, atol=1e-7)
    expected = ot.gromov.partial_fused_gromov_wasserstein(G, C1, C2, a, b, m=0.6)
    assert_allclose(kpg.partial_kpg_rl_gw(*args, 0.6), expected, atol=1e-4)
    expected = ot.gromov.entropic_partial_gromov_wasserstein(
        C1, C2, a, b, reg=1.0, m=0.6, tol=1e-10
    )
    assert_allclose(kpg.partial_kpg_rl_gw(*args, 0.6, alpha=1, reg=1.0), expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_theorem_a2_zero_only_on_an_isomorphic_copy(seed):
    rng = np.random.default_rng(seed)
    X, order = rng.normal(size=(15, 3)), rng.permutation(15)
    right = [(order[j], j) for j in range(4)]
    wrong = [(order[j], 3 - j) for j in range(4)]

    def divergence(Y, K):
        C1, C2 = ot.dist(X, metric="euclidean"), ot.dist(Y, metric="euclidean")
        return kpg.kpg_rl_gw2([], [], C1, C2, kpg.guiding_matrix(X, Y, K), K)

    assert 0 <= divergence(X[order], right) < 1e-14
    assert divergence(X[order], wrong) > 1e-3 and divergence(X[order] ** 2, right) > 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_a_graph_against_itself_gives_exactly_zero(seed):
    A = structures(np.random.default_rng(seed), 14, 14, "graph")[0]
    assert kpg.kpg_rl_gw2([], [], A, A, 0 * A, [(0, 0)], G0=np.eye(14) / 14) == 0
    assert kpg.kpg_rl_gw2([], [], A, A, 1 - np.eye(14), [(0, 0)], alpha=1) == 0


@pytest.mark.parametrize("reg", [0, 0.01])
def test_mass_and_units(rng, reg):
    (C1, C2), G, K = structures(rng, 10, 8), rng.random((10, 8)) / 10, [(1, 2), (3, 0)]
    a, b = ot.unif(10), ot.unif(8)
    P = kpg.kpg_rl_gw(a, b, C1, C2, G, K, reg=reg)
    assert_allclose(
        kpg.kpg_rl_gw(50 * a, 50 * b, C1, C2, 50 * G, K, reg=50 * reg), 50 * P, atol=1e-6
    )
    small = kpg.kpg_rl_gw(a, b, 1e-6 * C1, 1e-6 * C2, 1e-12 * G, K, reg=1e-12 * reg)
    assert_allclose(small, P, atol=1e-8)
    assert_allclose(kpg.kpg_rl_gw(a, b, C1 + 1e4, C2 + 1e4, G - 5, K, reg=reg), P, atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_the_default_start_is_the_better_of_two(seed):
    rng = np.random.default_rng(seed)
    args = [], [], *structures(rng, 12, 12), rng.random((12, 12)), [(0, 0)]
    starts = (kpg.kpg_rl([], [], None, args[4], args[5], reg=reg) for reg in (None, 1e15))
    values = [kpg.kpg_rl_gw2(*args, alpha=0.95, G0=G0) for G0 in starts]
    assert_allclose(kpg.kpg_rl_gw2(*args, alpha=0.95), min(values))


def test_a_start_must_be_feasible_up_to_rounding(rng):
    a, K = ot.unif(7), [(0, 1)]
    args = a, a, *structures(rng, 7, 7), rng.random((7, 7)), K
    P = kpg.kpg_rl_gw(*args)
    assert_coupling(kpg.kpg_rl_gw(*args, G0=np.float32(P)), a, a, K)
    for G0 in (np.outer(a, a), 2 * P, -P, P[1:]):
        with pytest.raises(ValueError, match="G0"):
            kpg.kpg_rl_gw(*args, G0=G0)


@pytest.mark.parametrize("reg", [None, 0.005])
def test_running_out_of_steps_is_reported(rng, reg):
    a = ot.unif(30)
    args = a, a, *structures(rng, 30, 30), np.zeros((30, 30)), [(0, 0)]
    with pytest.warns(kpg.ConvergenceWarning, match="gap"):
        P, log = kpg.kpg_rl_gw(*args, reg=reg, numItermax=1, log=True)
    assert not log["converged"] and log["niter"] == 1
    assert_coupling(P, a, a, [(0, 0)])


def test_a_huge_finite_wall_is_a_mask(rng):
    args, G = ([], [], *structures(rng, 15, 15)), rng.random((15, 15)) / 50
    forbidden = rng.random(G.shape) < 0.2
    P, log = kpg.kpg_rl_gw(*args, np.where(forbidden, 1e30, G), [], log=True)
    assert not P[forbidden].any() and log["gap"] < 1e-10
    assert_allclose(log["loss"][-1], log["cost"])


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_large_structures_of_low_and_of_full_rank(rng, metric):
    X, order, a = rng.normal(size=(620, 3)), rng.permutation(620), ot.unif(620)
    Y = X[order] + 0.01 * rng.normal(size=X.shape)
    C1, C2 = (C / C.max() for C in (ot.dist(X, metric=metric), ot.dist(Y, metric=metric)))
    G = ot.dist(X, Y)
    P, log = kpg.kpg_rl_gw(a, a, C1, C2, G, [], alpha=0.99, log=True)
    expected = ot.gromov.fused_gromov_wasserstein2(G, C1, C2, alpha=0.99, tol_abs=0)
    assert_coupling(P, a, a, [])
    assert_allclose(log["cost"], expected, rtol=1e-6)


POT_FORMS = {  # the options, and the solver of POT's that they lead to
    "balanced": ({}, "gromov.fused_gromov_wasserstein"),
    "masked": ({"mask": True}, "optim.generic_conditional_gradient"),
    "partial": ({"m": True}, "optim.generic_conditional_gradient"),
    "partial and masked": ({"m": True, "mask": True}, "optim.generic_conditional_gradient"),
    "entropic": ({"reg": True}, "gromov.entropic_fused_gromov_wasserstein"),
    "entropic and masked": (
        {"reg": True, "mask": True},
        "gromov.entropic_fused_gromov_wasserstein",
    ),
}


@pytest.mark.parametrize("form", POT_FORMS)
@pytest.mark.parametrize("seed", [0, 2, 3, 10, 22])
def test_pots_solvers_reach_stationary_points_of_the_same_problem(seed, form, monkeypatch):
    """The weights are unequal, and their total is 1e-3, 1 or 50.

    On about a fifth of the directed problems POT zigzags or oscillates. The next test has two.
    """
    asked, path = POT_FORMS[form]
    p = draw(seed, size=14, masked="mask" in asked)
    C1, C2 = structures(p.rng, *p.G.shape, KINDS[seed % 3])
    alpha, mass = [0.5, 1, 0.9, 0.2][seed % 4], p.a.sum()
    args, options = (p.a, p.b, C1, C2, p.G, p.K), {"mask": p.mask}
    solve, linear = kpg.kpg_rl_gw, reference.kpg_rl
    if "reg" in asked:
        options["reg"] = 0.3 * (1 + mass)
    if "m" in asked:
        options["m"] = min(0.6 * sum(max(p.a[i], p.b[j]) for i, j in p.K) + 0.4 * mass, mass)
        solve, linear = kpg.partial_kpg_rl_gw, reference.partial_kpg_rl
    spy = mock.Mock(wraps=operator.attrgetter(path)(ot))
    monkeypatch.setattr(f"ot.{path}", spy)
    monkeypatch.setattr(Descent, "run", None)  # our own steps must not finish the work
    P, log = solve(*args, alpha=alpha, method="pot", log=True, **options)
    assert spy.called and log["converged"]
    if "m" in asked:
        assert_partial_coupling(P, p.a, p.b, p.K, options["m"], p.mask)
    else:
        assert_coupling(P, p.a, p.b, p.K, p.mask)
    size = mass * (1 + mass)
    cost = alpha * gw_by_definition(C1, C2, P) + (1 - alpha) * np.sum(P * p.G)
    assert_allclose(log["cost"], cost, atol=1e-12 * size)
    gradient = alpha * gradient_by_definition(C1, C2, P) + (1 - alpha) * p.G
    target = linear(p.a, p.b, None, gradient, p.K, **options)
    if "reg" in asked:
        assert_allclose(P, target, atol=1e-4 * mass)
    else:
        assert np.sum(gradient * (P - target)) <= 1e-8 * size
    monkeypatch.undo()
    assert_allclose(solve(*args, alpha=alpha, G0=P, **options), P, atol=1e-6 * mass)


@pytest.mark.parametrize("entropic", [False, True])
def test_where_pot_does_not_converge_it_says_so_and_the_default_does(entropic):
    p = draw(16, size=14, masked=False)
    args = p.a, p.b, *structures(p.rng, *p.G.shape, "directed"), p.G, p.K
    options = {"reg": 0.3 * (1 + p.a.sum()) * entropic, "log": True}
    with pytest.warns(kpg.ConvergenceWarning, match='gap.*method="auto"'):
        assert not kpg.kpg_rl_gw(*args, method="pot", numItermax=100, **options)[1]["converged"]
    assert kpg.kpg_rl_gw(*args, **options)[1]["converged"]


@pytest.mark.parametrize(
    "options",
    [{}, {"reg": 0.005}, {"mask": 1 - np.eye(30)[::-1]}],
    ids=["exact", "entropic", "masked"],
)
def test_pot_stopping_early_is_reported(rng, options):
    args = [], [], *structures(rng, 30, 30), np.zeros((30, 30)), [(0, 0)]
    with pytest.warns(kpg.ConvergenceWarning, match="gap"):
        _, log = kpg.kpg_rl_gw(*args, method="pot", numItermax=1, log=True, **options)
    assert not log["converged"]


def test_pot_has_no_entropic_partial_form(rng):
    args = [], [], *structures(rng, 5, 5), np.zeros((5, 5)), []
    with pytest.raises(ValueError, match="method must be one of.*got 'pot'"):
        kpg.partial_kpg_rl_gw(*args, 0.5, reg=0.1, method="pot")
