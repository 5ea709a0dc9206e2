import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import pot_kpg as kpg
from pot_kpg import KeypointClassifier, KeypointTransport, OpenSetKeypointClassifier
from pot_kpg.base._arrays import read_points
from pot_kpg.geometry._neighbours import NeighbourGraph

NAMES = np.array(["ant", "bee", "cat", "dog"])
CLASSIFIERS = [
    KeypointClassifier(),
    KeypointClassifier(classifier=LogisticRegression()),
    KeypointClassifier(relation="softmax"),
    KeypointClassifier(relation="softmax", classifier=SVC()),
    OpenSetKeypointClassifier(0.1),
    OpenSetKeypointClassifier(0.05, classifier=LogisticRegression()),
    OpenSetKeypointClassifier(0.05, relation="softmax"),
    OpenSetKeypointClassifier(0.05, relation="softmax", classifier=SVC()),
]
every_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)


def few_labels(yt, per_class=1):
    y = np.full(len(yt), -1)
    for c in np.unique(yt):
        y[np.flatnonzero(yt == c)[:per_class]] = c
    return y


def two_views(n=120, classes=4, noise=0.25, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, 8))
    ys, yt = (rng.permutation(n) % classes for _ in range(2))
    Xs, Xt = (
        (centres[y] + noise * rng.normal(size=(n, 8))) @ np.linalg.qr(rng.normal(size=(d, 8)))[0].T
        for y, d in ((ys, 12), (yt, 9))
    )
    K = np.column_stack([np.unique(y, return_index=True)[1] for y in (ys, yt)])
    return SimpleNamespace(Xs=Xs, ys=ys, Xt=Xt, yt=yt, y=few_labels(yt), K=K, source=(Xs, ys))


D = two_views()


class _PairedWithItself(KeypointTransport):
    """scikit-learn's checks know only X and y."""

    def fit(self, X, y=None):
        count = 0 if self.model == "kp" else min(read_points("X", X).shape[0], 3)
        return super().fit(X, Xt=X, K=[(k, k) for k in range(count)])

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X)


