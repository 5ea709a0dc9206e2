"""ipot and graph_ot, against POT and the definitions."""

import pickle

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_similarity

import pot_kpg as kpg


def graph(X, threshold=0.1):
    return np.maximum(cosine_similarity(X) - threshold, 0)


def four_index_sum(A, B, T):
    return np.einsum("ikjl,ij,kl", np.subtract.outer(A, B) ** 2, T, T)


@pytest.mark.parametrize("beta", [5e-324, 1e-12, 1e-4, 0.5, 1e6])
@pytest.mark.parametrize("seed", range(6))
def test_ipot_reaches_the_value_of_emd(seed, beta):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 40, 2)
    a, b = rng.dirichlet(np.ones(m)), rng.dirichlet(np.ones(n))
    M = rng.integers(0, 3, (m, n)) * 1.0 if seed % 3 == 0 else rng.random((m, n))
    unit, offset = 10.0 ** rng.integers(-6, 7), rng.integers(-20, 20)
    P, log = kpg.ipot(a, b, unit * (M + offset), beta=beta, log=True)
    assert log["converged"] and np.vdot(P, M) == pytest.approx(ot.emd2(a, b, M), abs=1e-8)
    assert np.abs(P.sum(1) - a).sum() + np.abs(P.sum(0) - b).sum() <= 1e-9


def test_ipot_tends_to_the_limit_of_algorithm_1(rng):
    M = rng.integers(0, 3, (6, 5))  # with many optimal plans
    T, sigma = np.ones((6, 5)), np.ones(5)
    for _ in range(3000):
        Q = np.exp(-M / 0.5) * T
        delta = 1 / (6 * Q @ sigma)
        sigma = 1 / (5 * Q.T @ delta)
        T = delta[:, None] * Q * sigma
    assert_allclose(kpg.ipot([], [], M), T, atol=1e-5)


def test_ipot_keeps_the_backend_and_honours_zeros_and_forbidden_pairs(rng, convert):
    M, a = rng.random((4, 5)), np.array([0.5, 0, 0.25, 0.25])
    M[0, M[0].argmin()] = np.inf
    P = kpg.ipot(convert(a), [], convert(M))
    assert type(P) is type(convert(M))
    assert_allclose(P, ot.emd(a, ot.unif(5), np.minimum(M, 100)), atol=1e-7)


def test_ipot_says_when_it_has_not_converged(rng):
    with pytest.warns(kpg.ConvergenceWarning):
        _, log = kpg.ipot([], [], rng.random((20, 20)), numItermax=5, log=True)
    assert not log["converged"]
    with pytest.raises(ValueError, match="beta must be"):
        kpg.ipot([], [], np.eye(2), beta=0)


@pytest.mark.parametrize("lam", [0, 0.3, 0.8, 1])
@pytest.mark.parametrize("seed", range(4))
def test_graph_ot_is_pots_fused_gromov_wasserstein(seed, lam):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(9, 3)), rng.normal(size=(7, 3))
    a, b = rng.dirichlet(np.ones(9)), rng.dirichlet(np.ones(7))
    C, A, B = 1 - cosine_similarity(X, Y), graph(X), graph(Y)
    result = kpg.graph_ot(X, Y, a, b, lam=lam)
    T = result.plan
    assert_allclose(T, ot.gromov.fused_gromov_wasserstein(C, A, B, a, b, alpha=1 - lam), atol=1e-9)
    assert_allclose([result.wd, result.gwd], [np.vdot(T, C), four_index_sum(A, B, T)])
    assert result.value == pytest.approx(lam * result.wd + (1 - lam) * result.gwd)
    assert result.value == pytest.approx(result.value_linear + result.value_quad)
    assert result.converged and (result.plan_gw == T).all()


def test_separate_plans_minimise_each_term_and_projections_give_the_cost_alone(rng):
    X, Y, x, y = (rng.normal(size=shape) for shape in [(8, 3), (6, 5), (8, 4), (6, 4)])
    result = kpg.graph_ot(X, Y, lam=0.3, shared=False, threshold=0.2, projections=(x, y))
    result = pickle.loads(pickle.dumps(result))
    assert result.wd == pytest.approx(ot.emd2([], [], 1 - cosine_similarity(x, y)))
    assert result.gwd == pytest.approx(four_index_sum(graph(X, 0.2), graph(Y, 0.2), result.plan_gw))
    assert result.gwd == pytest.approx(kpg.graph_ot(X, Y, lam=0, threshold=0.2).value)
    assert result.value == pytest.approx(0.3 * result.wd + 0.7 * result.gwd)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("K", [None, [(0, 1), (2, 0), (3, 3)]])
def test_graph_ot_gradients(rng, gradients, shared, K):
    def value(X, Y):
        return kpg.graph_ot(X, Y, shared=shared, K=K).value

    X, Y, dX, dY = (rng.normal(size=(n, 3)) for n in (6, 5, 6, 5))
    gX, gY = gradients(value, X, Y)
    slope = (value(X + 1e-5 * dX, Y + 1e-5 * dY) - value(X - 1e-5 * dX, Y - 1e-5 * dY)) / 2e-5
    assert np.vdot(gX, dX) + np.vdot(gY, dY) == pytest.approx(slope, abs=1e-5)


def test_zero_tokens_and_units(rng, gradients):
    X, Y = rng.normal(size=(5, 3)), rng.normal(size=(4, 3))
    X[1] = 0
    result = kpg.graph_ot(X * [[1e200], [1], [1e-200], [3], [1]], Y.tolist())
    assert result.wd == pytest.approx(np.vdot(result.plan, 1 - cosine_similarity(X, Y)))
    assert result.gwd == pytest.approx(four_index_sum(graph(X), graph(Y), result.plan))
    (gradient,) = gradients(lambda X: kpg.graph_ot(X, Y).value, X)
    assert np.isfinite(gradient).all() and not gradient[1].any()


def test_keypoints_are_pinned_and_guide_the_other_tokens(rng):
    X, order = rng.normal(size=(30, 4)), rng.permutation(30)
    Y = (X @ np.linalg.qr(rng.normal(size=(4, 4)))[0])[order]  # so the cross cost misleads
    K = [(order[j], j) for j in range(5)]
    plain, pinned, guided = (
        kpg.graph_ot(X, Y, lam=0.1, **more).plan for more in ({}, {"K": K, "guidance": 0}, {"K": K})
    )
    assert_array_equal([[T[i, j] for i, j in K] for T in (pinned, guided)], 1 / 30)
    right = [(T.argmax(0) == order)[5:].mean() for T in (plain, pinned, guided)]
    assert right[0] < 0.3 and right[1] < right[2] and right[2] > 0.8
    assert kpg.graph_ot(X, Y, K=[(3, 4)]).plan[3, 4] == 1 / 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Xt": np.ones((3, 5))}, "Xs and Xt have 2 and 5. Pass projections"),
        ({"Xs": [[np.nan, 1]]}, r"Xs\[0, 0\] is NaN"),
        ({"lam": 2}, "lam must be"),
        ({"shared": "False"}, "shared must be True or False"),
        ({"threshold": 3}, "threshold must be"),
        ({"projections": np.ones((2, 2))}, "projections must be the pair"),
        ({"projections": (np.ones((2, 4)), np.ones((4, 4)))}, "a row for each token"),
        ({"K": [(0, 3)]}, "range 0 to 2"),
        ({"a": [1, 1]}, "same total mass"),
    ],
)
def test_graph_ot_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        kpg.graph_ot(**{"Xs": np.eye(2), "Xt": np.ones((3, 2))} | arguments)
