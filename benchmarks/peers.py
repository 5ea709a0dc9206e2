"""The methods that the adaptation benchmark compares. Each returns a class for each target row."""

import numpy as np
import ot
from ot.coot import co_optimal_transport
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

import pot_kpg as kpg


def default(Xs, ys, Xt, y):
    return kpg.KeypointClassifier().fit(Xt, y, source=(Xs, ys)).transduction_


def without_source(Xs, ys, Xt, y):
    return kpg.KeypointClassifier().fit(Xt, y).transduction_


def paper(Xs, ys, Xt, y):
    model = kpg.KeypointClassifier(relation="softmax", classifier=SVC(gamma="auto"))
    return model.fit(Xt, y, source=(Xs, ys)).transduction_


def labelled_svm(Xs, ys, Xt, y):
    return SVC().fit(Xt[y >= 0], y[y >= 0]).predict(Xt)


def label_spreading(Xs, ys, Xt, y):
    return LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=500).fit(Xt, y).transduction_


def vote(plan, ys):
    return (plan.T @ np.eye(ys.max() + 1)[ys]).argmax(1)


def _structures(Xs, Xt):
    return [C / C.max() for C in (ot.dist(Xs), ot.dist(Xt))]


def gw(Xs, ys, Xt, y):
    return vote(ot.gromov.gromov_wasserstein(*_structures(Xs, Xt), max_iter=20), ys)


def semi_supervised_gw(Xs, ys, Xt, y):
    clash = 1.0 * ((ys[:, None] != y) & (y >= 0))
    return vote(ot.gromov.fused_gromov_wasserstein(clash, *_structures(Xs, Xt), max_iter=20), ys)


def coot(Xs, ys, Xt, y):
    plans = co_optimal_transport(Xs / Xs.std(), Xt / Xt.std(), nits_bcd=10, nits_ot=10**7)
    return vote(plans[0], ys)


def paper_open_set(Xs, ys, Xt, y, fraction):
    svm = SVC(gamma="auto")
    model = kpg.OpenSetKeypointClassifier(fraction, relation="softmax", classifier=svm)
    return model.fit(Xt, y, source=(Xs, ys)).transduction_