def _inapplicable(estimator):
    if isinstance(estimator, KeypointTransport):
        return {}
    reasons = {"check_classifiers_classes": "-1 marks an unlabelled row"}
    if isinstance(estimator, OpenSetKeypointClassifier):
        for check in ("classifiers_train", "estimator_sparse_array", "estimator_sparse_matrix"):
            reasons["check_" + check] = "the unknown class has a probability column of its own"
    return reasons


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(
    [
        KeypointClassifier(),
        OpenSetKeypointClassifier(),
        _PairedWithItself(),
        _PairedWithItself(model="kp"),
    ],
    expected_failed_checks=_inapplicable,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_classifier
def test_classifiers_learn_from_one_label_a_class(model):
    model = pickle.loads(pickle.dumps(clone(model).fit(D.Xt[:90], D.y[:90], source=D.source)))
    assert_array_equal(model.predict(D.Xt[:90]), model.transduction_)
    assert_array_equal(model.transduction_[D.K[:, 1]], range(4))
    assert_allclose(model.predict_proba(D.Xt).sum(1), 1)
    assert model.score(D.Xt[:90], D.yt[:90]) > 0.85 and model.score(D.Xt[90:], D.yt[90:]) > 0.85


@every_classifier
def test_order_units_and_containers_do_not_matter(model):
    d, order = two_views(noise=0.8), np.random.default_rng(0).permutation(120)
    expected = clone(model).fit(d.Xt, d.y, source=d.source).label_distributions_
    unit = 1 if getattr(model, "classifier", None) else 1e-9
    source = 1e9 * d.Xs[::-1], d.ys[::-1]
    shuffled = clone(model).fit(unit * d.Xt[order], d.y[order], source=source)
    assert_allclose(shuffled.label_distributions_, expected[order], atol=1e-4)
    for form in (pd.DataFrame, scipy.sparse.coo_matrix, np.ndarray.tolist):
        fitted = clone(model).fit(form(d.Xt), d.y, source=(form(d.Xs), d.ys))
        assert_allclose(fitted.predict_proba(form(d.Xt)), expected, atol=1e-4)


@pytest.mark.parametrize("mark", [-1, None, np.nan, pd.NA])
@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_string_labels(form, mark):
    y, source = form([NAMES[c] if c >= 0 else mark for c in D.y]), (D.Xs, form(NAMES[D.ys]))
    assert_array_equal(KeypointClassifier().fit(D.Xt, y, source=source).transduction_, NAMES[D.yt])
    model = OpenSetKeypointClassifier(0, unknown_label="?").fit(D.Xt, y, source=source)
    assert_array_equal(model.classes_, [*NAMES, "?"])
    assert_array_equal(model.transduction_, NAMES[D.yt])


def test_the_papers_recipe_step_by_step():
    d = two_views(noise=0.8)
    labelled = np.flatnonzero(d.y >= 0)
    source = np.vstack([d.Xs, [d.Xs[d.ys == c].mean(0) for c in d.y[labelled]]])
    K, a = [(120 + u, j) for u, j in enumerate(labelled)], [116 / 120**2] * 120 + [1 / 120] * 4
    G = kpg.guiding_matrix(source, d.Xt, K)
    P = kpg.kpg_rl(a, [], None, G / G.max(), K, reg=0.005)
    svm = SVC(gamma="auto").fit(P @ d.Xt / P.sum(1)[:, None], np.append(d.ys, d.y[labelled]))
    model = KeypointClassifier(relation="softmax", classifier=SVC(gamma="auto"))
    model.fit(d.Xt, d.y, source=d.source)
    assert_array_equal(model.transduction_[d.y < 0], svm.predict(d.Xt[d.y < 0]))
    assert_allclose(
        model.classifier_.decision_function(d.Xt), svm.decision_function(d.Xt), atol=1e-2
    )


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (KeypointClassifier(), {"relation": ["softmax", "diffusion"]}),
        (OpenSetKeypointClassifier(), {"unknown_fraction": [0.9, 0.0]}),
    ],
)
def test_a_grid_search_passes_the_source_whole(model, grid):
    search = GridSearchCV(model, grid, cv=StratifiedKFold(3), error_score="raise")
    assert search.fit(D.Xt, few_labels(D.yt, 3), source=D.source).best_score_ == 1


def test_pipelines():
    pipeline = make_pipeline(PCA(5), KeypointClassifier())
    pipeline.fit(D.Xt, D.y, keypointclassifier__source=D.source)
    assert_array_equal(pipeline.predict(D.Xt), D.yt)
    pipeline = make_pipeline(PCA(5), KeypointTransport(), LogisticRegression())
    pipeline.fit(D.Xs, D.ys, keypointtransport__Xt=D.Xt, keypointtransport__K=D.K)
    assert_array_equal(pipeline[-1].predict(D.Xt), D.yt)


def test_a_source_class_without_a_target_label_is_not_predicted():
    rest = D.yt != 1
    model = KeypointClassifier().fit(D.Xt[rest], D.y[rest], source=D.source)
    assert_array_equal(model.classes_, range(4))
    assert_array_equal(model.transduction_, D.yt[rest])
    assert not model.predict_proba(D.Xt)[:, 1].any()


def test_a_related_source_helps_with_100_classes_and_another_does_no_harm():
    d = two_views(n=800, classes=100, noise=0.45)
    alone, helped, misled = (
        KeypointClassifier().fit(d.Xt, d.y, source=source).score(d.Xt, d.yt)
        for source in (None, d.source, (d.Xs, np.random.default_rng(0).permutation(100)[d.ys]))
    )
    assert helped > alone + 0.03 and misled > alone - 0.01


def test_many_small_classes_that_overlap_do_not_swallow_each_other(rng):
    """Each of 100 classes is two digits side by side, and has 8 rows."""
    (X, digits), numbers = load_digits(return_X_y=True), np.arange(800) % 100

    def sample():
        rows = [[rng.choice(np.flatnonzero(digits == d)) for d in ds] for ds in divmod(numbers, 10)]
        return np.hstack([X[half] for half in rows])

    y = np.where(np.arange(800) < 100, numbers, -1)
    found = KeypointClassifier().fit(sample(), y, source=(sample(), numbers)).transduction_
    assert np.mean(np.bincount(found) <= 2) < 0.05 and np.mean(found == numbers) > 0.7


