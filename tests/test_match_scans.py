"""`match` on surfaces as they come: cut, without faces, with wrong landmarks; and their maps."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.transform import Rotation
from surfaces import Shape, creature, match, misses, moved, nearest, pairs, part, poses, sphere

import pot_kpg as kpg
from pot_kpg.geometry._mesh import Surface

TURN = Rotation.from_rotvec([1, 2, -0.5]).as_matrix()


def nodes(*arguments):
    return Surface("", kpg.Mesh(*arguments)).nodes


def exact_images(source, target, bend=0.4):
    """Of the source's vertices on a target from `poses`, by its nearest in a dense sample."""
    dense = moved(creature(20_000, bend=bend), np.random.default_rng(0))
    return dense.vertices[KDTree(dense.spots).query(source.spots)[1]]


@pytest.fixture(scope="module")
def scanned():
    """An uneven, noisy and cut scan, a whole mesh in another pose, and positions on both."""
    rng, dense = np.random.default_rng(0), creature(4000, 5)
    kept = (rng.random(4000) < 0.25 + 0.15 * dense.spots[:, 1]) & (dense.spots[:, 0] > -0.3)
    scan = Shape(
        dense.vertices[kept] + 0.01 * rng.normal(size=(kept.sum(), 3)), None, dense.spots[kept]
    )
    target, rows = poses(0)[1], pairs(scan, scan)[:, 0]
    anchors = scan.vertices[rows] + 0.02, exact_images(scan, target)[rows]
    return scan, target, kpg.match(kpg.Mesh(scan.vertices), kpg.Mesh(*target[:2]), anchors=anchors)


def test_a_cut_scan_finds_its_place_from_positions(scanned):
    scan, target, found = scanned
    assert misses(found, scan, target).mean() < 0.7 and found.reliable
    assert found.keypoint_trust.shape == (5,) and found.keypoint_trust.min() > 0.9
    assert not found.to_frame().given.any() and "0 of 5" in repr(found)
    area = nodes(*target[:2])
    shared = area.mass @ (target.spots[area.vertex_of, 0] > -0.3)
    assert found.overlap == pytest.approx((1, shared), abs=0.1)


def test_the_warp_is_smooth_and_nearer_than_the_vertices(scanned):
    scan, target, found = scanned
    found, truth = pickle.loads(pickle.dumps(found)), exact_images(scan, target)
    images = found.transform(scan.vertices)
    by_warp, by_vertex = (
        np.linalg.norm(Y - truth, axis=1).mean() for Y in (images, target.vertices[found.partner])
    )
    assert by_warp < by_vertex and 0.9 < found.map_score < 1
    steps = np.linalg.norm(found.transform(scan.vertices + 1e-4) - images, axis=1)
    assert steps.max() < 5 * 7 * 1e-4 * 3**0.5
    assert_allclose(found.transform(scan.vertices[3]), images[3])
    back = np.linalg.norm(found.T.transform(images) - scan.vertices, axis=1)
    assert back.mean() < 0.1
    with pytest.raises(ValueError, match="X has 2 columns"):
        found.transform(scan.vertices[:, :2])


def test_two_cut_sides_report_the_area_that_they_share():
    one, other = creature(500), creature(600, 1, bend=0.3)
    source, target = part(one, one.spots[:, 0] > -0.5), part(other, other.spots[:, 0] < 0.5)
    rows = np.flatnonzero(abs(source.spots[:, 0]) < 0.4)
    K = pairs(source._replace(spots=source.spots[rows]), target)
    found = match(source, target, np.c_[rows[K[:, 0]], K[:, 1]])
    assert misses(found, source, target)[rows].mean() < 0.6 and found.keypoint_trust.min() > 0.9
    for shape, share, sign in zip((source, target), found.overlap, (1, -1), strict=True):
        area = nodes(*shape[:2])
        assert share == pytest.approx(
            area.mass @ (sign * shape.spots[area.vertex_of, 0] < 0.5), abs=0.1
        )
    sure = found.transfer_labels(source.spots[:, 2] > 0)[1]
    assert sure[target.spots[:, 0] < -0.75].max() < 0.1 < np.median(sure[target.spots[:, 0] > 0])


def test_swapped_limbs_are_doubted_and_mended():
    limbs = np.array(
        [[0, 0, 1], [0.9, 0.2, 0.3], [-0.9, 0.2, 0.3], [0.5, 0, -0.9], [-0.5, 0, -0.9]]
    )
    limbs /= np.linalg.norm(limbs, axis=1, keepdims=True)
    shape = {"limbs": limbs, "heights": [0.6, 1, 1, 1.4, 1.4]}
    source, target = creature(400, **shape), creature(450, 1, bend=0.2, **shape)
    found = match(
        source, target, np.c_[nearest(limbs, source), nearest(limbs[[0, 1, 2, 4, 3]], target)]
    )
    assert found.keypoint_trust[3:].max() < 0.5
    assert misses(found, source, target).mean() < 0.6


