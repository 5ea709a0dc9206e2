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


@pytest.mark.parametrize(
    "sizes", [[80] * 4, [150, 15, 150, 15], [100, 100, 100, 0]], ids=["same", "skewed", "absent"]
)
def test_labels_arrive_whatever_the_proportions(rng, sizes):
    D, ys, yt = populations(rng, [80] * 4, sizes)
    found = kpg.match(D.source, D.target, D.K)
    labels, confidence = found.transfer_labels(ys)
    assert np.mean(labels == yt) > 0.97 and found.reliable
    assert confidence.mean() == pytest.approx(np.mean(labels == yt), abs=0.07)
    assert_allclose(found.coverage, (np.mean(np.isin(ys, yt)), 1), atol=0.07)
    assert max(found.overlap) < 0.1
    assert np.delete(found.confidence, D.K[:, 0]).max() < 0.2


@pytest.mark.parametrize(
    "sizes", [([100, 100, 100, 0], [80] * 4), ([200, 60, 30, 0], [20, 80, 120, 60])], ids=str
)
def test_a_population_that_the_source_lacks_gets_no_confident_label_or_value(rng, sizes):
    D, ys, yt = populations(rng, *sizes)
    found = kpg.match(D.source, D.target, D.K)
    confidence, values = found.transfer_labels(ys)[1], found.transfer(ys * 1.0)
    assert confidence[yt == 3].mean() < 0.3 and confidence[yt < 3].mean() > 0.9
    assert np.isnan(values[yt == 3]).mean() > 0.5 and not np.isnan(values[yt < 3]).any()


def test_wrong_pairs_are_found_and_set_aside(rng):
    D = encoded(rng, pairs=20)
    K = D.K.copy()
    K[:4, 1] = D.truth[:4]
    found = kpg.match(D.source, D.target, K)
    assert found.keypoint_trust[:4].max() < 0.1 and found.keypoint_trust[4:].min() > 0.9
    assert D.accuracy(found) > 0.98 and found.reliable
    assert "4 of 20" in repr(found) and repr(tuple(K[0].tolist())) in repr(found)


def test_pairs_between_unlike_populations_are_found():
    wrong, set_aside = [0, 4, 8], []
    for rng in map(np.random.default_rng, range(4)):
        D, ys, yt = populations(rng, [80] * 4, [80] * 4, per_class=4)
        K = D.K.copy()
        K[wrong, 1] = [np.flatnonzero(yt == c)[-1] for c in (1, 2, 3)]
        found = kpg.match(D.source, D.target, K)
        assert np.delete(found.keypoint_trust, wrong).min() > 0.9
        assert np.mean(found.transfer_labels(ys)[0] == yt) > 0.97
        set_aside.append(found.keypoint_trust[wrong] < 0.5)
    assert np.mean(set_aside) > 0.5


@pytest.mark.parametrize("draws", [6, pytest.param(30, marks=pytest.mark.long)])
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


def test_a_class_that_the_evidence_lacks_does_not_take_its_neighbours_cells(rng):
    """Source classes 0 and 3 lie on each other, and the target has only class 0."""
    D, ys, yt = populations(rng, [200, 80, 80], [120, 60, 60])
    ys[np.flatnonzero(ys == 0)[80:]] = 3
    few = np.where(np.isin(np.arange(len(yt)), D.K[:, 1]), yt, -1)
    for evidence in ({"K": D.K}, {"labels": (ys, few)}):
        labels, _ = kpg.match(D.source, D.target, **evidence).transfer_labels(ys)
        assert np.mean(labels == yt) > 0.97
