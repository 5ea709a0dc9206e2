"""`match` where only neighbourhoods can be told apart, and the transfer of labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from views import populations

import pot_kpg as kpg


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


def test_a_class_that_the_evidence_lacks_does_not_take_its_neighbours_cells(rng):
    """Source classes 0 and 3 lie on each other, and the target has only class 0."""
    D, ys, yt = populations(rng, [200, 80, 80], [120, 60, 60])
    ys[np.flatnonzero(ys == 0)[80:]] = 3
    few = np.where(np.isin(np.arange(len(yt)), D.K[:, 1]), yt, -1)
    for evidence in ({"K": D.K}, {"labels": (ys, few)}):
        labels, _ = kpg.match(D.source, D.target, **evidence).transfer_labels(ys)
        assert np.mean(labels == yt) > 0.97
