"""Lazy results equal dense ones, which cvxpy checks, and hold no m x n array."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from cases import assert_coupling, assert_keeps_keypoints, two_views
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg.costs._extremes import largest_entry
from pot_kpg.costs._factored import FactoredCost
from pot_kpg.costs._scanner import Passes
from pot_kpg.solvers.entropic import _streaming

M, N = 640, 530  # more pairs than one block holds
VARIANTS = {
    "balanced": {},
    "partial": {"mass": 0.7},
    "unbalanced": {"unbalanced": 0.1},
    "semi-relaxed": {"unbalanced": (np.inf, 0.1)},
    "the other semi-relaxed": {"unbalanced": (0.1, np.inf)},
    "kl_st": {"divergence": "kl_st"},
    "kl_ts": {"divergence": "kl_ts"},
    "cityblock": {"metric": "cityblock"},
    "cosine": {"metric": ("cosine", "euclidean")},
    "diffusion": {"relation": "diffusion"},
    "kp": {"model": "kp", "alpha": 0.3},
}


@pytest.fixture(scope="module")
def data():
    return two_views(M, N)


@pytest.fixture(scope="module", params=[None, 0.01], ids=["exact", "entropic"])
def pair(request, data):
    return [kpg.solve_sample(*data.args, reg=request.param, lazy=lazy) for lazy in (True, False)]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("size", [(M, N), (N, M), (30, 20)], ids=str)
def test_entropic_plans_equal_the_dense_ones(variant, size):
    data = two_views(*size)
    lazy, dense = (
        kpg.solve_sample(*data.args, reg=0.01, lazy=lazy, **VARIANTS[variant])
        for lazy in (True, False)
    )
    assert lazy.converged and lazy.plan is None
    assert np.abs(lazy.lazy_plan[:] - dense.plan).sum() < 1e-6
    assert_allclose([lazy.value, lazy.value_linear], [dense.value, dense.value_linear], atol=1e-8)


@pytest.mark.parametrize("variant", ["balanced", "partial", "kl_st", "kp"])
def test_exact_plans_are_sparse_and_optimal(variant, data):
    lazy, dense = (
        kpg.solve_sample(*data.args, lazy=lazy, **VARIANTS[variant]) for lazy in (True, False)
    )
    assert lazy.converged and lazy.sparse_plan.nnz < M + N
    assert_allclose(lazy.value, dense.value, atol=1e-10)
    assert_allclose(lazy.plan, dense.plan, atol=1e-12)


@pytest.mark.parametrize("variant", ["balanced", "partial", "unbalanced"])
@pytest.mark.parametrize("reg", [0.05, 0.005, 3e-4])
def test_a_loose_tolerance_is_met_in_float64(variant, reg, data):
    options = {"reg": reg, **VARIANTS[variant]}
    lazy = kpg.solve_sample(*data.args, tol=1e-4, lazy=True, **options)
    P, best = lazy.lazy_plan[:], kpg.solve_sample(*data.args, **options)
    assert lazy.converged
    assert_keeps_keypoints(P, data.a, data.b, data.K)
    assert_allclose(lazy.marginal_a, P.sum(1), atol=1e-15)
    assert_allclose(lazy.marginal_b, P.sum(0), atol=1e-15)
    assert abs(lazy.value - best.value) < 1e-4
    if variant == "balanced":
        assert np.abs(P.sum(1) - data.a).sum() + np.abs(P.sum(0) - data.b).sum() <= 1e-4


def test_rows_of_very_different_scale_add_up_in_float32():
    data = two_views(700, 600)
    result = kpg.solve_sample(data.Xs, data.Xt, data.K, reg=0.005, tol=1e-4, lazy=True)
    assert result.log["niter"] < 15 and np.abs(result.marginal_b - 1 / 600).sum() < 1e-4


def test_a_plan_that_float32_got_wrong_is_finished_in_float64(data, monkeypatch):
    monkeypatch.setattr(_streaming, "_FLOAT32", 1e-16)  # trusts float32 far too long
    P = kpg.solve_sample(*data.args, reg=0.01, lazy=True).lazy_plan[:]
    assert_coupling(P, data.a, data.b, data.K)


@pytest.mark.parametrize("tol", [1e-9, 3e-6], ids=["stalls", "believes it is done"])
def test_what_float32_cannot_do_is_finished_in_float64(data, tol, monkeypatch):
    monkeypatch.setattr(_streaming, "_FLOAT32", 1e-16)  # trusts float32 far too long
    P = kpg.solve_sample(*data.args, reg=0.002, tol=tol, max_iter=200, lazy=True).lazy_plan[:]
    assert np.abs(P.sum(1) - data.a).sum() + np.abs(P.sum(0) - data.b).sum() <= tol


def test_too_few_iterations_give_a_warning(data):
    with pytest.warns(kpg.ConvergenceWarning):
        assert not kpg.solve_sample(*data.args, reg=0.01, lazy=True, max_iter=2).converged


def test_values_move_as_under_the_dense_plan(pair, data):
    lazy, dense = pair
    for move in (
        lambda result: result.push(data.Xs),
        lambda result: result.pull(data.Xt[:, 0]),
        lambda result: kpg.barycentric_map(result, data.Xt),
        lambda result: kpg.barycentric_map(result, data.Xs, inverse=True),
        lambda result: kpg.metrics.matching_accuracy(result, data.Xt, data.ys, data.yt),
    ):
        assert_allclose(move(lazy), move(dense), atol=1e-5)


def assert_same(got, expected, atol=1e-9):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_allclose(got, expected, atol=atol)


KEYS = [3, -1, np.s_[2:9], np.s_[:, 5], np.s_[4, 7], [5, 1, 5], np.s_[..., 2], np.s_[3, [1, 2]]]
KEYS += [np.ix_([4, 2], [7, 1, 7]), np.s_[:3, [[1], [2]]], np.arange(M) < 5, np.s_[:0], ([], [])]


@pytest.mark.parametrize("key", [*KEYS, (np.arange(N), np.arange(N)[::-1])])
def test_indexing_is_that_of_an_array(pair, key):
    assert_same(pair[0].lazy_plan[key], pair[1].plan[key])


def test_arithmetic_is_that_of_an_array(pair, data):
    lazy, dense = pair[0].lazy_plan, pair[1].plan
    for operation in (
        lambda P: P[tuple(data.K.T)],
        lambda P: data.Xs.T @ P,
        lambda P: (2 * P)[:],
        lambda P: P @ scipy.sparse.eye_array(N, 3),
        lambda P: np.sum(P, axis=-1),
        lambda P: P.argmax(axis=1),
        lambda P: np.argmax(P, axis=0),
    ):
        assert_same(operation(lazy), operation(dense), atol=1e-8)
    with pytest.raises(IndexError):
        lazy[1, 2, 3]


@pytest.mark.parametrize("reg", [None, 0.01])
@pytest.mark.parametrize("divergence", ["js", "kl_st", "kl_ts"])
def test_nearly_equal_relations_do_not_cancel(divergence, reg, rng):
    X, Y = rng.normal(size=(2, 700, 5))
    options = {"K": np.c_[:4, :4], "rho": 300, "divergence": divergence, "reg": reg}
    lazy, dense = (kpg.solve_sample(X, Y, lazy=lazy, **options) for lazy in (True, False))
    assert_allclose(lazy.value, dense.value, rtol=1e-6)


def test_the_maximum_is_found_where_float32_cannot_see_it(rng):
    left, right = (np.c_[rng.random((600, 3)), np.full((600, 2), 3e3)] for _ in range(2))
    left[:, 3:] += rng.random((600, 1))
    matrix = FactoredCost(left, right * [1, 1, 1, 1, -1])
    assert largest_entry(matrix, Passes()) == divmod(matrix.toarray().argmax(), 600)


@pytest.mark.parametrize("lazy", [False, True])
def test_outliers_that_flatten_the_relations_are_named(lazy, data):
    Xt = data.Xt.copy()
    Xt[100, 0] = -99999
    with pytest.warns(UserWarning, match="largest distance in Xt.*diffusion"):
        kpg.solve_sample(data.Xs, Xt, data.K, reg=0.01, lazy=lazy)


def test_the_exact_solver_keeps_a_limit_on_its_pivots(data):
    with pytest.raises(RuntimeError, match="5 pivots"):
        kpg.solve_sample(*data.args, lazy=True, max_iter=5)


def test_a_result_pickles(pair):
    assert np.array_equal(pickle.loads(pickle.dumps(pair[0])).lazy_plan[:], pair[0].lazy_plan[:])


def test_tensors_give_tensors_and_gradients_are_refused(data):
    Xs, Xt = (torch.tensor(X, dtype=torch.float32) for X in (data.Xs, data.Xt))
    result = kpg.solve_sample(Xs, Xt, data.K, reg=0.01, lazy=True)
    assert result.value.dtype == result.push(Xs).dtype == torch.float32
    assert kpg.barycentric_map(result, Xt).dtype == torch.float32
    assert_allclose(result.value, kpg.solve_sample(Xs, Xt, data.K, reg=0.01).value, rtol=1e-5)
    with pytest.raises(ValueError, match="Xs"):
        kpg.solve_sample(Xs.requires_grad_(), Xt, data.K, reg=0.01, lazy=True)


@pytest.mark.parametrize("reg", [None, 0.01])
def test_copies_zero_weights_and_units_change_nothing(reg, data):
    Xs, a = data.Xs.copy(), data.a.copy()
    Xs[100:400], a[400:420] = Xs[100], 0
    a /= a.sum()
    lazy = kpg.solve_sample(
        1e9 * Xs + 1e10, data.Xt, data.K, 50 * a, 50 * data.b, reg=reg, lazy=True
    )
    dense = kpg.solve_sample(Xs, data.Xt, data.K, 50 * a, 50 * data.b, reg=reg)
    assert_coupling(lazy.lazy_plan[:], 50 * a, 50 * data.b, data.K)
    assert_allclose(lazy.value, dense.value, rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "gw", "metric": ("sqeuclidean", "euclidean")}, "gw.*'euclidean'"),
        ({"model": "gw", "method": "landmarks"}, "landmarks"),
        ({"model": "kp", "metric": "cosine"}, "cosine"),
        ({"mask": np.ones((M, N), bool)}, "mask"),
        ({"unbalanced": 1}, "without reg"),
        ({"divergence": "l1"}, "l1"),
        ({"metric": "mahalanobis"}, "mahalanobis"),
        ({"reg": 0.1, "method": "sinkhorn"}, "lazy"),
        ({"client": "tcp"}, "distributed.Client"),
    ],
)
def test_what_has_no_lazy_form_is_refused_by_name(options, cause, data):
    with pytest.raises(ValueError, match=cause):
        kpg.solve_sample(*data.args, lazy=True, **options)


@pytest.mark.parametrize("options", [{"reg": 0.02, "tol": 1e-4}, {}], ids=["entropic", "exact"])
def test_memory_stays_below_one_matrix_of_float32(options):
    data = two_views(8000, 8000)
    tracemalloc.start()
    result = kpg.solve_sample(*data.args, lazy=True, **options)
    result.push(data.Xs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged and peak < 4 * 8000**2
