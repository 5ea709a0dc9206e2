"""The search for nearest rows, against brute force."""

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pot_kpg.costs import _search
from pot_kpg.costs._scanner import Passes
from pot_kpg.costs._search import nearest
from pot_kpg.geometry._neighbours import NeighbourGraph


@pytest.fixture
def indexed(monkeypatch):
    for name in ("_FEWEST_QUERIES", "_FEWEST_ROWS", "_SHARED_FROM"):
        monkeypatch.setattr(_search, name, 1000)


def problem(d, n=3000):
    rng = np.random.default_rng(d)
    rows = rng.normal(size=(30, d))[rng.integers(30, size=n)] + rng.normal(size=(n, d))
    return rows[rng.permutation(n)] + 0.5 * rng.normal(size=(n, d)), rows


@pytest.mark.parametrize(("d", "n", "count"), [(2, 500, 4), (20, 500, 4), (20, 3, 5), (3, 2, 5)])
def test_the_exact_forms_equal_brute_force(d, n, count):
    queries, rows = problem(d, n)
    found, squares = nearest(queries, rows, count)
    every = cdist(queries, rows, "sqeuclidean")
    assert_array_equal(found, every.argsort(1)[:, :count])
    assert_allclose(squares, np.sort(every)[:, :count], atol=1e-9)


@pytest.mark.parametrize("d", [7, 33, 200, 301])
def test_an_index_finds_the_nearest_and_reports_true_distances(indexed, d):
    queries, rows = problem(d)
    found, squares = nearest(queries, rows, 5)
    every = cdist(queries, rows, "sqeuclidean")
    assert np.mean(found[:, 0] == every.argmin(1)) > 0.95
    assert_allclose(squares, np.take_along_axis(every, found, 1), rtol=1e-4)
    assert (np.diff(squares) >= 0).all() and (np.diff(np.sort(found)) > 0).all()


def test_lists_that_hold_too_few_rows_still_give_a_full_answer(indexed):
    queries, rows = problem(16, 1200)
    found, squares = nearest(queries, rows, 200, regret=1)
    assert (found >= 0).all() and np.isfinite(squares).all()


def test_workers_find_what_one_process_finds(indexed):
    queries, rows = problem(16, 5000)
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None) as c:
        shared = nearest(queries, rows, 3, Passes(c))
    assert_array_equal(shared[0], nearest(queries, rows, 3)[0])


def test_a_large_neighbour_graph_has_the_links_of_the_exact_one(monkeypatch):
    rows = problem(12)[1]
    exact = NeighbourGraph(rows).links(5).sign()
    monkeypatch.setattr("pot_kpg.geometry._neighbours.is_indexed", lambda m, n: True)
    monkeypatch.setattr(_search, "_FEWEST_ROWS", 1000)
    found = NeighbourGraph(rows).links(5).sign()
    assert (exact * found).nnz > 0.9 * exact.nnz and not found.diagonal().any()