def test_the_same_vertices_are_told_apart_under_a_twist_and_a_cut(rng):
    whole = creature(400, heights=[0.4, 0.3, 0.2, 0.1])
    twisted = Rotation.from_rotvec(np.outer(0.4 * whole.vertices[:, 0], [1, 0, 0])).apply(
        whole.vertices
    )
    faces = ConvexHull(sphere(400).spots + 0.005 * rng.normal(size=(400, 3))).simplices
    source = part(whole, whole.spots[:, 0] > -0.5)
    target = moved(part(Shape(twisted, faces, whole.spots), whole.spots[:, 0] < 0.5), rng)
    shared = np.flatnonzero(KDTree(target.spots).query(source.spots)[0] == 0)
    rows = rng.choice(shared, 6, replace=False)
    found = match(source, target, np.c_[rows, nearest(source.spots[rows], target)])
    right = misses(found, source, target) == 0
    assert right[shared].mean() > 0.98 and found.level == "items"
    assert np.mean((found.confidence > 0.9) == right) > 0.97


@pytest.mark.parametrize("scale", [1, 3])
def test_a_moved_part_gives_its_motion_back(scale):
    whole = creature(300)
    piece = part(whole, whole.spots[:, 2] > -0.2)
    found = match(piece, whole._replace(vertices=scale * whole.vertices @ TURN + [1, 2, 3]))
    for kind in ["similarity", "affine"] + ["rigid"] * (scale == 1):
        assert_allclose(
            np.vstack(found.affine_map(kind)), np.r_[scale * TURN, [[1, 2, 3]]], atol=1e-3
        )
    assert_allclose(found.affine_map("rigid")[0], TURN, atol=1e-3)


def test_polygons_and_other_libraries_objects_are_read():
    x, y = np.divmod(np.arange(16), 4)
    V, corner = np.c_[x, y, x * y / 9], np.flatnonzero((x < 3) & (y < 3))
    quads = corner[:, None] + [0, 4, 5, 1]
    triangles = np.r_[quads[:, :3], quads[:, [0, 2, 3]]]
    mixed = [*quads[:5].tolist(), *quads[5:, :3].tolist(), *quads[5:, [0, 2, 3]].tolist()]
    for mesh in (V, quads), (V, mixed), (SimpleNamespace(vertices=V, faces=quads),):
        assert_allclose(nodes(*mesh).mass, nodes(V, triangles).mass, rtol=1e-6)
    assert "no faces" in repr(kpg.Mesh(SimpleNamespace(vertices=V)))
    other = SimpleNamespace(vertices=V, faces=quads)
    found = kpg.match(other, kpg.Mesh(V, mixed), [(i, i) for i in range(0, 16, 2)])
    assert_array_equal(found.partner, range(16))


def test_a_cracked_soup_is_welded_and_a_slit_is_not(rng):
    V, F, _ = creature()
    soup = V[F].reshape(-1, 3) + 3e-4 * rng.normal(size=(F.size, 3))
    welded = nodes(soup, np.arange(F.size).reshape(-1, 3))
    assert len(welded.mass) == len(V) and not welded.boundary.any()
    two = nodes(np.r_[np.eye(3), np.eye(3) + 0.2], [[0, 1, 2], [3, 4, 5]])
    assert len(two.mass) == 6


def test_a_scan_has_the_normals_and_the_boundary_of_its_mesh():
    whole = creature(1500)
    V, F, spots = part(whole, whole.spots[:, 0] > -0.3)
    mesh, scan = nodes(V, F), nodes(np.r_[V, V[:9], [[40, 0, 0]]])
    assert_array_equal(scan.unused, [len(V) + 9])
    rows = scan.node_of[: len(V)]
    assert (mesh.facing[mesh.node_of] * scan.facing[rows]).sum(1).min() > 0.5
    rim = spots[scan.boundary[rows], 0]
    assert len(rim) > mesh.boundary.sum() / 2 and rim.max() < -0.15


def test_bad_surfaces_and_anchors_are_refused():
    V, F, _ = creature()
    mesh = kpg.Mesh(V, F)
    for other, anchors, cause in [
        (V, None, "a scan's points in Mesh"),
        (mesh, (V[:4], V[:5]), "4 rows for the source and 5"),
        (mesh, (V[:4], V[:4] + 50), r"Row 0 of anchors\[1\] is far"),
        (mesh, (V[:4, :2], V[:4]), r"anchors\[0\] has 2 columns"),
        (mesh, V[:4], "must be the pair"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kpg.match(mesh, other, anchors=anchors)
    with pytest.raises(ValueError, match="a graph lacks"):
        kpg.match(*[kpg.Graph(np.ones((3, 3)))] * 2, anchors=(V[:2], V[:2]))
