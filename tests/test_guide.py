import tracemalloc

import jax
import numpy as np
import ot
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from scipy.special import rel_entr, softmax

import pot_kpg as kpg
from pot_kpg.costs._scanner import Passes
from pot_kpg.geometry._diameter import farthest_pair

K = np.array([(3, 0), (0, 5), (7, 2), (5, 6)])
FORMULAS = {
    "js": lambda p, q: (rel_entr(2 * p, p + q) + rel_entr(2 * q, p + q)).sum(-1) / 4,
    "kl_st": lambda p, q: rel_entr(p, q).sum(-1),
    "kl_ts": lambda p, q: rel_entr(q, p).sum(-1),
    "l1": lambda p, q: np.abs(p - q).sum(-1),
    "l2": lambda p, q: np.linalg.norm(p - q, axis=-1),
}


def relations(X, keypoints, rho=0.1, metric="sqeuclidean"):
    C = cdist(X, X, metric)
    return softmax(-C[:, keypoints] / (rho * C.max()), axis=1)


def by_formula(Xs, Xt, K, divergence="js", **options):
    Rs, Rt = relations(Xs, K[:, 0], **options), relations(Xt, K[:, 1], **options)
    return FORMULAS[divergence](Rs[:, None], Rt[None])


@pytest.fixture
def points(rng):
    return rng.normal(size=(20, 5)), rng.normal(size=(15, 3))


@pytest.mark.parametrize("divergence", FORMULAS)
def test_divergences(points, convert, divergence):
    G = kpg.guiding_matrix(*map(convert, points), K, divergence=divergence)
    assert type(G) is type(convert(points[0]))
    assert_allclose(G, by_formula(*points, K, divergence), atol=1e-10)


@pytest.mark.parametrize("rho", [1e-5, 1e-3, 0.01, 0.03, 0.1, 1, 100])
@pytest.mark.parametrize("count", [2, 31, 150])
def test_js_is_accurate_at_any_temperature(rng, rho, count):
    Xs, Xt = rng.standard_t(3, size=(160, 4)), rng.normal(size=(150, 40))
    K = np.column_stack([rng.permutation(150)[:count] for _ in range(2)])
    G = kpg.guiding_matrix(Xs, Xt, K, rho=rho)
    assert G.min() >= 0
    assert_allclose(G, by_formula(Xs, Xt, K, rho=rho), atol=1e-10, rtol=0)


def test_js_without_float64(points):
    with jax.enable_x64(False):
        G = kpg.guiding_matrix(*map(jax.numpy.asarray, points), K)
    assert G.dtype == "float32"
    assert_allclose(G, by_formula(*points, K), atol=2e-6)


def test_an_outlier_without_float64(points):
    Xs, Xt = (np.float32(np.vstack([X, X[:1] + 1000])) for X in points)
    with jax.enable_x64(False):
        G = kpg.guiding_matrix(jax.numpy.asarray(Xs), Xt, K, metric="euclidean")
    expected = by_formula(Xs, Xt, K, metric="euclidean")
    assert_allclose(G, expected, atol=0.01 * expected.max())


@pytest.mark.parametrize("divergence", FORMULAS)
def test_finite_where_relations_underflow(points, divergence):
    assert np.isfinite(kpg.guiding_matrix(*points, K, rho=1e-8, divergence=divergence)).all()


@pytest.mark.parametrize("divergence", FORMULAS)
def test_no_array_of_pairs_by_keypoints(rng, divergence):
    X, K = rng.normal(size=(1200, 5)), [(k, k) for k in range(31)]
    tracemalloc.start()
    G = kpg.guiding_matrix(X, X[:, :3], K, divergence=divergence)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * G.nbytes


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "chebyshev", "seuclidean"])
def test_metrics(points, metric):
    G = by_formula(*points, K, metric=metric)
    assert_allclose(kpg.guiding_matrix(*points, K, metric=metric), G, atol=1e-10)
    C = cdist(points[0], points[0], metric)
    assert_allclose(
        kpg.guiding_matrix(C, points[1], K, metric=("precomputed", metric)), G, atol=1e-10
    )


def test_a_rho_for_each_side(points):
    Rs, Rt = relations(points[0], K[:, 0], 0.05), relations(points[1], K[:, 1], 0.5)
    G = kpg.guiding_matrix(*points, K, rho=(0.05, 0.5))
    assert_allclose(G, FORMULAS["js"](Rs[:, None], Rt[None]), atol=1e-10)


