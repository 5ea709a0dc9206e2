"""A labelling loop: answers of "no partner", checked tables, suggestions and `start`."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import pot_kpg as kpg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(320, 8))
Y = np.tanh(X @ RNG.normal(size=(8, 20)) / 4)
SOURCE, TARGET = X[:240], Y[80:]  # source row i is target row i - 80
K = [(i, i - 80) for i in range(80, 92)]


def searches(capsys):
    return capsys.readouterr().out.count("is chosen")


@pytest.fixture(scope="module")
def first():
    return kpg.match(SOURCE, TARGET, K)


def test_no_partner_is_an_answer_with_a_trust_of_its_own():
    answers = [(0, None), *K, (None, 200), (150, np.nan)]
    found = pickle.loads(pickle.dumps(kpg.match(SOURCE, TARGET, answers)))
    assert_array_equal(found.keypoint_trust < 0.5, np.arange(15) == 14)
    assert (found.partner[0], found.confidence[0], found.T.partner[200]) == (-1, 0, -1)
    assert 200 not in found.candidates(100)[0] and found.partner[150] == 70
    assert "1 of 15: (150, None)" in repr(found) and found.to_frame().given.sum() == 12
    assert not {0, 150, 80} & set(found.suggest(226))
    kpg.plot.confidence(found)
    kpg.plot.matching(found, SOURCE, TARGET)


def test_checked_rows_of_the_table_are_evidence():
    sides = pd.DataFrame(SOURCE).rename("s{}".format), pd.DataFrame(TARGET).rename("t{}".format)
    table = kpg.match(*sides, K).to_frame()[75:95][["confidence", "target", "source"]]
    table.loc[:79, "target"] = None
    found = kpg.match(*sides, table)
    assert_array_equal(found.partner[75:], np.r_[[-1] * 5, :160])
    assert found.keypoint_trust.shape == (20,) and found.keypoint_trust.min() > 0.9


@pytest.mark.parametrize(
    ("more", "cause"),
    [((None, None), "Row 12 of K has no item"), ((80, None), "a partner and None")],
)
def test_an_impossible_answer_is_refused(more, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.match(SOURCE, TARGET, [*K, more])


def test_a_further_round_needs_no_new_search(first, capsys):
    again = kpg.match(SOURCE, TARGET, [*K, (3, None), (200, 120)], start=first, verbose=True)
    assert searches(capsys) == 0 and again.level == "items"
    assert_array_equal(again.partner[80:], range(160))
    assert again.overlap == pytest.approx((2 / 3, 2 / 3), abs=0.03)


def test_new_pairs_overturn_the_mirror_image_of_a_ladder(capsys):
    source, target = nx.ladder_graph(30), nx.ladder_graph(30)
    source.add_edge(3, 5), target.add_edge(24, 26)  # so they are no exact copies as numbered
    target.add_edge(10, 42)
    old = [(i, 29 - i) for i in (0, 7, 14, 21)]
    first = kpg.match(source, target, old)
    assert np.mean(first.partner[:30] == 29 - np.arange(30)) > 0.8
    new = [(i, i) for i in range(1, 60, 4)]
    again = kpg.match(source, target, old + new, start=first, verbose=True)
    assert searches(capsys) == 1 and np.mean(again.partner == range(60)) > 0.8
    assert again.keypoint_trust[:4].max() < 0.5 < again.keypoint_trust[4:].min()


def test_a_graph_goes_on_from_its_last_match(rng, capsys):
    whole = nx.gnm_random_graph(200, 900, seed=0)
    sides = [
        nx.subgraph_view(whole, filter_edge=lambda u, v, k=k: (u + v) % 11 != k) for k in (0, 1)
    ]
    first = kpg.match(*sides, [(i, i) for i in range(10)])
    again = kpg.match(*sides, [(i, i) for i in range(12)], start=first, verbose=True)
    assert searches(capsys) == 0
    assert np.sum(again.partner == range(200)) >= np.sum(first.partner == range(200)) > 190


def test_a_start_of_other_items_is_refused(first):
    with pytest.raises(ValueError, match="same items"):
        kpg.match(SOURCE[:-1], TARGET, K, start=first)
    with pytest.raises(ValueError, match="result of match"):
        kpg.match(SOURCE, TARGET, K, start=first.plan)
