"""Rows that no label reaches, the share of unknown rows, and the open-set classifier's options."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.svm import SVC
from test_estimators import NAMES, few_labels, two_views

import pot_kpg as kpg
from pot_kpg import KeypointClassifier, OpenSetKeypointClassifier

NEAR, TRUTH = make_blobs([40] * 3, centers=8 * np.eye(5)[:3], random_state=0)
FAR = np.random.default_rng(0).normal(size=(40, 5)) + 60
SOURCE = make_blobs([40] * 3, centers=8 * np.eye(4)[:3], random_state=1)
ROUTES = [
    {},
    {"classifier": LogisticRegression()},
    {"relation": "softmax"},
    {"relation": "softmax", "classifier": SVC()},
]
every_route = pytest.mark.parametrize("route", ROUTES, ids=str)
must_choose_a_class = pytest.mark.parametrize(
    "model", [KeypointClassifier(), OpenSetKeypointClassifier(0)], ids=repr
)


def with_island(size):
    return np.vstack([NEAR, FAR[:size]]), np.append(few_labels(TRUTH), [-1] * size), SOURCE


@every_route
@must_choose_a_class
@pytest.mark.parametrize("size", [4, 40], ids=["smaller than a neighbourhood", "a component"])
def test_an_island_gets_no_certain_class(model, route, size):
    with pytest.warns(UserWarning, match="No label reaches rows 120, 121, 122, 123"):
        model = clone(model).set_params(**route).fit(*with_island(size))
    for found in (model.label_distributions_[120:], model.predict_proba(FAR[:size] + 0.1)):
        assert_allclose(found[:, :3], 1 / 3, atol=0.01)
    assert np.median(model.predict_proba(NEAR + 0.1).max(1)) > 0.9


@every_route
@must_choose_a_class
def test_nor_does_a_lone_or_a_new_far_row(model, route):
    model = clone(model).set_params(**route)
    assert model.fit(*with_island(1)).label_distributions_[120].max() < 0.35
    assert model.fit(*with_island(0)).predict_proba(FAR).max() < 0.35


def test_a_label_on_the_island_reaches_it():
    X, y, _ = with_island(4)
    y[120] = 1
    assert KeypointClassifier().fit(X, y).label_distributions_[120:, 1].min() > 0.5


def test_near_copies_within_a_class_are_reached(rng):
    X = np.vstack([NEAR, NEAR[-1] + 1e-3 * rng.normal(size=(5, 5))])
    model = KeypointClassifier().fit(X, np.append(few_labels(TRUTH), [-1] * 5))
    assert model.label_distributions_[120:, TRUTH[-1]].min() > 0.9


@every_route
@pytest.mark.parametrize("size", [1, 4, 40])
def test_an_island_is_the_first_to_be_unknown(route, size):
    for fraction in (size / (117 + size), "auto"):
        model = OpenSetKeypointClassifier(fraction, **route).fit(*with_island(size))
        assert_array_equal(model.transduction_ == -1, np.arange(120 + size) >= 120)
        assert_array_equal(model.predict(FAR[:size] + 0.1), -1)


@pytest.mark.parametrize(
    ("sizes", "centres"),
    [
        ([285, 15], 20 * np.eye(2)),
        ([285, 8, 8], 20 * np.eye(5)[:3]),
        ([150] * 4, 4 * np.eye(4)),
        ([80] * 6, 5 * np.argwhere(np.ones((2, 3)))),
        ([80] * 6, 4 * np.eye(30)[:6]),
        ([300], np.zeros((1, 5))),
    ],
    ids=["unequal", "rare", "touching", "in the plane", "noisy", "one class"],
)
def test_auto_finds_no_unknown_rows_where_there_are_none(sizes, centres):
    X, y = make_blobs(sizes, centers=centres, random_state=0)
    assert OpenSetKeypointClassifier().fit(X, few_labels(y)).unknown_fraction_ < 0.03


@pytest.mark.parametrize("known", [1, 2, 3, 5])
@pytest.mark.parametrize("centres", [5 * np.argwhere(np.ones((2, 3))), 5 * np.eye(30)[:6]], ids=len)
def test_auto_finds_unknown_classes_that_touch_the_known(centres, known, request):
    if known == 5 and centres.shape[1] == 30:
        reason = "one unknown class among noisy features is overlooked"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    X, y = make_blobs([80] * 6, centers=centres, random_state=0)
    model = OpenSetKeypointClassifier().fit(X, few_labels(np.where(y < known, y, -1)))
    assert_allclose(model.unknown_fraction_, 1 - known / 6, atol=0.08)


def open_views(**options):
    d = two_views(**options)
    d.source, d.y = (d.Xs[d.ys < 3], d.ys[d.ys < 3]), np.where(d.y < 3, d.y, -1)
    return d


@pytest.mark.parametrize("route", ROUTES[:2], ids=str)
@pytest.mark.parametrize("names", [np.array([0, 1, 2, -1]), NAMES[[0, 2, 3, 1]]], ids=str)
def test_sorted_classes_suit_the_scorers_of_probabilities(names, route):
    d = open_views()
    data = d.Xt, [names[c] if c >= 0 else None for c in d.y], (d.source[0], names[d.source[1]])
    last, ordered = (
        OpenSetKeypointClassifier(30 / 117, names[3], sort_classes=sort, **route).fit(*data)
        for sort in (False, True)
    )
    assert_array_equal(last.classes_, names)
    assert_array_equal(ordered.classes_, np.sort(names))
    assert_array_equal(ordered.transduction_, last.transduction_)
    rows = np.vstack([d.Xt, d.Xt + 0.1])
    assert_allclose(ordered.predict_proba(rows), last.predict_proba(rows)[:, names.argsort()])
    assert get_scorer("roc_auc_ovr")(ordered, d.Xt, names[d.yt]) > 0.99


def test_the_papers_open_set_recipe_step_by_step():
    d, mass = open_views(noise=0.6), 90 / 120
    (Xs, ys), labelled = d.source, np.flatnonzero(d.y >= 0)
    source = np.vstack([Xs, [Xs[ys == c].mean(0) for c in d.y[labelled]]])
    K, a = [(90 + u, j) for u, j in enumerate(labelled)], [87 / 90 / 120] * 90 + [1 / 120] * 3
    G = kpg.guiding_matrix(source, d.Xt, K)
    P = kpg.partial_kpg_rl(a, [], None, G / G.max(), K, m=mass, reg=0.005)
    svm = SVC(gamma="auto").fit(P @ d.Xt / P.sum(1)[:, None], np.append(ys, d.y[labelled]))
    expected = np.where(d.y < 0, svm.predict(d.Xt), d.y)
    expected[P.sum(0).argsort()[:30]] = -1
    model = OpenSetKeypointClassifier(30 / 117, relation="softmax", classifier=SVC(gamma="auto"))
    assert_array_equal(model.fit(d.Xt, d.y, source=d.source).transduction_, expected)


@pytest.mark.parametrize("reg", ["auto", None])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 0.99, 1])
def test_the_papers_plan_leaves_out_the_given_share(fraction, reg):
    d = open_views(noise=0.8)
    model = OpenSetKeypointClassifier(fraction, relation="softmax", classifier=SVC(), reg=reg)
    assert np.sum(model.fit(d.Xt, d.y, d.source).transduction_ == -1) == round(fraction * 117)


def test_the_papers_plan_needs_a_source():
    with pytest.raises(ValueError, match="needs a source"):
        OpenSetKeypointClassifier(relation="softmax").fit(NEAR, few_labels(TRUTH))
