"""The approximation keeps keypoints and marginals, and its value is that of its own plan."""

import numpy as np
import pytest
from cases import assert_coupling, assert_keeps_keypoints, assert_partial_coupling, two_views
from numpy.testing import assert_allclose
from scipy.special import rel_entr

import pot_kpg as kpg
from pot_kpg.solvers import _landmarks


@pytest.fixture
def data(monkeypatch):
    """With few cells, a plan that is small enough to look at is still an approximation."""
    monkeypatch.setattr(_landmarks, "CELLS", 150)
    return two_views(900, 700)


@pytest.mark.parametrize("reg", [None, 0.01])
@pytest.mark.parametrize("options", [{}, {"mass": 0.6}, {"unbalanced": 0.1}], ids=str)
def test_the_plan_is_feasible_and_nearly_optimal(data, reg, options):
    near, best = (
        kpg.solve_sample(*data.args, reg=reg, method=method, **options)
        for method in ("landmarks", "auto")
    )
    P, G = near.lazy_plan[:], kpg.guiding_matrix(data.Xs, data.Xt, data.K)
    if not options:
        assert_coupling(P, data.a, data.b, data.K)
    elif "mass" in options:
        assert_partial_coupling(P, data.a, data.b, data.K, 0.6)
    assert_keeps_keypoints(P, data.a, data.b, data.K)
    assert_allclose(near.value_linear, np.vdot(P, G / G.max()), rtol=1e-2)
    assert 1e-6 < near.value - best.value < 0.01
    assert_allclose(near.push(data.Xs), P.T @ data.Xs, atol=1e-14)


def test_the_entropy_is_that_of_the_whole_plan(data):
    near, best = (
        kpg.solve_sample(*data.args, reg=0.01, method=method) for method in ("landmarks", "auto")
    )
    # A balanced plan's objective exceeds the optimum by reg times its divergence from it.
    divergence = rel_entr(near.lazy_plan[:], best.plan).sum()
    assert_allclose(near.value - best.value, 0.01 * divergence, rtol=0.02)


def test_few_points_are_not_approximated():
    data = two_views(60, 50)
    near = kpg.solve_sample(*data.args, reg=0.01, method="landmarks")
    assert_allclose(near.lazy_plan[:], kpg.solve_sample(*data.args, reg=0.01).plan, atol=1e-7)


def test_few_points_have_a_cell_each():
    args, options = two_views(60, 50).args, {"reg": 0.01, "divergence": "kl_st"}
    near = kpg.solve_sample(*args, method="landmarks", **options)
    assert_allclose(near.lazy_plan[:], kpg.solve_sample(*args, **options).plan, atol=1e-10)


def test_a_sparse_plan_is_built_on_request_and_only_if_it_fits(rng, monkeypatch):
    X = np.vstack([np.eye(2), rng.integers(2, size=(12000, 2))])  # four cells a side
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.2")
    result = kpg.solve_sample(X, X, [(0, 0), (1, 1)], method="landmarks")
    assert_allclose(result.pull(np.ones(len(X))), 1 / len(X))
    with pytest.raises(kpg.TooLargeError, match=r"sparse plan.*push"):
        _ = result.sparse_plan
