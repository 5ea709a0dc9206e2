"""`match` between meshes."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from surfaces import (
    HEIGHTS,
    LIMBS,
    SPACING,
    N,
    Shape,
    creature,
    joined,
    match,
    misses,
    moved,
    nearest,
    pairs,
    part,
    poses,
    sheet,
    sphere,
)

import pot_kpg as kpg
from pot_kpg.geometry._mesh import Surface
from pot_kpg.matching.scores import _modes

some_draws = pytest.mark.parametrize("draws", [2, pytest.param(4, marks=pytest.mark.long)])


@pytest.fixture(scope="module")
def posed():
    source, target = poses(0)
    return source, target, match(source, target)


@some_draws
def test_five_pairs_match_another_sample_in_another_pose(draws):
    errors = []
    for source, target in map(poses, range(draws)):
        found = match(source, target)
        errors.append(
            [misses(found, source, target).mean(), misses(found.T, target, source).mean()]
        )
        assert found.reliable and found.keypoint_trust.min() > 0.9
        assert min(found.overlap + found.coverage) > 0.95
    assert np.mean(errors, 0).max() < 0.7 and np.max(errors) < 0.8


def test_every_target_vertex_gets_a_value(posed):
    source, target, found = posed
    assert np.linalg.norm(found.transfer(source.spots) - target.spots, axis=1).max() < 2 * SPACING
    lone = np.where(np.arange(N) == 7, 3.0, np.nan)
    np.testing.assert_allclose(found.transfer(lone), 3)
    labels, confidence = found.transfer_labels((source.spots @ LIMBS.T).argmax(1))
    right = labels == (target.spots @ LIMBS.T).argmax(1)
    assert right.mean() > 0.9 and confidence[right].mean() > confidence[~right].mean()


def test_a_matching_and_a_mesh_pickle(posed):
    source, target, found = posed
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(found)).candidates(3), found.candidates(3)
    )
    meshes = pickle.loads(pickle.dumps([kpg.Mesh(*source[:2]), kpg.Mesh(*target[:2])]))
    again = kpg.match(*meshes, pairs(source, target))
    np.testing.assert_array_equal(again.candidates(3), found.candidates(3))


@pytest.mark.parametrize("scale", [1e-100, pytest.param(1e100, marks=pytest.mark.long)])
def test_placement_units_and_vertex_order_do_not_matter(scale, posed, rng):
    source, target, found = posed
    other = moved(target, rng, scale)
    same = (other.spots[match(source, other).partner] == target.spots[found.partner]).all(1)
    assert same.mean() > 0.98


@pytest.mark.parametrize("mirror", [1, -1], ids=["as it is", "mirrored"])
def test_a_copy_is_matched_whole_and_with_confidence(mirror, rng):
    source = creature()
    target = moved(source._replace(vertices=source.vertices * [mirror, 1, 1]), rng)
    with pytest.warns(UserWarning, match="mirror image") if mirror < 0 else nullcontext():
        found = match(source, target)
    assert misses(found, source, target).max() == 0
    assert found.confidence.min() > 0.9


def test_the_winding_tells_left_from_right(rng):
    """The shape and all its pairs are symmetric about a plane, so distances cannot."""
    limbs = LIMBS * [1, 0, 1] / np.linalg.norm(LIMBS * [1, 0, 1], axis=1, keepdims=True)
    source, target = creature(limbs=limbs), moved(creature(seed=1, limbs=limbs), rng)
    found = match(source, target, np.c_[nearest(limbs, source), nearest(limbs, target)])
    assert misses(found, source, target).mean() < 0.8


def test_a_flat_sheet_matches_a_rolled_one(rng):
    source, target = sheet(0), moved(sheet(1, rolled=True), rng)
    found = match(source, target)
    assert np.mean(found.partner == nearest(source.spots, target)) > 0.9 and found.reliable


def test_large_meshes_start_on_a_sample(monkeypatch):
    monkeypatch.setattr(_modes, "_SAMPLE", 200)
    source, target = creature(350), creature(550, 1)
    assert misses(match(source, target), source, target).mean() < 0.5


def test_holes(rng):
    source, whole = creature(), creature(300, 1)
    target = part(whole, (whole.spots @ sphere(5).spots.T).max(1) < 0.98)
    assert len(target.faces) < 0.93 * len(whole.faces)
    found = match(source, target)
    assert misses(found, source, target).mean() < 0.8 and found.reliable


@pytest.mark.parametrize("is_source", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_partial_scan_finds_its_place_on_the_whole(is_source):
    errors = []
    for seed in range(3 * is_source, 3 + 2 * is_source):
        whole, other = creature(300, 2 * seed), creature(300, 2 * seed + 1)
        scan = moved(part(other, other.spots[:, 0] > -0.1), np.random.default_rng(seed))
        K = pairs(scan, whole, 6)
        found = match(scan, whole, K) if is_source else match(whole, scan, K[:, ::-1]).T
        errors.append(misses(found, scan, whole).mean())
        assert misses(found, scan, whole).max() < 3
        assert found.overlap == pytest.approx((1, len(scan.spots) / 300), abs=0.1)
        assert found.T.confidence[whole.spots[:, 0] < -0.5].max() < 0.05
        values, (_, sure) = found.transfer(scan.spots), found.transfer_labels(scan.spots[:, 1] > 0)
        assert np.isfinite(values[whole.spots[:, 0] > 0.25]).all()
        assert np.isnan(values[whole.spots[:, 0] < -0.5]).all()
        assert sure[whole.spots[:, 0] < -0.5].max() < 0.05
    assert np.mean(errors) < 0.6 and max(errors) < 0.7


def test_a_soup_of_triangles_is_welded(posed):
    source, target, found = posed
    corners = target.faces.ravel()
    soup = Shape(
        target.vertices[corners], np.arange(len(corners)).reshape(-1, 3), target.spots[corners]
    )
    again = match(source, soup)
    assert np.mean(corners[again.partner] == found.partner) > 0.98
    values = found.transfer(source.spots)[corners]
    np.testing.assert_allclose(again.transfer(source.spots), values, atol=0.02)


def test_unused_vertices_get_values_but_no_confidence(posed, rng):
    source, target, found = posed
    extra = Shape(1e3 * rng.normal(size=(20, 3)), np.zeros((0, 3), int), np.full((20, 3), 9))
    again = match(joined(source, extra), joined(target, extra), pairs(source, target))
    assert np.mean(again.partner[:N] == found.partner) > 0.98
    assert np.isfinite(again.transfer(np.arange(N + 20))).all()
    assert again.confidence[N:].max() == 0 and again.partner.max() < len(target.spots)
    np.testing.assert_allclose(again.transfer(np.arange(N + 20) >= N), 0, atol=1e-4)


def test_faces_of_zero_area_and_repeated_faces(posed):
    source, target, _ = posed
    (a, b, c), middle = target.faces[:30].T, len(target.vertices) + np.arange(30)
    split = np.r_[np.c_[a, middle, c], np.c_[middle, b, c], np.c_[a, b, middle]]
    faces = np.r_[target.faces[30:], split, np.c_[a, a, b], np.c_[c, c, c], target.faces[-40:]]
    vertices, spots = (np.r_[X, (X[a] + X[b]) / 2] for X in (target.vertices, target.spots))
    broken = Shape(vertices, faces, spots)
    assert misses(match(source, broken), source, broken).mean() < 0.7


def test_a_cracked_scan_with_debris():
    source, whole = creature(), creature(300, 1)
    upper = whole.spots[whole.faces].mean(1)[:, 0] > 0
    halves = [
        part(whole._replace(faces=whole.faces[s]), np.ones(300, bool)) for s in (upper, ~upper)
    ]
    target = joined(halves[0]._replace(vertices=halves[0].vertices + [0.02, 0, 0]), halves[1])
    debris = Shape(3 + 0.1 * np.eye(3), np.array([[0, 1, 2]]), np.full((3, 3), 9))
    target = joined(target, debris)
    found = match(source, target)
    assert misses(found, source, target).mean() < 0.8 and found.reliable
    assert found.T.confidence[-3:].max() < 0.1


def test_two_bodies_that_have_moved_apart():
    def scene(seed, shift):
        small = creature(130, seed, heights=HEIGHTS[::-1])
        small = Shape(0.8 * small.vertices + shift, small.faces, small.spots + 5)
        return joined(creature(seed=seed), small)

    source, target = scene(0, [6, 0, 0]), scene(1, [0, -5, -4])
    found = match(source, target, pairs(source, target, 8))
    assert misses(found, source, target).mean() < 0.8 and found.reliable


def test_labels_alone(posed):
    source, target, _ = posed
    ys, yt = (
        np.where((s.spots @ LIMBS.T).max(1) > 0.8, (s.spots @ LIMBS.T).argmax(1), -1)
        for s in posed[:2]
    )
    found = match(source, target, (), labels=(ys, yt))
    assert misses(found, source, target).mean() < 0.8 and found.reliable


def test_noisy_common_features_alone_turn_a_sphere(rng):
    source, target = sphere(), moved(sphere(240, 1), rng)
    Fs, Ft = (shape.spots + 0.3 * rng.normal(size=shape.spots.shape) for shape in (source, target))
    found = match(source, target, (), common=(Fs, Ft))
    assert misses(found, source, target).mean() < 0.7 and found.reliable


def test_useless_features_do_no_harm(posed, rng):
    source, target, _ = posed
    found = match(source, target, common=(rng.random(N), 100 * rng.random(240)))
    assert misses(found, source, target).mean() < 0.7


@pytest.mark.filterwarnings("ignore:The match is not reliable")
@some_draws
def test_a_wrong_pair_is_set_aside(draws):
    """Four right pairs may be too few to show that the match is reliable."""
    errors, set_aside = [], 0
    for source, target in map(poses, range(draws)):
        K = pairs(source, target)
        K[2, 1] = nearest(-source.spots[K[2:3, 0]], target)[0]
        found = match(source, target, K)
        assert not found.reliable or np.delete(found.keypoint_trust, 2).min() >= 0.5
        set_aside += found.reliable and found.keypoint_trust[2] < 0.5
        errors.append(misses(found, source, target).mean())
    assert set_aside >= draws - 1 and np.mean(errors) < 0.7 and max(errors) < 0.85


@some_draws
def test_random_pairs_say_so(posed, rng, draws):
    """By the level of the test, one draw in twenty may pass."""
    with pytest.warns(UserWarning, match="not reliable.*Check the pairs"):
        tried = [match(*posed[:2], rng.integers(N, size=(6, 2))) for _ in range(draws)]
    failed = [found for found in tried if not found.reliable]
    assert len(failed) >= draws - 1 and max(np.quantile(f.confidence, 0.95) for f in failed) < 0.1


def test_confidence_means_what_it_says(posed):
    source, target, found = posed
    right = found.partner == nearest(source.spots, target)
    assert found.confidence.mean() == pytest.approx(right.mean(), abs=0.2)
    assert found.confidence[right].mean() > found.confidence[~right].mean()


def test_an_excluded_pair_is_no_candidate(posed):
    source, target, found = posed
    again = match(source, target, exclude=[(50, found.partner[50])])
    assert found.partner[50] not in again.candidates(100)[0][50]
    assert misses(again, source, target)[50] < 2


def test_a_frame_names_the_vertices(posed):
    source, target, found = posed
    named = source._replace(vertices=pd.DataFrame(source.vertices).rename("v{}".format))
    table = match(named, target, {f"v{i}": j for i, j in pairs(source, target)}).to_frame()
    assert list(table.source) == list(named.vertices.index)
    np.testing.assert_array_equal(table.target, found.partner)


@pytest.mark.parametrize("parts", [2, 1], ids=["mesh", "scan"])
def test_the_spectrum_is_that_of_the_sphere(parts):
    """At unit area it is 4 pi l (l + 1), with multiplicity 2 l + 1."""
    degree = np.repeat(np.arange(4), 2 * np.arange(4) + 1)
    values = Surface("", kpg.Mesh(*sphere(600)[:parts])).nodes._spectrum[0][:16]
    np.testing.assert_allclose(values, 4 * np.pi * degree * (degree + 1), rtol=0.03, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The match is not reliable")
@pytest.mark.filterwarnings("ignore:The faces of the source are too long")
@pytest.mark.parametrize("other", [None, 4, 30])
def test_a_single_triangle_gets_an_answer(other):
    triangle = Shape(np.eye(3), np.array([[0, 1, 2]]), np.eye(3))
    found = match(triangle, sphere(other) if other else triangle, [(0, 0)])
    assert np.isfinite([*found.confidence, *found.transfer(np.arange(3))]).all()
    assert found.confidence[1:].max() < 0.9


@pytest.mark.parametrize(
    ("vertices", "faces", "cause"),
    [
        (np.eye(3), [[0, 1, 3]], "range 0 to 2"),
        (np.eye(3), [[0, 1, -1]], "range 0 to 2"),
        (np.eye(3), [[0, 1, 1.5]], "vertex indices"),
        (np.eye(3), [[0, 1]], "3 or more corners"),
        (creature().vertices, np.c_[np.full(396, 3), creature().faces], "VTK"),
        (np.eye(3), None, "at least 10 distinct"),
        (np.outer(range(20), [1, 2, 3]), None, "one line"),
        (np.eye(4), [[0, 1, 2]], "2 or 3 columns"),
        (np.diag([1, 1, np.nan]), [[0, 1, 2]], "NaN"),
        (np.zeros((0, 3)), [[0, 1, 2]], "empty"),
        (np.eye(3), np.zeros((0, 3), int), "empty"),
        ([[0, 0], [1, 1], [2, 2]], [[0, 1, 2]], "positive area"),
    ],
)
def test_a_bad_mesh_is_refused(vertices, faces, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.Mesh(vertices, faces)


def test_a_bad_problem_is_refused():
    mesh, huge = (kpg.Mesh(np.eye(n, 3), [[0, 1, 2]]) for n in (3, 200_001))
    with pytest.raises(ValueError, match="needs evidence"):
        kpg.match(mesh, mesh, labels=([0, 0, 0], [1, 1, 1]))
    with pytest.raises(ValueError, match="out of the range"):
        kpg.match(mesh, mesh, [(0, 3)])
    with pytest.raises(ValueError, match="two of a kind"):
        kpg.match(mesh, kpg.Graph(np.ones((3, 3))), [(0, 0)])
    with pytest.raises(kpg.TooLargeError, match="200,001 x 200,001"):
        kpg.match(huge, huge)
