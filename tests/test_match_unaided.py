"""`match` without any evidence finds its own keypoints, or says that it cannot."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group
from surfaces import creature, misses

import pot_kpg as kpg


def clustered(rng):
    return 2 * rng.normal(size=(6, 12))[rng.integers(6, size=200)] + rng.normal(size=(200, 12))


def thinned(graph, rng):
    return kpg.Graph(nx.to_numpy_array(graph) * (lambda M: M * M.T)(rng.random((150, 150)) < 0.97))


def test_turned_and_noisy_points(rng):
    X, order = clustered(rng), rng.permutation(200)
    Y = X @ ortho_group.rvs(12, random_state=0) + 0.1 * rng.normal(size=X.shape)
    found = kpg.match(X, Y[order])
    assert np.mean(order[found.partner] == range(200)) > 0.98 and found.level == "items"
    assert found.keypoint_trust.shape == (0,) and not found.to_frame().given.any()


def test_two_samples_of_a_graphs_edges(rng):
    graph = nx.barabasi_albert_graph(150, 4, seed=0)
    found = kpg.match(thinned(graph, rng), thinned(graph, rng))
    assert np.mean(found.partner == range(150)) > 0.95 and found.level == "items"


def test_two_poses_of_a_shape():
    source, target = creature(500), creature(600, 1, bend=0.2)
    found = kpg.match(kpg.Mesh(*source[:2]), kpg.Mesh(*target[:2]))
    assert misses(found, source, target).mean() < 0.7 and found.level == "neighbourhoods"


def test_unrelated_sets_say_so(rng):
    graphs = (nx.barabasi_albert_graph(150, 3, seed=seed) for seed in (1, 2))
    for sides in (clustered(rng), clustered(rng)), graphs:
        with pytest.warns(UserWarning, match="not reliable. Without evidence"):
            found = kpg.match(*sides)
        assert found.level == "none" and found.confidence.max() < 0.1


def test_a_symmetric_graph_shares_its_confidence():
    assert_allclose(kpg.match(nx.path_graph(20), nx.path_graph(20)).confidence, 1 / 2)
    assert_allclose(kpg.match(nx.cycle_graph(20), nx.cycle_graph(20)).confidence, 1 / 20)


@pytest.mark.filterwarnings("ignore:The match is not reliable")
def test_a_symmetric_cloud_is_sure_of_no_image(rng):
    half = clustered(rng)[:100]
    X = np.r_[half, half * np.r_[-np.ones(6), np.ones(6)]]
    found = kpg.match(X, X @ ortho_group.rvs(12, random_state=0))
    assert np.mean(found.partner % 100 == np.arange(200) % 100) > 0.9
    assert np.quantile(found.confidence, 0.95) <= 0.5 and found.level != "items"