def hard_case(kind):
    rng = np.random.default_rng(0)
    if kind in ("text", "counts"):
        yt, topics = rng.permutation(400) % 4, rng.dirichlet(np.full(2000, 0.05), 4)
        counts = [rng.multinomial(rng.integers(20, 200), topics[c]) for c in yt]
        if kind == "counts":
            return scipy.sparse.csr_array(np.array(counts)), yt
        return TfidfTransformer().fit_transform(counts), yt
    if kind in ("line", "pieces"):
        centres = [[0], [10], [20], [30]] if kind == "line" else 100 * np.eye(4)
        return make_blobs(120, centers=centres, random_state=0)
    if kind == "copies":
        rows = np.append(np.arange(120), np.repeat(np.arange(5), 60))
        return D.Xt[rows], D.yt[rows]
    return D.Xt * np.where(np.arange(120) == 119, float(kind), 1)[:, None], D.yt


HARD_CASES = ["30", "1e9", "text", "line", "pieces", "copies"]
RAW_COUNTS = pytest.mark.xfail(strict=True, reason="on raw word counts G gets 0.94 of the classes")


@pytest.mark.parametrize("kind", [*HARD_CASES, "counts"])
def test_the_classifier_survives(kind):
    Xt, yt = hard_case(kind)
    assert KeypointClassifier().fit(Xt, few_labels(yt), source=D.source).score(Xt, yt) > 0.95


@pytest.mark.parametrize("kind", [*HARD_CASES, pytest.param("counts", marks=RAW_COUNTS)])
def test_the_diffusion_relation_survives(kind):
    Xt, yt = hard_case(kind)
    K = np.column_stack([D.K[:, 0], np.unique(yt, return_index=True)[1]])
    G = kpg.guiding_matrix(D.Xs, Xt, K, relation="diffusion")
    assert np.mean(D.ys[G.argmin(0)] == yt) > 0.95


@pytest.mark.parametrize(
    "model",
    [KeypointClassifier(), OpenSetKeypointClassifier(), OpenSetKeypointClassifier(0)],
    ids=repr,
)
@pytest.mark.parametrize("sizes", [[270, 30], [285, 15], [200, 20, 20]])
def test_separate_classes_of_very_unequal_size(model, sizes):
    X, y = make_blobs(sizes, centers=20 * np.eye(5)[: len(sizes)], random_state=0)
    assert clone(model).fit(X, few_labels(y)).score(X, y) > 0.95


@pytest.mark.xfail(strict=True, reason="the small classes take too many rows: the score is 0.68")
def test_overlapping_classes_of_unequal_size():
    """Transport to classes of like size gives much of each large class to a small one."""
    X, y = make_blobs([150, 20] * 3, centers=3.5 * np.eye(12)[:6], random_state=0)
    found = KeypointClassifier().fit(X, few_labels(y)).transduction_
    assert np.mean(found == y) > 0.9


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("distance", [10, 30, 500])
def test_a_small_far_cluster_stays_apart(distance, form):
    X, y = make_blobs([100, 100, 16], centers=[[0, 0], [8, 0], [4, 0]], random_state=0)
    X, truth = np.column_stack([X, distance * (y == 2)]), np.where(y < 2, y, -1)
    model = OpenSetKeypointClassifier(16 / 214).fit(form(X), few_labels(truth))
    assert np.mean(model.transduction_ == truth) > 0.97


def test_components_without_a_label_are_the_unknown_fraction():
    X, y = make_blobs([270, 30, 100], centers=20 * np.eye(5)[:3], random_state=0)
    for rows, expected in ((y < 2, 0), (y < 3, 100 / 398)):
        model = OpenSetKeypointClassifier().fit(X[rows], few_labels(np.where(y < 2, y, -1)[rows]))
        assert_allclose(model.unknown_fraction_, expected)


