"""Three or more data sets."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

import pot_kpg as kpg

RNG = np.random.default_rng(0)
CLASSES = np.arange(240) % 4
MEANING = 2 * RNG.normal(size=(4, 8))[CLASSES] + RNG.normal(size=(240, 8))
ROWS = {"a": np.r_[:200], "b": RNG.permutation(np.r_[:12, 40:240]), "c": RNG.permutation(240)}
VIEWS = {
    name: pd.DataFrame(MEANING[rows] @ RNG.normal(size=(8, 16)), rows).rename(f"{name}{{}}".format)
    for name, rows in ROWS.items()
}
K = {(a, b): [(f"{a}{i}", f"{b}{i}") for i in range(10)] for a, b in ("ab", "ca")}


@pytest.fixture(scope="module")
def every():
    return pickle.loads(pickle.dumps(kpg.match_all(VIEWS, K)))


def test_sets_without_pairs_are_matched_through_a_third(every):
    found = every["b", "c"]
    assert_array_equal(ROWS["c"][found.partner], ROWS["b"])  # also the items that "a" lacks
    assert every.reliable and found.level == "items" and not len(found.keypoint_trust)
    assert every["a", "c"].to_frame().given.sum() == 10


def test_likely_partners_agree_around_every_cycle(every):
    for a, b, c in permutations(VIEWS):
        first, second, direct = every[a, b], every[b, c], every[a, c]
        likely = (first.confidence > 0.5) & (second.confidence[first.partner] > 0.5)
        assert likely.sum() > 150
        assert_array_equal(second.partner[first.partner][likely], direct.partner[likely])


def test_the_table_has_a_row_for_each_item(every):
    table = every.to_frame()
    assert list(table) == ["a", "b", "c", "confidence"] and len(table) == 240
    assert table.isna().sum().tolist() == [40, 28, 0, 0] and table.confidence.min() > 0.9
    assert (table[["a", "b", "c"]].apply(lambda column: column.str[1:]).nunique(axis=1) == 1).all()


def test_a_classifier_on_one_set_serves_the_others(every):
    Z = every.embed(5)
    model = KNeighborsClassifier().fit(Z["a"], CLASSES[ROWS["a"]])
    assert min(model.score(Z[name], CLASSES[ROWS[name]]) for name in "bc") > 0.95
    ax = kpg.plot.embedding(every, ys={"a": CLASSES[ROWS["a"]]})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("abc0123")


def test_a_set_whose_pairs_are_wrong_is_named():
    views = {name: view[:80] for name, view in (("a", VIEWS["a"]), ("b", VIEWS["a"] + 1))}
    views["noise"], pairs = RNG.normal(size=(80, 5)), [(i, i) for i in range(10)]
    with pytest.warns(UserWarning, match="nothing ties 'noise'"):
        found = kpg.match_all(views, {("a", "b"): pairs, ("a", "noise"): pairs})
    assert not found.reliable and found["noise", "b"].level == "none"
    assert found.to_frame().noise.isna().all()


def test_bad_requests_are_refused(every):
    for pairs, cause in [
        ({("a", "b"): K["a", "b"]}, "No evidence ties 'c'"),
        ({("a", "d"): []}, "two names of"),
        (K | {("b", "a"): []}, "has both"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kpg.match_all(VIEWS, pairs)
    with pytest.raises(KeyError, match="two different names"):
        every["a", "a"]
