"""The objects that a release stores as test data, and the questions that they must answer.

Run ``python tests/stored/samples.py FORMAT`` with the release that introduces a format. Format 1
was written with commit 07b6e14. Beside each pickle lie the answers that its object gave.
"""

import contextlib
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
import torch
from scipy.spatial import Delaunay
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import pot_kpg as kpg

# Private sizes, lowered so that small data take the routes of large data.
AS_IF_LARGE = {
    1: {
        "pot_kpg.engines._linear._ONE_BLOCK": 0,
        "pot_kpg.engines._landmarks.CELLS": 12,
        "pot_kpg.da._coupling._DENSE_UP_TO": 0,
    },
    2: {
        "pot_kpg.solvers._landmarks._ONE_BLOCK": 0,
        "pot_kpg.solvers._landmarks.CELLS": 12,
        "pot_kpg.models._route._DENSE_UP_TO": 0,
    },
}

DATA = kpg.datasets.make_blobs(n_per_class=8, random_state=0)
Xs, Xt, K, ys = DATA.Xs, DATA.Xt, DATA.K, DATA.ys
yt = np.where(np.isin(np.arange(len(Xt)), K[:, 1]), DATA.yt, -1)
BATCH = torch.tensor(Xs), torch.tensor(ys), torch.tensor(Xt), torch.tensor(Xt @ np.eye(2, 3))


def small():
    last_step = kpg.KeypointClassifier(relation="softmax", classifier=LogisticRegression())
    return {
        "transport": kpg.KeypointTransport().fit(Xs, Xt=Xt, K=K),
        "transport_sparse": kpg.KeypointTransport().fit(scipy.sparse.csr_array(Xs), ys, Xt, yt),
        "transport_unfitted": kpg.KeypointTransport(mass=0.8),
        "classifier": kpg.KeypointClassifier().fit(Xt, yt, source=(Xs, ys)),
        "classifier_last_step": last_step.fit(Xt, yt, source=(Xs, ys)),
        "classifier_open": kpg.OpenSetKeypointClassifier(0.2).fit(Xt, yt),
        "result_dense": kpg.solve_sample(Xs, Xt, K, reg=0.01),
        "result_gw": kpg.solve_sample(Xs, Xt, K, model="gw"),
        "result_torch": kpg.solve_sample(torch.tensor(Xs), torch.tensor(Xt), K),
        "result_small_lazy": kpg.solve_sample(Xs, Xt, K, reg=0.01, lazy=True),
        "result_graph": kpg.graph_ot(Xs, Xt, shared=False),
    }


def large():
    return {
        "transport_lazy": kpg.KeypointTransport(relation="softmax").fit(Xs, ys, Xt, yt),
        "result_lazy": kpg.solve_sample(Xs, Xt, K, reg=0.01, lazy=True),
        "result_sparse": kpg.solve_sample(Xs, Xt, K, lazy=True),
        "result_landmarks": kpg.solve_sample(Xs, Xt, K, reg=0.01, method="landmarks"),
    }


def matchings():
    """Since format 2."""
    faces, pairs = Delaunay(Xs).simplices, [(i, i) for i in range(5)]
    edges = scipy.sparse.csr_array((np.ones(len(faces)), faces[:, :2].T), (len(Xs), len(Xs)))
    return {
        "matching_partners": kpg.match(Xs, Xs @ [[1, 2], [0, 1]], pairs, exclude=[(6, 7)]),
        "matching_populations": kpg.match(Xs, Xt, labels=(ys, DATA.yt)),
        "matching_graphs": kpg.match(kpg.Graph(edges), kpg.Graph(edges), pairs),
        "matching_meshes": kpg.match(kpg.Mesh(Xs, faces), kpg.Mesh(2 * Xs, faces), pairs),
    }


def new_loss(name):
    if name == "loss_keypoint":
        return kpg.nn.KeypointLoss(3)
    return kpg.nn.GOTLoss(g1=torch.nn.Linear(2, 2)).double()


def losses():
    keypoint = new_loss("loss_keypoint")
    keypoint(*BATCH)
    return {"loss_keypoint": keypoint.state_dict(), "loss_got": new_loss("loss_got").state_dict()}


def answers(name, stored):
    """What the object gives its user, as plain arrays."""
    found = globals()["_" + name.split("_")[0]](name, stored)
    return {key: np.asarray(value) for key, value in found.items()}


def _transport(name, model):
    found = {"clone": repr(clone(model)), "parameters": repr(model.get_params())}
    if name == "transport_unfitted":
        return found | {"plan": model.fit(Xs, Xt=Xt, K=K).coupling_}
    return found | {
        "plan": model.coupling_[:],
        "images": model.transform(Xs + 0.1),
        "inverse": model.inverse_transform(Xt + 0.1),
        "labels": model.transform_labels(ys),
        "values": model.inverse_transform_labels(Xt),
    }


def _classifier(name, model):
    return {
        "clone": repr(clone(model)),
        "classes": model.classes_,
        "transduction": model.transduction_,
        "fitted": model.predict_proba(Xt),
        "new": model.predict_proba(Xt + 0.1),
    }


def _result(name, result):
    found = {f"log {key}": value for key, value in result.log.items()} | {
        "errors": result.log.errors,
        "value": result.value,
        "converged": result.converged,
        "potentials": np.concatenate(result.potentials),
        "marginals": np.concatenate(result.marginals),
        "plan": result.lazy_plan[:] if result.plan is None else result.plan,
        "push": result.push(Xs),
        "pull": result.pull(Xt),
        "images": kpg.barycentric_map(result, Xt),
    }
    if name == "result_sparse":
        found["sparse"] = result.sparse_plan.toarray()
    if name == "result_graph":
        found |= {"wd": result.wd, "gwd": result.gwd, "plan_gw": result.plan_gw}
    return found


def _matching(name, found):
    indices, probabilities = found.candidates(5)
    labels, confidence = found.transfer_labels(ys)
    Z = np.vstack(found.embed(2))
    answers = {
        "candidates": indices,
        "probabilities": probabilities,
        "back": found.T.partner,
        "plan": found.plan.toarray(),
        "labels": labels,
        "their confidence": confidence,
        "values": found.transfer(Xs),
        "embedding": Z @ Z.T,  # the axes' signs are arbitrary
        "report": [*found.overlap, *found.coverage, *found.keypoint_trust, found.reliable],
    }
    if name in ("matching_partners", "matching_populations"):
        answers |= {"images": found.transform(Xs + 0.1), "map": np.vstack(found.affine_map())}
    return answers


def _loss(name, state):
    loss = new_loss(name).eval()
    loss.load_state_dict(state)
    batch = BATCH if name == "loss_keypoint" else (BATCH[0][None], BATCH[2][None])
    return {"value": loss(*batch).detach()}


def write(version):
    objects = small() | losses() | (matchings() if version > 1 else {})
    with contextlib.ExitStack() as stack:
        for constant, size in AS_IF_LARGE[version].items():
            stack.enter_context(mock.patch(constant, size))
        objects |= large()
    folder = Path(__file__).parent / f"format{version}"
    folder.mkdir(exist_ok=True)
    for name, stored in objects.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        np.savez_compressed(folder / f"{name}.npz", **answers(name, stored))


if __name__ == "__main__":
    write(int(sys.argv[1]))
