"""Pictures of a `Matching` show what it found."""

import io

import networkx as nx
import numpy as np
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from views import encoded

import pot_kpg as kpg
from pot_kpg import plot

D = encoded(np.random.default_rng(0), 120, hidden=6)


@pytest.fixture(scope="module")
def found():
    return kpg.match(D.source, D.target, [*D.K, (0, D.truth[1])])


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)


def offsets(collection):
    return np.asarray(collection.get_offsets())


def test_points_get_the_plan_and_the_pairs_that_were_given(found, ax):
    plot.matching(found, D.source, D.target, ax=ax)
    other = plot.matching(found.plan, D.source, D.target, ax=Figure().subplots())
    assert_allclose(ax.collections[0].get_segments(), other.collections[0].get_segments())
    assert len(ax.lines) == len(D.K) + 1 and not other.lines


def test_a_heatmap_shows_the_plan(found, ax):
    image = plot.heatmap(found, ax=ax).images[0].get_array()
    other = plot.heatmap(found.plan, ax=Figure().subplots()).images[0].get_array()
    assert_allclose(image, other)


def test_graphs_get_their_edges_and_names_with_partners_in_like_places(ax, rng):
    source = nx.relabel_nodes(nx.frucht_graph(), "abcdefghijkl".__getitem__)  # no symmetry
    target = nx.Graph((u.upper(), v.upper()) for u, v in rng.permutation(list(source.edges)))
    plot.matching(kpg.match(source, target, {"a": "A"}), source, target, ax=ax)
    places = {text.get_text(): np.array(text.xy) for text in ax.texts if hasattr(text, "xy")}
    assert set(places) == {*source, *target}
    assert np.ptp([places[node.upper()] - places[node] for node in source], axis=0).max() < 1e-6
    for graph, lines in zip((source, target), ax.collections[2::2], strict=True):
        drawn = {frozenset(map(tuple, segment)) for segment in lines.get_segments()}
        assert drawn == {frozenset(tuple(places[node]) for node in edge) for edge in graph.edges}


def test_a_graph_with_other_nodes_is_refused():
    graph = nx.relabel_nodes(nx.frucht_graph(), str)
    with pytest.raises(ValueError, match="Xt has other nodes"):
        plot.matching(kpg.match(graph, graph, {"0": "0"}), graph, nx.relabel_nodes(graph, repr))


def test_a_turned_mesh_gets_the_sources_colours_and_stands_as_it_does(ax, rng):
    V = rng.normal(size=(150, 3))
    V *= [1, 2, 3] / np.linalg.norm(V, axis=1, keepdims=True)
    F, order = ConvexHull(V).simplices, rng.permutation(150)
    turned = Rotation.random(random_state=0).apply(V)[order]
    meshes = kpg.Mesh(V, F), kpg.Mesh(turned, order.argsort()[F])
    found = kpg.match(*meshes, list(enumerate(order.argsort()[:5])))
    ours, theirs = plot.matching(found, *meshes, ax=ax).collections
    assert_allclose(ours.get_facecolors(), theirs.get_facecolors(), atol=0.03)
    assert np.ptp(ours.get_facecolors()[:, :3], axis=0).min() > 0.4


def test_the_embedding_is_drawn_by_class(found, ax):
    ys = (D.source[:, 0] > 0) * 1
    source, target = plot.embedding(found, ys=ys, ax=ax).collections
    for cloud, Z in zip((source, target), found.embed(), strict=True):
        assert_allclose(offsets(cloud), Z[:, :2])
    assert_array_equal((source.get_facecolors() == source.get_facecolors()[0]).all(1), ys == ys[0])
    assert_allclose(target.get_facecolors()[:, :3] - to_rgba("#888888")[:3], 0)


def test_the_confidence_is_drawn_with_the_suspect_pair_named(found, ax):
    plot.confidence(found, ax=ax)
    assert_array_equal(ax.patches[0].get_data().values, np.sort(found.confidence)[::-1])
    trusted, suspect = map(offsets, ax.collections)
    assert len(trusted) == len(D.K) and suspect[:, 1] == found.keypoint_trust[-1:]
    assert [text.get_text() for text in ax.texts] == [f"0, {D.truth[1]}"]


@pytest.mark.parametrize("draw", [plot.embedding, plot.confidence])
def test_a_plan_is_no_matching(draw):
    with pytest.raises(ValueError, match="the result of match"):
        draw(np.eye(3))
