"""`KeypointTransport` under unlike proportions, and with items that stand in several pairs."""

import re

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from test_estimators import D, few_labels

import pot_kpg as kpg
from pot_kpg import KeypointTransport
from pot_kpg.models import _route

MIXES = {
    "reversed": ([100, 30, 20], [20, 30, 100]),
    "two classes": ([90, 30], [30, 90]),
    "rare": ([50] * 4, [80, 10, 80, 10]),
    "absent": ([40] * 4, [50, 50, 50, 0]),
}
every_mix = pytest.mark.parametrize("mix", MIXES)
pairs_or_labels = pytest.mark.parametrize("evidence", ["pairs", "labels"])


def populations(sizes, evidence="pairs", apart=6):
    """The arguments of `fit`, and the target's classes. A class's pair has only that in common."""
    rng = np.random.default_rng(3)
    ys, yt = (rng.permutation(np.repeat(range(len(s)), s)) for s in sizes)
    Xs, Xt = (apart * np.eye(d)[y] + rng.normal(size=(len(y), d)) for y, d in ((ys, 7), (yt, 5)))
    K = [(np.argmax(ys == c), np.argmax(yt == c)) for c in np.unique(yt)]
    known = {"K": K} if evidence == "pairs" else {"yt": few_labels(yt)}
    return {"Xs": Xs, "ys": ys, "Xt": Xt, **known}, yt


def accuracy(model, data, yt):
    return np.mean(model.fit(**data).transform_labels(data["ys"]).argmax(1) == yt)


@every_mix
@pairs_or_labels
@pytest.mark.parametrize("penalty", [0.1, 0.003, (0.03, np.inf)], ids=str)
def test_an_unbalanced_plan_follows_the_populations(mix, evidence, penalty):
    assert (
        accuracy(KeypointTransport(unbalanced=penalty), *populations(MIXES[mix], evidence)) > 0.95
    )


@every_mix
@pairs_or_labels
def test_the_marginals_are_kept_with_a_warning_that_says_how_much_they_force(mix, evidence):
    data, yt = populations(MIXES[mix], evidence)
    with pytest.warns(UserWarning, match="unlike proportions") as said:
        P = KeypointTransport().fit(**data).coupling_
    assert_allclose(P.sum(1), 1 / P.shape[0], atol=1e-9)
    assert_allclose(P.sum(0), 1 / P.shape[1], atol=1e-9)
    source, target = (np.divide(sizes, sum(sizes)) for sizes in MIXES[mix])
    stated = int(re.search(r"(\d+)%", str(said[0].message))[1]) / 100
    assert_allclose(stated, abs(source - target).sum() / 2, atol=0.15)


@every_mix
def test_the_true_proportions_as_weights_end_the_warning(mix):
    data, yt = populations(MIXES[mix])
    a = np.divide(*MIXES[mix][::-1])[data["ys"]]
    assert accuracy(KeypointTransport(), data | {"a": a}, yt) > 0.95


@pairs_or_labels
@pytest.mark.parametrize("apart", [4, 8])
def test_like_proportions_of_unequal_classes_get_no_warning(evidence, apart):
    data, yt = populations(([120, 40, 20], [60, 20, 10]), evidence, apart)
    assert accuracy(KeypointTransport(), data, yt) > 0.9


def test_a_large_side_is_judged_by_a_sample():
    model = KeypointTransport(relation="softmax")
    model.fit(**populations(([900, 300, 300], [60, 20, 20]))[0])
    with pytest.warns(UserWarning, match=r"about (3[5-9]|4[0-5])% of the mass"):
        model.fit(**populations(([900, 300, 300], [20, 20, 60]))[0])


# Source row i has two partners, and so has target row j.
i, other_j = D.K[0, 0], np.flatnonzero(D.yt == 0)[1]
other_i, j = np.flatnonzero(D.ys == 1)[1], D.K[1, 1]
SHARED = np.vstack([D.K, [(i, other_j), (other_i, j)]])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("relation", ["diffusion", "softmax"])
def test_an_item_shares_its_weight_among_its_partners(relation, form):
    model = KeypointTransport(relation=relation).fit(form(D.Xs), Xt=form(D.Xt), K=SHARED)
    P = model.coupling_
    assert_allclose([P.sum(0), P.sum(1)], 1 / 120, atol=1e-9)
    assert_allclose([P[i, [D.K[0, 1], other_j]], P[[D.K[1, 0], other_i], j]], 1 / 240)
    assert_allclose(model.transform(D.Xs[[i]])[0], D.Xt[[D.K[0, 1], other_j]].mean(0))
    assert np.mean(model.transform_labels(D.ys).argmax(1) == D.yt) > 0.95


@pytest.mark.parametrize(
    "options", [{}, {"model": "gw"}, {"mass": 0.6}, {"unbalanced": 0.5}], ids=str
)
def test_that_is_the_papers_plan_with_the_item_written_twice(options):
    K, a = np.vstack([D.K, (120, other_j)]), np.full(121, 1 / 120)
    a[[i, 120]] /= 2
    expected = kpg.solve_sample(np.vstack([D.Xs, D.Xs[i]]), D.Xt, K, a, reg=0.02, **options).plan
    expected[i] += expected[120]
    model = KeypointTransport(relation="softmax", reg=0.02, **options)
    assert_allclose(model.fit(D.Xs, Xt=D.Xt, K=SHARED[:-1]).coupling_, expected[:120], atol=1e-9)


def test_neither_the_route_nor_the_order_nor_a_repeated_pair_matters(monkeypatch):
    expected = KeypointTransport().fit(D.Xs, Xt=D.Xt, K=SHARED).coupling_
    again = np.vstack([SHARED[::-1], SHARED[:2]])
    assert_allclose(KeypointTransport().fit(D.Xs, Xt=D.Xt, K=again).coupling_, expected, atol=1e-8)
    monkeypatch.setattr(_route, "_DENSE_UP_TO", 0)
    monkeypatch.setattr("pot_kpg.solvers._landmarks._ONE_BLOCK", 0)
    lazy = KeypointTransport().fit(D.Xs, Xt=D.Xt, K=SHARED).coupling_
    assert not isinstance(lazy, np.ndarray) and abs(lazy[:] - expected).sum() < 0.01


def test_a_wrong_pair_does_not_vouch_for_its_repeats(rng):
    X = rng.normal(size=(100, 5))
    K = [(0, 50)] * 3 + [(k, k) for k in range(20)]
    assert_array_equal(np.sort(kpg.audit_keypoints(X, 3 * X, K).argsort()[-3:]), range(3))
    with pytest.raises(ValueError, match="share no item"):
        kpg.audit_keypoints(X, X, [(0, k) for k in range(6)])


def test_pairs_that_share_an_item_are_held_out_together(rng):
    """Between unrelated tables, only a pair that leaks to the fit can beat chance."""
    Xs, Xt = rng.normal(size=(2, 60, 5))
    K = [(k, k + copy) for k in range(20) for copy in (0, 60)]
    model = KeypointTransport(relation="softmax", mass=0.99)
    assert kpg.metrics.holdout_error(model, Xs, np.vstack([Xt, Xt + 1e-3]), K) > 0.3


def test_a_fold_that_lacks_a_populations_pair_gets_no_warning():
    data, _ = populations(MIXES["rare"])
    model = KeypointTransport(relation="softmax")
    assert 0 < kpg.metrics.holdout_error(model, data["Xs"], data["Xt"], data["K"], cv=2) < 1
