"""Labels and measurements as users hold them, and the rows that their index names."""

import networkx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

D = kpg.datasets.make_blobs(40, random_state=0)
KNOWN = np.isin(np.arange(120), D.K[:, 1])
Y, LETTERS = np.where(KNOWN, D.yt, -1), np.array(list("abc"))
SOURCE, TARGET = [f"s{i}" for i in range(120)], np.arange(120)[::-1] + 5
FRAMES = pd.DataFrame(D.Xs, SOURCE), pd.DataFrame(D.Xt, TARGET)


@pytest.fixture(scope="module")
def fitted():
    return kpg.KeypointTransport().fit(FRAMES[0], Xt=FRAMES[1], K=D.K)


def shuffled(values, index):
    return (pd.Series if np.ndim(values) == 1 else pd.DataFrame)(values, index).sample(
        frac=1, random_state=0
    )


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_array(D.yt, ~KNOWN),
        torch.tensor(Y),
        pd.Series(Y, dtype="Int64").mask(~KNOWN),
        pd.Categorical.from_codes(Y, [0, 1, 2]),
        pl.Series([c if c >= 0 else None for c in Y.tolist()]),
    ],
    ids=lambda y: type(y).__module__,
)
def test_every_container_has_its_own_mark(y):
    assert_array_equal(kpg.KeypointClassifier().fit(D.Xt, y).transduction_, D.yt)


@pytest.mark.parametrize(
    ("y", "mark"),
    [
        (Y.astype("uint8"), "255"),
        (Y.astype("uint32"), "4294967295"),
        (list(Y.astype("uint8")), "255"),
        (Y.astype("uint16").tolist(), "65535"),
        (pd.Series(Y.astype("uint8"), dtype=object), "255"),
        (Y.astype("uint8").astype(float), "255.0"),
        *[(np.where(KNOWN, LETTERS[D.yt], mark), mark) for mark in ("NA", "n/a", "none", "NULL")],
        (np.where(KNOWN, LETTERS[D.yt], "-1").astype("U1"), "-"),
        (np.where(KNOWN, LETTERS[D.yt], "").astype("S"), ""),
        (pl.Series(np.where(KNOWN, LETTERS[D.yt], " ")), " "),
        (np.where(KNOWN, LETTERS[D.yt], None).astype(str), "None"),
    ],
)
def test_a_mark_that_may_mean_no_label_is_named(y, mark, fitted):
    for call in (
        lambda: kpg.KeypointClassifier().fit(D.Xt, y),
        lambda: fitted.inverse_transform_labels(y),
        lambda: kpg.metrics.matching_accuracy(fitted.coupling_, D.Xt, D.ys, y),
    ):
        with pytest.warns(UserWarning, match=f"holds '{mark}'.*may mean no label"):
            call()


def test_such_marks_are_classes_in_the_right_company(fitted):
    assert fitted.transform_labels(np.array(["+", "-"])[D.ys % 2]).shape == (120, 2)
    assert fitted.transform_labels((253 + D.ys).astype("uint8")).shape == (120, 3)


@pytest.mark.filterwarnings("ignore:No label reaches")  # the cluster that is all -1
def test_minus_one_beside_a_single_class_is_doubted(fitted):
    signs = np.where(D.yt == 0, -1, 1)
    for call in (fitted.inverse_transform_labels, lambda y: kpg.KeypointClassifier().fit(D.Xt, y)):
        with pytest.warns(UserWarning, match="If -1 is a class"):
            call(signs)
    assert kpg.metrics.matching_accuracy(np.eye(120), D.Xt, signs, np.ones(120)) == 2 / 3


def test_unlabelled_rows_are_not_scored():
    assert kpg.metrics.matching_accuracy(np.eye(3), np.eye(3), [0, 1, -1], [0, 2, -1]) == 0.5
    with pytest.raises(ValueError, match="y_true has rows without a class"):
        kpg.metrics.open_set_scores([0, None, -1], [0, 0, -1])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("inverse", [False, True])
