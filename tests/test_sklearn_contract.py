"""Feature names, `set_output`, metadata routing, the fitted state, and ``ot.da``'s keywords."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.validation import check_is_fitted

import pot_kpg as kpg
from pot_kpg import KeypointClassifier, KeypointTransport, OpenSetKeypointClassifier

D = kpg.datasets.make_blobs(random_state=0)
Y = np.where(np.isin(np.arange(60), D.K[:, 1]), D.yt, -1)
SOURCE = pd.DataFrame(D.Xs, index=[f"row{i}" for i in range(60)], columns=["a", "b"])
WIDE = np.column_stack([D.Xt, D.Xt.sum(1)])
NUMBERED = [f"keypointtransport{k}" for k in range(3)]


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("Xt", "names"),
    [
        (WIDE, NUMBERED),
        (pd.DataFrame(WIDE), NUMBERED),
        (pd.DataFrame(WIDE, columns=list("uvw")), list("uvw")),
        (pl.DataFrame(WIDE, schema=list("uvw")), list("uvw")),
    ],
    ids=["array", "numbered frame", "pandas", "polars"],
)
def test_a_pipeline_gives_frames_with_the_targets_columns(Xt, names, container):
    pipeline = make_pipeline(StandardScaler(), KeypointTransport()).set_output(transform=container)
    images = pipeline.fit_transform(SOURCE, keypointtransport__Xt=Xt, keypointtransport__K=D.K)
    pipeline = pickle.loads(pickle.dumps(pipeline))
    plain = KeypointTransport().fit(scale(D.Xs), Xt=WIDE, K=D.K)
    assert list(pipeline.get_feature_names_out()) == names
    for frame in (images, pipeline.transform(SOURCE)):
        assert type(frame).__module__.startswith(container) and list(frame.columns) == names
        assert container == "polars" or frame.index.equals(SOURCE.index)
        assert_allclose(frame, plain.transform(scale(D.Xs)), atol=1e-6)
    back = pipeline[-1].inverse_transform(images)
    assert_allclose(back, plain.inverse_transform(images.to_numpy()), atol=1e-6)


def test_feature_names_are_checked():
    Xt = pd.DataFrame(WIDE, columns=list("uvw"))
    model = KeypointTransport().set_output(transform="pandas").fit(SOURCE, Xt=Xt, K=D.K)
    assert model.transform(Xs=SOURCE[:2]).index.tolist() == ["row0", "row1"]
    with pytest.raises(ValueError, match="input_features is not equal"):
        model.get_feature_names_out(["b", "a"])
    with pytest.raises(ValueError, match="the columns that it had in fit"):
        model.inverse_transform(Xt[list("wvu")])


def test_scikit_learns_global_output_changes_no_answer():
    def answers():
        last_step = make_pipeline(StandardScaler(), LogisticRegression())
        classifier = KeypointClassifier(relation="softmax", classifier=last_step)
        K = np.column_stack([np.argsort(D.ys), np.argsort(D.yt)])[::6]
        return [
            kpg.metrics.holdout_error(KeypointTransport(), D.Xs, D.Xt, K, cv=2),
            classifier.fit(D.Xt, Y, source=(D.Xs, D.ys)).predict_proba(D.Xt + 0.1),
            kpg.suggest_keypoints(D.Xt, 3),
        ]

    with sklearn.config_context(transform_output="pandas"):
        found = answers()
    for answer, expected in zip(found, answers(), strict=True):
        assert type(answer) is type(expected)
        assert_allclose(answer, expected)


@pytest.mark.filterwarnings("ignore:Xs and Xt seem to hold")  # these weights favour a class
@pytest.mark.parametrize("known", [{"K": D.K, "a": 1 + D.ys}, {"yt": Y}], ids=["pairs", "labels"])
def test_the_target_is_routed_to_the_transport(known):
    expected = KeypointTransport().fit(scale(D.Xs), D.ys, D.Xt, **known).coupling_
    with sklearn.config_context(enable_metadata_routing=True):
        transport = KeypointTransport().set_fit_request(Xt=True, **dict.fromkeys(known, True))
        for last in ([], [LogisticRegression()]):
            pipeline = make_pipeline(StandardScaler(), transport, *last)
            pipeline.fit(D.Xs, D.ys, Xt=D.Xt, **known)
            assert_allclose(pipeline[1].coupling_, expected, atol=1e-9)
    assert pipeline[-1].score(D.Xt, D.yt) > 0.95


@pytest.mark.parametrize("kind", [KeypointClassifier, OpenSetKeypointClassifier])
def test_the_source_is_routed_to_a_classifier(kind):
    source = np.vstack([D.Xs, D.Xs[:5] + 9]), np.append(D.ys, [7] * 5)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), kind().set_fit_request(source=True))
        search = GridSearchCV(pipeline, {}, cv=2, error_score="raise")
        search.fit(D.Xt, np.where(np.arange(60) % 2, D.yt, -1), source=source)
    assert 7 in search.classes_ and search.best_score_ > 0.9


@pytest.mark.parametrize("kind", [KeypointClassifier, OpenSetKeypointClassifier])
def test_a_classifier_checks_feature_names(kind):
    model = kind().fit(pd.DataFrame(WIDE, columns=list("uvw")), Y)
    assert model.feature_names_in_.tolist() == list("uvw")
    with pytest.raises(ValueError, match="same order"):
        model.predict(pd.DataFrame(WIDE, columns=list("wvu")))


@pytest.mark.parametrize("fitted_before", [False, True])
@pytest.mark.parametrize("kind", [KeypointTransport, KeypointClassifier, OpenSetKeypointClassifier])
def test_a_failed_fit_leaves_the_estimator_unfitted(kind, fitted_before):
    model, maps = kind(), kind is KeypointTransport
    data = (D.Xs, D.ys, D.Xt, Y) if maps else (D.Xt, Y)
    if fitted_before:
        model.fit(*data)
    with pytest.raises(ValueError, match="one label for each"):
        model.fit(*data[:-1], Y[1:])
    for use in (check_is_fitted, lambda m: m.transform(D.Xs) if maps else m.predict(D.Xt)):
        with pytest.raises(NotFittedError):
            use(model)


def test_every_method_takes_the_keywords_of_ot_da():
    data = {"Xs": D.Xs, "ys": D.ys, "Xt": D.Xt, "yt": Y}
    model = KeypointTransport().fit(**data)
    assert_allclose(model.fit_transform(**data), model.transform(**data, batch_size=16))
    for method, first in [
        (model.transform, "Xs"),
        (model.inverse_transform, "Xt"),
        (model.transform_labels, "ys"),
        (model.inverse_transform_labels, "yt"),
    ]:
        assert_allclose(method(**data), method(data[first]))
        with pytest.raises(TypeError, match="missing 1 required"):
            method(**{name: value for name, value in data.items() if name != first})
        with pytest.raises(TypeError, match="unexpected keyword argument 'K'"):
            method(data[first], K=D.K)


@pytest.mark.parametrize("relation", ["diffusion", "softmax"])
def test_a_ground_cost_from_labels_aligns_the_features_by_name(relation):
    Xt = pd.DataFrame(D.Xt, columns=["a", "b"])
    model = KeypointTransport(model="kp", relation=relation)
    expected = model.fit(D.Xs, D.ys, D.Xt, Y).coupling_
    assert_allclose(model.fit(SOURCE, D.ys, Xt[["b", "a"]], Y).coupling_, expected, atol=1e-7)


def test_foscttm_aligns_the_features_by_name():
    assert kpg.metrics.foscttm(SOURCE, SOURCE[["b", "a"]][::-1]) == 0
