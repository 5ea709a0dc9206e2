"""Points with equally many columns: slices that share no spot, and rigid motions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree
from scipy.stats import special_ortho_group

import pot_kpg as kpg


def bend(P):
    return (P + 0.04 * np.sin(4.4 * P[:, ::-1] + 1)) @ [[0.6, -0.8], [0.8, 0.6]]


@pytest.mark.parametrize("draws", [1, pytest.param(2, marks=pytest.mark.long)])
def test_slices_align_as_by_a_spline_and_better_with_noisy_genes(draws):
    errors = []
    for rng in map(np.random.default_rng, range(draws)):
        X, Z = rng.random((400, 2)), rng.random((400, 2)) + [0.3, 0]
        waves, shared, Y = 6 * rng.normal(size=(2, 15)), X[:, 0] > 0.3, bend(Z)
        genes = tuple(np.sin(P @ waves) + rng.normal(size=(400, 15)) for P in (X, Z))
        i = rng.choice(np.flatnonzero(shared), 6, replace=False)
        j = KDTree(Y).query(bend(X[i]))[1]
        matches = [kpg.match(X, Y, np.c_[i, j], common=common) for common in (None, genes)]
        images = RBFInterpolator(X[i], Y[j])(X), *(found.transform(X) for found in matches)
        errors.append([np.linalg.norm(P - bend(X), axis=1)[shared].mean() for P in images])
        for found in matches:
            assert found.level == "neighbourhoods" and np.sum(found.confidence > 0.9) <= 6
            assert found.overlap == pytest.approx((0.7, 0.7), abs=0.1)
        labels, sure = matches[1].transfer_labels(X[:, 1] > 0.5)
        assert np.mean((labels == (Z[:, 1] > 0.5))[Z[:, 0] < 1]) > 0.95
        assert sure[Z[:, 0] > 1.2].max() < 0.1
    by_spline, by_pairs, by_genes = np.mean(errors, 0)
    assert by_genes < 0.95 * by_pairs and by_pairs < by_spline


@pytest.mark.parametrize("columns", [2, 8])
def test_a_motion_is_recovered_from_the_shared_rows(columns, rng):
    X, turn = rng.normal(size=(200, columns)), special_ortho_group.rvs(columns, random_state=0)
    found = kpg.match(X[:170], 2 * X[30:] @ turn + 5, [(i + 30, i) for i in range(12)])
    W, b = found.affine_map("similarity")
    assert_allclose(np.r_[W, [b - 5]], np.r_[2 * turn, [0 * b]], atol=1e-8)
    assert_allclose(found.affine_map(kind="rigid")[0], turn, atol=1e-8)


def test_a_motion_never_mirrors_and_needs_equally_many_columns(rng):
    X, K = rng.normal(size=(60, 2)) * [3, 1], [(i, i) for i in range(8)]
    W = kpg.match(X, X * [1, -1], K).affine_map("rigid")[0]
    assert np.linalg.det(W) == pytest.approx(1)
    wider = kpg.match(X, np.c_[X, X.sum(1)], K)
    with pytest.raises(ValueError, match="source has 2 and the target 3"):
        wider.affine_map("rigid")
    with pytest.raises(ValueError, match="kind"):
        wider.affine_map("shear")