@pytest.mark.parametrize("function", [FORMULAS["l1"], lambda X, Y: cdist(X, Y, "cityblock")])
def test_callables_of_vectors_and_of_matrices(points, function):
    G = kpg.guiding_matrix(*points, K, metric=function, divergence=function)
    assert_allclose(G, by_formula(*points, K, "l1", metric="cityblock"))


def test_the_gw_divergence_is_pots(points):
    Xs, Xt = points[0][:8], points[1][:7]
    G = kpg.guiding_matrix(Xs, Xt, K, rho=0.5, divergence="gw")
    C1, C2 = (C / C.max() for C in (cdist(X, X) for X in (Xs[K[:, 0]], Xt[K[:, 1]])))
    Rs, Rt = relations(Xs, K[:, 0], 0.5), relations(Xt, K[:, 1], 0.5)
    expected = [[ot.gromov_wasserstein2(C1, C2, p.copy(), q.copy()) for q in Rt] for p in Rs]
    assert_allclose(G, expected, atol=1e-9)
    with pytest.raises(ValueError, match="limited to 20,000"):
        kpg.guiding_matrix(np.eye(200), np.eye(200), K, divergence="gw")


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_units_offsets_and_sparsity_do_not_matter(points, metric):
    Xs, Xt = points
    G = kpg.guiding_matrix(Xs, Xt, K, metric=metric)
    assert_allclose(kpg.guiding_matrix(Xs * 1e-200, Xt * 1e200, K, metric=metric), G, atol=1e-12)
    assert_allclose(kpg.guiding_matrix(Xs + 1e7, Xt, K[::-1], metric=metric), G, atol=1e-7)
    assert_allclose(kpg.guiding_matrix(scipy.sparse.csr_array(Xs), Xt, K, metric=metric), G)


def test_identical_points_have_uniform_relations(points):
    expected = FORMULAS["js"](np.full(4, 0.25), relations(points[1], K[:, 1]))
    with pytest.warns(UserWarning, match="All rows of Xs have the same relation"):
        G = kpg.guiding_matrix(np.ones((9, 2)), points[1], K)
    assert_allclose(G, [expected] * 9, atol=1e-10)


@pytest.mark.parametrize("divergence", [*FORMULAS, "gw"])
def test_one_keypoint_is_no_guide(points, divergence):
    with pytest.warns(UserWarning, match="single keypoint.*no information"):
        assert not kpg.guiding_matrix(*points, K[:1], divergence=divergence).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": []}, "K is empty"),
        ({"K": [(0, 15), (1, 1)]}, r"\(0, 15\)"),
        ({"Xs": np.full((20, 2), np.nan)}, r"Xs\[0, 0\] is NaN"),
        ({"Xt": np.zeros(15)}, "Xt must be a non-empty 2-D"),
        ({"rho": 0}, "rho"),
        ({"rho": (1, 2, 3)}, "rho"),
        ({"divergence": "kl"}, "divergence must be one of.*kl_st"),
        ({"divergence": lambda p, q: np.nan}, "divergence"),
        ({"divergence": lambda p, q: p - q}, "callable divergence"),
        ({"metric": "nearby"}, "metric.*nearby"),
        ({"metric": "precomputed"}, "square"),
        ({"Xs": -np.ones((20, 20)), "metric": ("precomputed", "cosine")}, "not negative"),
        ({"Xs": np.zeros((20, 2)), "metric": "cosine"}, "Xs.*NaN"),
    ],
)
def test_bad_input(points, change, message):
    with pytest.raises(ValueError, match=message):
        kpg.guiding_matrix(**{"Xs": points[0], "Xt": points[1], "K": K, **change})


@pytest.mark.parametrize("kind", ["isotropic", "few axes", "sphere", "two points", "far off"])
@pytest.mark.parametrize("features", [3, 200])
def test_the_bounds_never_rule_out_the_farthest_pair(kind, features, rng):
    X = rng.normal(size=(900, features))
    X = {
        "isotropic": X,
        "few axes": X / np.arange(1, features + 1),
        "sphere": X / np.linalg.norm(X, axis=1, keepdims=True),
        "two points": X[rng.integers(2, size=900)],
        "far off": X + 1e6,
    }[kind]
    i, j = farthest_pair(X.__getitem__, len(X), Passes())
    assert_allclose(np.linalg.norm(X[i] - X[j]), pdist(X).max(), rtol=1e-12)
