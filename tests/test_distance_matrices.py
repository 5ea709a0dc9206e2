"""Missing, infinite and undefined distances and costs."""

import jax.experimental.sparse
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from scipy.spatial import distance
from scipy.spatial.distance import cdist

import pot_kpg as kpg
from pot_kpg.geometry._metrics import read_metric

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant)")
X = np.random.default_rng(0).normal(size=(12, 3))
C, K = cdist(X, X), [(0, 0), (1, 1), (2, 2)]
FORMATS = {
    "csr": scipy.sparse.csr_matrix,
    "dok": scipy.sparse.dok_array,
    "torch coo": lambda A: torch.tensor(A).to_sparse(),
    "torch csr": lambda A: torch.tensor(A).to_sparse_csr(),
    "jax coo": jax.experimental.sparse.BCOO.fromdense,
    "jax csr": jax.experimental.sparse.BCSR.fromdense,
    "pandas": lambda A: pd.DataFrame(A).astype(pd.SparseDtype(float, 0)),
}
every_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)


@every_format
def test_a_missing_cost_is_refused(form):
    for call in (
        lambda S: kpg.kpg_rl([], [], None, S, K),
        lambda S: kpg.partial_kpg_rl([], [], S, C, K),
        lambda S: kpg.kpg_rl_gw([], [], C, C, S, K),
        lambda S: kpg.ipot([], [], S),
    ):
        with pytest.raises(ValueError, match=r"is sparse.*\+inf"):
            call(form(C))


@every_format
def test_a_missing_distance_is_refused_and_a_missing_diagonal_is_not(form):
    expected = kpg.guiding_matrix(C, C, K, metric="precomputed")
    assert_allclose(kpg.guiding_matrix(form(C), C, K, metric="precomputed"), expected, atol=1e-12)
    with pytest.raises(ValueError, match="Xt must hold every distance.*shortest_path"):
        kpg.solve_sample(C, form(C * (C.max() > C)), K, metric="precomputed")


@every_format
def test_sparse_points_and_adjacencies_have_zeros(form):
    points, links = X * (X > 0), (C < 1.5) * 1.0
    assert_allclose(
        kpg.guiding_matrix(form(points), X, K), kpg.guiding_matrix(points, X, K), 0, 1e-9
    )
    plans = [kpg.kpg_rl_gw([], [], A, links, C, K) for A in (form(links), links)]
    assert_allclose(*plans, atol=1e-12)


def test_a_sparse_tensor_that_stores_every_cost_is_solved():
    P = kpg.kpg_rl([], [], None, torch.tensor(C + 1).to_sparse(), K)
    assert_allclose(P, np.eye(12) / 12, atol=1e-15)


def test_a_callable_may_not_leave_distances_out():
    with pytest.raises(ValueError, match="callable metric gave a sparse matrix"):
        kpg.guiding_matrix(X, X, K, metric=lambda A, B: scipy.sparse.csr_array(cdist(A, B) > 1))


@pytest.mark.parametrize("options", [{}, {"model": "gw"}, {"lazy": True}], ids=str)
def test_an_infinite_distance_is_twice_the_largest_finite_one(convert, options):
    apart = np.not_equal.outer(*[np.arange(12) % 2] * 2)
    D = np.where(apart, np.inf, C)
    finite = np.where(apart, 2 * C[~apart].max(), C)
    G = kpg.guiding_matrix(convert(D), D, K, metric="precomputed")
    assert_allclose(
        G, kpg.guiding_matrix(finite, finite, K, metric="precomputed", rho=0.05), 0, 1e-9
    )
    plan = kpg.solve_sample(convert(D), D, K, metric="precomputed", **options).plan
    assert_allclose(plan, np.eye(12) / 12, atol=1e-12)
    with pytest.warns(UserWarning, match="rows 1, 3, 5, 7, 9, 11 are infinitely far"):
        kpg.guiding_matrix(D, C, [(0, 0), (2, 2)], metric="precomputed")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("metric", "value", "cause"),
    [("cosine", 0, "zero"), ("correlation", 0.1, "constant"), ("braycurtis", 0, "zero")],
)
def test_a_row_without_distances_is_named(metric, value, cause, lazy):
    points = np.where(np.arange(12)[:, None] == 7, value, abs(X))
    with pytest.raises(ValueError, match=f"[Rr]ow 7 of Xt.*{cause}"):
        kpg.solve_sample(abs(X), points, K, metric=metric, lazy=lazy)


def test_every_short_form_of_scipys_is_known():
    """It reads SciPy's private list, and fails if that changes or goes."""
    for alias, metric in distance._METRIC_ALIAS.items():
        assert read_metric(alias.upper()) == metric.canonical_name


def test_spellings_behave_alike():
    loud = {"metric": "SQE", "model": "KP", "divergence": "JS", "method": "Landmarks"}
    quiet = {"model": "kp", "method": "landmarks"}
    assert (
        kpg.solve_sample(X, X + 1, K, **loud).value == kpg.solve_sample(X, X + 1, K, **quiet).value
    )
    with pytest.raises(ValueError, match="depends on all points"):
        kpg.solve_sample(X, X, K, metric="Mah", lazy=True)
