"""Gromov-Wasserstein on factors agrees with POT's objective and with the solvers on matrices."""

import pickle
import tracemalloc

import numpy as np
import ot
import pytest
from cases import assert_coupling, assert_keeps_keypoints, two_views
from numpy.testing import assert_allclose

import pot_kpg as kpg

D = two_views(40, 30)


def matrices(data):
    found = ot.dist(data.Xs), ot.dist(data.Xt), kpg.guiding_matrix(data.Xs, data.Xt, data.K)
    return [C / C.max() for C in found]


def gradient(C1, C2, P):
    """Of GW at any marginals, by POT."""
    return ot.gromov.gwggrad(*ot.gromov.init_matrix(C1, C2, P.sum(1), P.sum(0)), P)


@pytest.mark.parametrize("reg", [None, 0.01])
@pytest.mark.parametrize(("mass", "alpha"), [(None, 0.5), (None, 1), (0.7, 0.5), (0.3, 0.99)])
def test_the_plan_is_stationary_and_has_the_value_reported(reg, mass, alpha):
    found = kpg.solve_sample(*D.args, model="gw", alpha=alpha, mass=mass, reg=reg, lazy=True)
    P, (C1, C2, G) = found.lazy_plan[:], matrices(D)
    assert found.converged
    assert_keeps_keypoints(P, D.a, D.b, D.K)
    assert_allclose(found.value_quad, alpha * np.vdot(P, gradient(C1, C2, P)) / 2, atol=1e-12)
    assert_allclose(found.value_linear, (1 - alpha) * np.vdot(P, G), atol=1e-9)
    assert_allclose(found.value, found.log["loss"][-1], atol=1e-12)
    cost = alpha * gradient(C1, C2, P) + (1 - alpha) * G
    best = kpg.partial_kpg_rl(D.a, D.b, None, cost, D.K, mass or 1, reg=reg)
    assert np.abs(best - P).sum() < 1e-6 if reg else np.vdot(P - best, cost) < 1e-9


@pytest.mark.parametrize("reg", [None, 0.003])
def test_a_minimum_inside_a_face_is_reached(reg):
    """Against a single point, the objective curves upwards along many steps of a partial plan."""
    rng = np.random.default_rng(1)
    Xs, Xt = rng.normal(size=(12, 1)), rng.normal(size=(9, 6))
    options = {"model": "gw", "alpha": 1, "mass": 0.15, "reg": reg}
    lazy = kpg.solve_sample(Xs, Xt, [], lazy=True, **options)
    P, (C1, C2) = lazy.lazy_plan[:], (C / C.max() for C in map(ot.dist, (Xs, Xt)))
    cost = gradient(C1, C2, P)
    best = kpg.partial_kpg_rl([], [], None, cost, [], 0.15, reg=reg)
    assert lazy.converged
    assert np.abs(best - P).sum() < 1e-6 if reg else np.vdot(P - best, cost) < 1e-9


@pytest.mark.parametrize(("lazy", "reg"), [(False, None), (True, None), (True, 0.02)])
def test_large_problems_reach_the_plan_of_the_solver_on_matrices(lazy, reg):
    data = two_views(600, 620)
    found = kpg.solve_sample(*data.args, model="gw", reg=reg, tol=reg and 1e-4, lazy=lazy)
    expected = kpg.kpg_rl_gw(data.a, data.b, *matrices(data), data.K, reg=reg)
    P = found.lazy_plan[:] if lazy else found.plan
    assert found.converged and np.abs(P - expected).sum() < (1e-3 if reg else 1e-9)
    assert_keeps_keypoints(P, data.a, data.b, data.K)


@pytest.mark.parametrize("reg", [None, 0.01])
def test_units_offsets_and_zero_weights_change_nothing(reg):
    a = np.where(np.arange(40) < 35, D.a, 0)
    weights, options = (7 * a / a.sum(), 7 * D.b), {"model": "gw", "reg": reg and 7 * reg}
    lazy = kpg.solve_sample(1e9 * D.Xs + 1e12, 1e-9 * D.Xt, D.K, *weights, lazy=True, **options)
    dense = kpg.solve_sample(D.Xs, D.Xt, D.K, *weights, **options)
    assert_coupling(pickle.loads(pickle.dumps(lazy)).lazy_plan[:], *weights, D.K)
    assert_allclose(lazy.value, dense.value, rtol=1e-7)


@pytest.mark.parametrize("reg", [None, 0.01])
def test_keypoints_may_hold_all_the_mass_and_a_side_may_be_one_point(reg):
    pairs = [(i, 2 - i) for i in range(3)]
    for given in ((D.Xs[:3], D.Xt[:3], pairs), (0 * D.Xs, D.Xt, [])):
        lazy, dense = (kpg.solve_sample(*given, model="gw", reg=reg, lazy=z) for z in (True, False))
        assert lazy.converged
        assert_allclose(lazy.value, dense.value, atol=1e-9)


@pytest.mark.parametrize("reg", [None, 0.01])
def test_too_few_steps_give_a_warning(reg):
    with pytest.warns(kpg.ConvergenceWarning):
        found = kpg.solve_sample(
            *D.args, model="gw", alpha=1, mass=0.7, reg=reg, lazy=True, max_iter=1
        )
    assert not found.converged and found.log["niter"] == 1


def test_memory_stays_below_one_matrix():
    data = two_views(3000, 3000)
    tracemalloc.start()
    result = kpg.solve_sample(*data.args, model="gw", reg=0.1, tol=1e-2, lazy=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged and peak < 8 * 3000**2
