"""Paired rows from outside the two tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(212, 8))
Y = np.tanh(X @ RNG.normal(size=(8, 20)) / 4)
ORDER, CLASSES = RNG.permutation(200), X[:200, 0] > 0
SOURCE, TARGET, ANCHORS = X[:200], Y[ORDER], (X[200:], Y[200:])


def test_they_serve_as_pairs_do_and_are_no_items():
    wrong = X[200:], Y[[*range(200, 211), 0]] * 1.001
    found = kpg.match(SOURCE, TARGET, [(ORDER[0], 0)], anchors=wrong, exclude=[(5, 7)])
    found = pickle.loads(pickle.dumps(found))
    assert np.mean(ORDER[found.partner] == range(200)) > 0.99 and found.level == "items"
    assert_array_equal(found.keypoint_trust < 0.5, np.arange(13) == 12)
    assert "1 of 13: 'anchor 11'" in repr(found) and found.to_frame().given.sum() == 1
    assert found.candidates(100)[0].max() < 200 > found.T.candidates(100)[0].max()
    assert found.plan.shape == (200, 200) and found.suggest(199).max() < 200
    assert np.mean(found.transfer_labels(CLASSES)[0] == CLASSES[ORDER]) > 0.99
    assert [Z.shape for Z in found.embed(2)] == [(200, 2)] * 2
    assert np.median(abs(found.transfer(SOURCE) - SOURCE[ORDER])) < 1e-3


def test_they_join_other_evidence_in_any_container():
    frame = pd.DataFrame(SOURCE).add_prefix("x").rename("doc{}".format)
    anchors = pd.DataFrame(X[200:]).add_prefix("x").iloc[:, ::-1], Y[200:].tolist()
    options = {"labels": (CLASSES, CLASSES[ORDER]), "common": (X[:200, 1], X[ORDER, 1])}
    found = kpg.match(frame, scipy.sparse.csr_array(TARGET), anchors=anchors, **options)
    plain = kpg.match(SOURCE, TARGET, anchors=ANCHORS, **options)
    assert_array_equal(ORDER[found.partner], range(200))
    assert_allclose(found.confidence, plain.confidence, atol=1e-3)
    assert list(found.to_frame().source) == list(frame.index)


def test_anchors_of_the_wrong_side_are_refused():
    with pytest.raises(ValueError, match=r"anchors\[0\] has 20 columns, but the source has 8"):
        kpg.match(SOURCE, TARGET, anchors=ANCHORS[::-1])
