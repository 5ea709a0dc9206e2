import pickle

import numpy as np
import ot
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

DATA = kpg.datasets.make_blobs(6, random_state=0)
Xs, Xt, K = DATA.Xs, DATA.Xt[:16], [pair for pair in DATA.K if pair[1] < 16]
G, M, C1, C2 = (
    C / C.max() for C in (kpg.guiding_matrix(Xs, Xt, K), ot.dist(Xs, Xt), ot.dist(Xs), ot.dist(Xt))
)
MODELS = [
    ({}, "kpg_rl", (None, G, K)),
    ({"model": "kp"}, "kpg_rl_kp", (M, G, K)),
    ({"model": "gw"}, "kpg_rl_gw", (C1, C2, G, K)),
    ({"mass": 0.6}, "partial_kpg_rl", (None, G, K, 0.6)),
    ({"model": "kp", "mass": 0.6}, "partial_kpg_rl", (M, G, K, 0.6)),
    ({"model": "gw", "mass": 0.6}, "partial_kpg_rl_gw", (C1, C2, G, K, 0.6)),
    ({"unbalanced": 0.5}, "unbalanced_kpg_rl", (None, G, K, 0.5)),
    ({"model": "kp", "unbalanced": (np.inf, 1)}, "unbalanced_kpg_rl", (M, G, K, (np.inf, 1))),
]


@pytest.mark.parametrize("reg", [None, 0.02])
@pytest.mark.parametrize(("options", "solver", "matrices"), MODELS)
def test_it_is_the_matrix_solver_in_any_units(options, solver, matrices, reg):
    scales = (1e160, 1e160) if options.get("model") == "kp" else (1e5, 1e-3)
    result = kpg.solve_sample(Xs * scales[0], Xt * scales[1], K, reg=reg, **options)
    assert isinstance(result, ot.utils.OTResult) and result.converged
    assert_allclose(result.value, getattr(kpg, solver + "2")([], [], *matrices, reg=reg), atol=1e-9)
    if reg:
        assert_allclose(result.plan, getattr(kpg, solver)([], [], *matrices, reg=reg), atol=1e-8)
    elif "unbalanced" not in options:
        assert_allclose(result.value, result.value_linear + (result.value_quad or 0))


def test_without_keypoints_it_is_pot():
    assert_allclose(kpg.solve_sample(Xs, Xt, [], model="kp").plan, ot.emd([], [], M), atol=1e-14)
    plan = kpg.solve_sample(C1, C2, [], model="gw", metric="precomputed").plan
    assert_allclose(plan, ot.gromov.gromov_wasserstein(C1, C2), atol=1e-14)


@pytest.mark.parametrize("model", ["rl", "kp", "gw"])
def test_the_result_pushes_pulls_and_pickles(convert, model):
    result = kpg.solve_sample(convert(np.float32(Xs)), convert(np.float32(Xt)), K, model=model)
    result, like = pickle.loads(pickle.dumps(result)), convert(np.float32(Xs))
    assert type(result.plan) is type(like) and result.plan.dtype == result.value.dtype == like.dtype
    P = np.asarray(result.plan)
    assert_allclose(result.push(Xs), P.T @ Xs, atol=1e-6)
    assert_allclose(result.pull(convert(np.arange(16))), P @ np.arange(16), atol=1e-6)
    assert_allclose(result.marginal_a, 1 / 18, rtol=1e-6)
    with pytest.raises(ValueError, match="v must have 18 rows"):
        result.push(Xt)


def test_no_convergence_is_reported():
    with pytest.warns(kpg.ConvergenceWarning):
        result = kpg.solve_sample(Xs, Xt, K, reg=1e-3, max_iter=2)
    assert not result.converged and result.status == "Not converged"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "kp", "Xt": Xt[:, :1]}, 'Xs has 2 and Xt has 1.*"rl".*"gw"'),
        ({"model": "kp", "metric": ("cosine", "euclidean")}, "one metric"),
        ({"model": "gw", "unbalanced": 1}, 'no solver for unbalanced= together with model="gw"'),
        ({"mass": 0.5, "unbalanced": 1}, "no solver for unbalanced= together with mass="),
        ({"model": "fgw"}, "model must be one of"),
        ({"mass": 2}, "mass=2 cannot be met"),
        ({"unbalanced": -1}, "unbalanced must be"),
        ({"max_iter": 0}, "max_iter"),
        ({"K": []}, "K is empty"),
        ({"a": [1, 2]}, "one weight for each"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        kpg.solve_sample(**{"Xs": Xs, "Xt": Xt, "K": K, **change})


def test_barycentric_map_is_pots_in_both_directions(convert):
    fitted = ot.da.SinkhornTransport(reg_e=1).fit(Xs=Xs, Xt=Xt)
    P = convert(fitted.coupling_)
    assert_allclose(kpg.barycentric_map(P, convert(Xt)), fitted.transform(Xs))
    assert_allclose(kpg.barycentric_map(P, Xs, inverse=True), fitted.inverse_transform(Xt=Xt))


def test_a_point_that_moves_no_mass_has_no_image():
    result = kpg.solve_sample(Xs, Xt, K, mass=0.5)
    mapped = kpg.barycentric_map(result, Xt)
    assert 0 < np.isnan(mapped).sum() < mapped.size
    assert_array_equal(np.isnan(mapped).any(1), result.plan.sum(1) == 0)
    assert_allclose(
        kpg.barycentric_map(scipy.sparse.coo_matrix(result.plan), Xt[:, 0]), mapped[:, 0]
    )
    with pytest.raises(ValueError, match="X must have 16 rows"):
        kpg.barycentric_map(result, Xs)
    with pytest.raises(ValueError, match="non-negative"):
        kpg.barycentric_map(-result.plan, Xt)
