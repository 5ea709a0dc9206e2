"""Feature names, `set_output` and metadata routing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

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