def test_components_of_equal_spread_do_not_depend_on_the_order(rng):
    X = np.hstack([np.eye(60)[np.arange(180) % 60], np.eye(3)[np.arange(180) // 60]])
    y, order = few_labels(np.arange(180) // 60), rng.permutation(180)
    assert_array_equal(KeypointClassifier().fit(X[order], y[order]).transduction_, order // 60)


def test_labels_that_outweigh_their_source_class_get_a_warning():
    with pytest.warns(UserWarning, match="departs from the source's weights"):
        KeypointTransport().fit(D.Xs, D.ys, D.Xt, D.y, a=D.ys != 0)
    P = KeypointTransport().fit(D.Xs, few_labels(D.ys), D.Xt, few_labels(D.yt, 5)).coupling_
    assert_allclose(P.sum(1), 1 / 120, atol=1e-9)


@pytest.mark.parametrize("relation", ["diffusion", "softmax"])
@pytest.mark.parametrize("count", [None, 1, 3], ids=["a pair", "a label", "three of one class"])
def test_a_single_keypoint_gets_a_warning(relation, count):
    yt = few_labels(np.where(D.yt == 0, 0, -1), count)
    known = {"ys": D.ys, "yt": yt} if count else {"K": D.K[:1]}
    with pytest.warns(UserWarning, match="G carries no information"):
        KeypointTransport(relation=relation).fit(D.Xs, Xt=D.Xt, **known)


def test_diffusion_solves_its_linear_system():
    graph, values = NeighbourGraph(D.Xt), D.Xs[:, :3]
    system = (np.eye(120) - graph._walk.toarray()) * graph._degrees
    assert_allclose(system, system.T, atol=1e-12)
    assert_allclose(graph.diffuse(values), np.linalg.solve(system, values), atol=1e-3)


@pytest.mark.parametrize("fraction", [30 / 117, "auto"])
def test_open_set(fraction):
    source, y = (D.Xs[D.ys < 3], D.ys[D.ys < 3]), np.where(D.y < 3, D.y, -1)
    model = OpenSetKeypointClassifier(fraction).fit(D.Xt, y, source=source)
    assert_array_equal(model.classes_, [0, 1, 2, -1])
    assert_allclose(model.unknown_fraction_, 30 / 117, atol=0.05)
    assert np.mean(model.transduction_ == np.where(D.yt < 3, D.yt, -1)) > 0.95
    assert_array_equal(model.unknown_score_ > 0, model.transduction_ == -1)
    assert (model.predict(D.Xt[D.yt == 3] + 0.01) == -1).mean() > 0.95


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 0.99, 1])
def test_the_unknown_fraction_is_a_share_of_the_unlabelled_rows(fraction):
    model = OpenSetKeypointClassifier(fraction).fit(D.Xt, D.y, source=D.source)
    assert np.sum(model.transduction_ == -1) == round(fraction * 116)


@every_classifier
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.where(D.y == 3, 7, D.y)}, r"classes \[7\], which the source lacks"),
        ({"y": np.full(120, -1)}, "no labelled row"),
        ({"y": D.y[1:]}, "one label for each of the 120"),
        ({"X": D.Xt * np.nan}, "X contains NaN"),
        ({"source": (D.Xs * np.nan, D.ys)}, "Xs contains NaN"),
        ({"source": (D.Xs, D.ys % 2 * 2 - 1)}, "If -1 is a class"),
        ({"source": D.Xs}, r"the pair \(Xs, ys\)"),
        ({"source": (D.Xs, D.ys + 0.5)}, "continuous"),
    ],
)
def test_bad_input_to_a_classifier(model, change, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit(**{"X": D.Xt, "y": D.y, "source": D.source, **change})


@pytest.mark.parametrize("parameters", [{"unknown_label": 2}, {"unknown_fraction": 1.5}])
def test_bad_open_set_parameters(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        OpenSetKeypointClassifier(**parameters).fit(D.Xt, D.y, source=D.source)


@pytest.mark.parametrize("relation", ["diffusion", "softmax"])
@pytest.mark.parametrize(
    "keypoints",
    [{"K": D.K}, *({"ys": D.ys, "yt": few_labels(D.yt, count)} for count in (1, 3, 30))],
    ids=["pairs", "one label", "three labels", "all labels"],
)
def test_transport_maps_points_labels_and_values(relation, keypoints):
    model = KeypointTransport(relation=relation).fit(Xs=D.Xs, Xt=D.Xt, **keypoints)
    model, P = pickle.loads(pickle.dumps(model)), model.coupling_
    assert_allclose([P.sum(0), P.sum(1)], 1 / 120, atol=1e-9)
    assert_allclose(model.transform(D.Xs), 120 * P @ D.Xt, atol=1e-6)
    assert_allclose(model.inverse_transform(Xt=D.Xt), 120 * P.T @ D.Xs, atol=1e-6)
    assert np.mean(model.transform_labels(NAMES[D.ys]).argmax(1) == D.yt) > 0.95
    assert np.mean(model.inverse_transform_labels(D.yt).argmax(1) == D.ys) > 0.95
    assert_allclose(model.transform_labels(D.Xs[:, 0]), 120 * P.T @ D.Xs[:, 0], atol=1e-6)
    assert_allclose(model.transform_labels(D.ys, continuous=True), 120 * P.T @ D.ys, atol=1e-6)
    assert np.mean(SVC().fit(D.Xt, D.yt).predict(model.transform(D.Xs + 0.05)) == D.ys) > 0.95


@pytest.mark.parametrize(
    "options",
    [{"model": "gw"}, {"model": "kp"}, {"mass": 0.6}, {"unbalanced": 0.5}, {"reg": None}],
    ids=str,
)
def test_transport_takes_every_model_and_weights(rng, options):
    Xs, (a, b) = D.Xs[:, :9], 1 + rng.random((2, 120))
    options = {"reg": 0.02} | options
    model = KeypointTransport(relation="softmax", **options).fit(Xs, Xt=D.Xt, K=D.K, a=a, b=b)
    expected = kpg.solve_sample(Xs, D.Xt, D.K, a / a.sum(), b / b.sum(), **options).plan
    assert_allclose(model.coupling_, expected, atol=1e-9)
    for keypoints in ({"K": D.K}, {"ys": D.ys, "yt": D.y}):
        P = KeypointTransport(**options).fit(Xs, Xt=D.Xt, a=a, b=b, **keypoints).coupling_
        assert P[D.ys[:, None] == D.yt].sum() > 0.8 * P.sum()
        assert "unbalanced" in options or np.isclose(P.sum(), options.get("mass", 1))


def test_transport_recovers_a_hidden_pairing_in_any_order_and_units(rng):
    Xs, order = rng.normal(size=(200, 6)), rng.permutation(200)
    Xt, partners = np.tanh(Xs @ rng.normal(size=(6, 20)) / 4)[order], np.argsort(order)
    K = np.column_stack([range(12), partners[:12]])
    P = KeypointTransport().fit(Xs, Xt=Xt, K=K).coupling_
    assert np.mean(P.argmax(1) == partners) > 0.9
    other = KeypointTransport().fit(1e6 * Xs, Xt=Xt[partners], K=[(k, k) for k in range(12)][::-1])
    assert_allclose(other.coupling_, P[:, partners], atol=1e-7)


def test_bad_input_to_the_transport():
    for keypoints in ({}, {"K": D.K, "ys": D.ys, "yt": D.y}):
        with pytest.raises(ValueError, match="either the pairs K, or ys and yt"):
            KeypointTransport().fit(Xs=D.Xs, Xt=D.Xt, **keypoints)
    model = KeypointTransport().fit(Xs=D.Xs, Xt=D.Xt, K=D.K)
    for method, X in ((model.transform, D.Xt), (model.inverse_transform, D.Xs)):
        with pytest.raises(ValueError, match=r"has \d+ features"):
            method(X)
