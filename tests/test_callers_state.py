"""No call writes to its input, or changes what the caller's other threads see."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from cases import two_views
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.parallel import Parallel, delayed

import pot_kpg as kpg
from pot_kpg.base._threads import GLOBAL_STATE, ignoring

D = two_views(60, 50)
Y = np.where(np.isin(np.arange(50), D.K[:, 1]), D.yt, -1)
G = kpg.guiding_matrix(D.Xs, D.Xt, D.K)
ON_POINTS = {
    "guide": lambda Xs, Xt: kpg.guiding_matrix(Xs, Xt, D.K, relation="diffusion"),
    "exact": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, D.K, model="kp").plan,
    "sinkhorn": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, D.K, reg=0.1, method="sinkhorn").plan,
    "gw": lambda Xs, Xt: kpg.solve_sample(Xs, Xt, D.K, model="gw", method="pot").plan,
    "graph_ot": lambda Xs, Xt: kpg.graph_ot(Xs, Xt, K=D.K).plan,
    "transport": lambda Xs, Xt: kpg.KeypointTransport().fit(Xs, D.ys, Xt, Y).transform(Xs),
    "match": lambda Xs, Xt: kpg.match(Xs, Xt, labels=(D.ys, D.yt)).transform(Xs),
    "classifier": lambda Xs, Xt: kpg.KeypointClassifier().fit(Xt, Y, (Xs, D.ys)).predict(Xt),
    "open set": lambda Xs, Xt: kpg.OpenSetKeypointClassifier().fit(Xt, Y).predict(Xt),
    "suggest": lambda Xs, Xt: kpg.suggest_keypoints(Xs, 4),
    "audit": lambda Xs, Xt: kpg.audit_keypoints(Xs, Xt, np.c_[:6, :6]),
    "barycentres": lambda Xs, Xt: kpg.barycentric_map(abs(Xs), np.arange(5)),
    "accuracy": lambda Xs, Xt: kpg.metrics.matching_accuracy(G, Xt, D.ys, D.yt),
}
every_call = pytest.mark.parametrize("name", ON_POINTS)


def unsorted_and_frozen(X):
    """Each entry is stored as two halves, and each row's columns in falling order."""
    m, d = X.shape
    parts = np.tile(X[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(d)[::-1], 2 * m)
    matrix = scipy.sparse.csr_array((*parts, 2 * d * np.arange(m + 1)), X.shape)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


@every_call
def test_a_sparse_matrix_is_read_and_not_tidied(name):
    Xs, Xt = abs(D.Xs), abs(D.Xt)
    given = [unsorted_and_frozen(X) for X in (Xs, Xt)]
    indices = given[0].indices.copy()
    call = (
        ON_POINTS[name] if name != "barycentres" else lambda P, _: kpg.barycentric_map(P, D.a[:5])
    )
    assert_allclose(call(*given), call(Xs, Xt), atol=1e-6)
    assert_array_equal(given[0].indices, indices)


@every_call
def test_warning_filters_are_saved_and_restored_by_one_thread_at_a_time(name, monkeypatch):
    ON_POINTS[name](D.Xs, D.Xt)  # libraries also set filters as they are imported
    enter, unguarded = warnings.catch_warnings.__enter__, []

    def spy(self):
        unguarded.append(not GLOBAL_STATE._is_owned())
        return enter(self)

    with monkeypatch.context() as patch:
        patch.setattr(warnings.catch_warnings, "__enter__", spy)
        ON_POINTS[name](D.Xs, D.Xt)
    assert not any(unguarded)


def test_solves_in_threads_are_solves_in_turn():
    large = two_views(600, 500).args
    calls = [lambda: kpg.solve_sample(*large, reg=0.05, lazy=True).lazy_plan[:]] * 3
    calls += [lambda call=call: call(D.Xs, D.Xt) for call in ON_POINTS.values()]
    calls += [lambda: kpg.kpg_rl([], [], None, G, D.K, reg=1e-4, numItermax=2)] * 5
    with threadpoolctl.threadpool_limits(2), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        in_turn = [call() for call in calls]
        before = list(warnings.filters), threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(lambda call: call(), calls))
        assert (warnings.filters, threadpoolctl.threadpool_info()) == before
    assert [warning.category for warning in said] == [kpg.ConvergenceWarning] * 10
    for first, second in zip(in_turn, together, strict=True):
        assert_allclose(first, second, atol=1e-9)


def test_ignoring_a_warning_does_not_hide_another_threads():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with ignoring(UserWarning):
            warnings.warn("ours", stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=["theirs"])
            other.start()
            other.join()
        warnings.warn("later", stacklevel=1)
    assert [str(warning.message) for warning in said] == ["theirs", "later"]


def test_scikit_learn_can_copy_the_filters_meanwhile():
    with ignoring(UserWarning):
        assert Parallel(1)([delayed(abs)(-1)]) == [1]
        assert not pickle.loads(pickle.dumps(warnings.filters[0]))[1].match("any message")