def test_nan_among_measurements_is_skipped(fitted, form, inverse, rng):
    values = np.where(rng.random((120, 2)) < 0.3, np.nan, rng.normal(size=(120, 2)))
    P = fitted.coupling_ if inverse else fitted.coupling_.T
    carry = fitted.inverse_transform_labels if inverse else fitted.transform_labels
    with np.errstate(invalid="ignore"):
        expected = (P @ np.nan_to_num(values)) / (P @ np.isfinite(values))
    assert_allclose(carry(form(values)), expected)
    assert_allclose(carry(pd.Series(values[:, 0], dtype="Float64")), expected[:, 0])
    assert_allclose(carry([None if np.isnan(x) else x for x in values[:, 0]]), expected[:, 0])
    assert_allclose(kpg.barycentric_map(P, values), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("shape", [(120,), (120, 1)])
def test_whole_numbers_are_classes_unless_they_are_too_many(fitted, shape):
    counts = np.arange(120).reshape(shape)
    assert fitted.transform_labels(counts % 30).shape == (120, 30)
    with pytest.raises(ValueError, match="120 distinct.*continuous=True.*continuous=False"):
        fitted.transform_labels(counts)
    assert fitted.transform_labels(counts, continuous=True).shape == shape
    assert fitted.transform_labels(counts, continuous=False).shape == (120, 120)


WEIGHTS = np.arange(1, 121) / 7260
RESULT = kpg.solve_sample(*FRAMES, D.K, reg=0.1)
G = pd.DataFrame(kpg.guiding_matrix(D.Xs, D.Xt, D.K), SOURCE, TARGET)
NAMED = {
    "labels": (D.ys, SOURCE, lambda y, fitted: fitted.transform_labels(y)),
    "values": (D.Xt, TARGET, lambda v, fitted: fitted.inverse_transform_labels(v)),
    "fit": (
        Y,
        TARGET,
        lambda y, _: kpg.KeypointTransport().fit(FRAMES[0], D.ys, FRAMES[1], y).coupling_,
    ),
    "classifier": (
        Y,
        TARGET,
        lambda y, _: kpg.KeypointClassifier().fit(FRAMES[1], y).transduction_,
    ),
    "score": (D.yt, TARGET, lambda y, _: kpg.KeypointClassifier().fit(D.Xt, Y).score(FRAMES[1], y)),
    "weights": (WEIGHTS, SOURCE, lambda a, _: kpg.solve_sample(*FRAMES, D.K, a, reg=0.1).plan),
    "matrix weights": (WEIGHTS, TARGET, lambda b, _: kpg.kpg_rl([], b, None, G, D.K, reg=0.1)),
    "ground cost": (G.to_numpy()[::-1], SOURCE, lambda M, _: kpg.kpg_rl2([], [], M, G, D.K)),
    "push": (D.Xs, SOURCE, lambda v, _: RESULT.push(v)),
    "barycentres": (D.Xt, TARGET, lambda v, _: kpg.barycentric_map(RESULT, v)),
}


@pytest.mark.parametrize("name", NAMED)
def test_an_index_that_names_the_rows_aligns_them(name, fitted):
    values, index, call = NAMED[name]
    assert_allclose(call(shuffled(values, index), fitted), call(values, fitted), atol=1e-12)


FEATURES = np.random.default_rng(0).normal(size=(2, 20, 3))
COMPARISONS = {
    "dense": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, [], model="kp").plan,
    "lazy": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, [], model="kp", lazy=True).plan,
    "cityblock": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, [], model="kp", metric="cityblock").plan,
    "graph": lambda Xs, Xt: kpg.graph_ot(Xs, Xt).plan,
    "projections": lambda Xs, Xt: kpg.graph_ot(*FEATURES, projections=(Xs, Xt)).plan,
}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_features_are_compared_by_name(compare, frame):
    Xs, Xt = (frame(dict(zip("abc", X.T, strict=True))) for X in FEATURES)
    assert_allclose(compare(Xs, Xt[["b", "c", "a"]]), compare(*FEATURES), atol=1e-12)


@pytest.mark.parametrize("compare", COMPARISONS.values(), ids=COMPARISONS)
def test_other_features_stay_positional(compare):
    def named(*headers):
        frames = (pd.DataFrame(X, columns=list(h)) for X, h in zip(FEATURES, headers, strict=True))
        return compare(*frames)

    expected = compare(*FEATURES)
    assert_allclose(named("abc", "xyz"), expected, atol=1e-12)
    for headers in (("abc", "bax"), ("aab", "bac"), ("aab", "baa")):
        with pytest.warns(UserWarning, match="by position, although its header"):
            assert_allclose(named(*headers), expected, atol=1e-12)


def test_other_indices_stay_positional(fitted):
    expected = fitted.inverse_transform_labels(D.yt)
    for index in (None, SOURCE):
        assert_allclose(fitted.inverse_transform_labels(pd.Series(D.yt, index)), expected)
    with pytest.warns(UserWarning, match="by position.*lacks 124"):
        assert_allclose(fitted.inverse_transform_labels(pd.Series(D.yt, TARGET - 1)), expected)
    y = pd.Series(Y, np.arange(120)[::-1])
    assert_array_equal(kpg.KeypointClassifier().fit(D.Xt, y).transduction_, D.yt)
    with pytest.warns(UserWarning, match="by position.*default"):
        assert_array_equal(kpg.KeypointClassifier().fit(pd.DataFrame(D.Xt), y).transduction_, D.yt)


@pytest.mark.parametrize("X", [networkx.grid_2d_graph(12, 10), dict(enumerate(D.Xs)), {1.0, 2.0}])
def test_what_is_no_table_is_refused(X):
    for call in (
        lambda: kpg.solve_sample(X, D.Xt, D.K),
        lambda: kpg.graph_ot(X, D.Xt),
        lambda: kpg.KeypointTransport().fit(X, Xt=D.Xt, K=D.K),
        lambda: kpg.suggest_keypoints(X, 2),
        lambda: kpg.kpg_rl_gw([], [], X, G, G.to_numpy(), D.K),
    ):
        with pytest.raises(ValueError, match=r"(Xs|X|C1) is a (graph|dict|set)"):
            call()


@pytest.mark.parametrize("keyword", ["Xs", "X"])
def test_the_keywords_of_pot_and_of_scikit_learn(keyword):
    model, rest = kpg.KeypointTransport(), {"Xt": D.Xt, "K": D.K}
    images = model.fit_transform(**{keyword: D.Xs}, **rest)
    assert_array_equal(model.fit(**{keyword: D.Xs}, **rest).transform(**{keyword: D.Xs}), images)
    assert_array_equal(model.inverse_transform(X=D.Xt), model.inverse_transform(Xt=D.Xt))
    with pytest.raises(TypeError, match="multiple values"):
        model.transform(D.Xs, **{keyword: D.Xs})
