"""What `match` says of its own answer on points, against the truth."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom
from views import encoded, populations

import pot_kpg as kpg


def test_items_without_a_counterpart_are_counted_and_doubted(rng):
    D = encoded(rng, 500, pairs=20, shared=300)
    found, paired = kpg.match(D.source, D.target, D.K), D.truth >= 0
    assert D.accuracy(found) > 0.95 and found.reliable
    assert_allclose(found.overlap, 0.6, atol=0.05)
    assert min(found.coverage) > 0.9
    assert np.mean(found.confidence[~paired] > 0.5) < 0.05
    table = found.to_frame(one_to_one=True)
    assert table.target.is_unique and np.mean(D.truth[table.source] == table.target) > 0.95
    assert len(table) > 0.9 * paired.sum()


@pytest.mark.parametrize(("noise", "most"), [(0.3, 1), (0.4, 0.97), (0.45, 0.97)])
def test_confidence_is_the_share_that_is_right(rng, noise, most):
    D = encoded(rng, 600, noise=noise, pairs=30)
    found = kpg.match(D.source, D.target, D.K)
    right = found.partner == D.truth
    assert 0.3 < right.mean() <= most
    assert found.confidence.mean() == pytest.approx(right.mean(), abs=0.12)
    assert right[found.confidence >= 0.9].mean() > 0.85


def test_wrong_pairs_are_found_and_set_aside(rng):
    D = encoded(rng, pairs=20)
    K = D.K.copy()
    K[:4, 1] = D.truth[:4]
    found = kpg.match(D.source, D.target, K)
    assert found.keypoint_trust[:4].max() < 0.1 and found.keypoint_trust[4:].min() > 0.9
    assert D.accuracy(found) > 0.98 and found.reliable
    assert "4 of 20" in repr(found) and repr(tuple(K[0].tolist())) in repr(found)


@pytest.mark.parametrize("draws", [3, pytest.param(30, marks=pytest.mark.long)])
@pytest.mark.parametrize("case", ["random pairs", "unrelated data", "random pairs of classes"])
def test_evidence_that_fits_by_chance_is_not_reliable(case, draws):
    """The verdict is a test at the 5% level, so one draw in twenty may pass."""
    passed = 0
    for rng in map(np.random.default_rng, range(draws)):
        classes = "classes" in case
        D = populations(rng, [50] * 6, [50] * 6)[0] if classes else encoded(rng, noise=0.3)
        target = encoded(rng).target if case == "unrelated data" else rng.permutation(D.target)
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", ".*not reliable.*give more")
            found = kpg.match(D.source, target, D.K)
        assert bool(caught) == ("NOT reliable" in repr(found)) == (not found.reliable)
        passed += found.reliable
        if not found.reliable:
            assert np.mean(found.confidence >= 0.9) < 0.02
            assert found.transfer_labels(D.source[:, 0] > 0)[1].max() < 0.9
    assert passed <= binom.ppf(0.99, draws, 0.05)


def test_an_excluded_pair_is_never_returned(rng):
    D = encoded(rng)
    found = kpg.match(D.source, D.target, D.K, exclude=list(enumerate(D.truth[:3])))
    assert not (found.candidates(100)[0][:3] == D.truth[:3, None]).any()
    assert not found.plan[np.arange(3), D.truth[:3]].any() and found.confidence[:3].max() < 0.5


def test_suggestions_are_items_in_doubt(rng):
    D = encoded(rng, 600, noise=0.4, pairs=30)
    found = kpg.match(D.source, D.target, D.K)
    asked = found.suggest(10)
    assert len(set(asked) - set(D.K[:, 0])) == 10
    assert found.confidence[asked].mean() < found.confidence.mean() - 0.2
