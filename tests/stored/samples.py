"""The objects that a release stores as test data, and the questions that they must answer.

Run ``python tests/stored/samples.py FORMAT`` with the release that introduces a format. Format 1
was written with commit 07b6e14, format 2 with release 0.2.0, and format 3 with 0.3.0. Beside each
pickle lie the answers that its object gave. A file that exists is never written again.
"""

import contextlib
import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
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
AS_IF_LARGE[3] = AS_IF_LARGE[2] | {
    "pot_kpg.matching._large._ALL_PAIRS": 10**4,
    "pot_kpg.matching._large._SAMPLE": 100,
}

DATA = kpg.datasets.make_blobs(n_per_class=8, random_state=0)
Xs, Xt, K, ys = DATA.Xs, DATA.Xt, DATA.K, DATA.ys
yt = np.where(np.isin(np.arange(len(Xt)), K[:, 1]), DATA.yt, -1)
BATCH = torch.tensor(Xs), torch.tensor(ys), torch.tensor(Xt), torch.tensor(Xt @ np.eye(2, 3))
FACES, PAIRS, NAMES = (
    Delaunay(Xs).simplices,
    [(i, i) for i in range(5)],
    [f"s{i}" for i in range(24)],
)
EDGES = scipy.sparse.csr_array((np.ones(len(FACES)), FACES[:, :2].T), (len(Xs), len(Xs)))
LONG = np.random.default_rng(0).normal(size=(300, 6))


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


def sampled():
    """Since format 3: a match that was learned on samples."""
    found = kpg.match(LONG, LONG[::-1] @ np.tri(6), [(i, len(LONG) - 1 - i) for i in range(12)])
    assert found._history[0] == "TableScore"
    return {"sampled_tables": found}


def matchings():
    """Since format 2."""
    return {
        "matching_partners": kpg.match(Xs, Xs @ [[1, 2], [0, 1]], PAIRS, exclude=[(6, 7)]),
        "matching_populations": kpg.match(Xs, Xt, labels=(ys, DATA.yt)),
        "matching_graphs": kpg.match(kpg.Graph(EDGES), kpg.Graph(EDGES), PAIRS),
        "matching_meshes": kpg.match(kpg.Mesh(Xs, FACES), kpg.Mesh(2 * Xs, FACES), PAIRS),
    }


def domains():
    """Since format 2."""
    return {
        "graph_plain": kpg.Graph(EDGES),
        "graph_named": kpg.Graph(pd.DataFrame(EDGES.toarray(), NAMES, NAMES)),
        "mesh_plain": kpg.Mesh(Xs, FACES),
        "mesh_named": kpg.Mesh(pd.DataFrame(np.r_[Xs, [[9, 9]]], [*NAMES, "unused"]), FACES),
    }


def reports():
    """Since format 2: the other kinds of `Matching`, which are also asked for their tables."""
    rng, sheared = np.random.default_rng(0), Xs @ [[1, 2], [0, 1]]
    frames = pd.DataFrame(Xs, NAMES, ["x", "y"]), pd.DataFrame(sheared, 100 + np.arange(24))[::-1]
    named = kpg.match(*frames, {f"s{i}": 100 + i for i in range(5)}, exclude={"s6": 107})
    links = EDGES + EDGES.T
    graphs = kpg.Graph(pd.DataFrame(links.toarray(), NAMES, NAMES)), kpg.Graph(links[:21, :21])
    noise = kpg.Graph(rng.random((24, 24)) < 0.2)
    part = kpg.Mesh(Xs, FACES[Xs[FACES].mean(1)[:, 0] < np.quantile(Xs[:, 0], 0.7)])
    inside = [(i, i) for i in np.argsort(Xs[:, 0])[:12:3]]
    twice = np.r_[Xs, Xs[8:10]], np.r_[sheared, sheared[9:12]]
    sparse = scipy.sparse.csr_array(np.c_[Xs, np.zeros(24)]), scipy.sparse.csr_array(sheared)
    with warnings.catch_warnings(action="ignore"):
        found = {
            "named": named,
            "transposed": named.T,
            "unreliable": kpg.match(rng.normal(size=(24, 6)), rng.normal(size=(30, 6)), PAIRS),
            "wrong_pair": kpg.match(Xs, sheared, [(i, i) for i in range(0, 24, 2)] + [(1, 23)]),
            "common": kpg.match(Xs, Xt, labels=(ys, yt), common=(Xs[:, 0], Xt[:, 0])),
            "duplicates": kpg.match(*twice, PAIRS, exclude=[(10, 10)]),
            "sparse": kpg.match(*sparse, PAIRS),
            "unlike_graphs": kpg.match(*graphs, PAIRS, exclude=[(6, 7)]),
            "labelled_graphs": kpg.match(*graphs, labels=(ys, ys[:21]), common=(Xs, Xs[:21])),
            "unreliable_graphs": kpg.match(graphs[0], noise, PAIRS),
            "partial_mesh": kpg.match(kpg.Mesh(Xs, FACES), part, inside),
            "unused_vertex": kpg.match(domains()["mesh_named"], kpg.Mesh(Xs, FACES), PAIRS),
        }
    return {f"report_{name}": matching for name, matching in found.items()}


def newer_domains():
    i = np.arange(len(Xs))
    edges = np.r_[i, i], np.r_[(i + 1) % len(i), i * i % len(i)]
    typed = kpg.Graph.from_edges(*edges, types=edges[1] % 3, directed=True)
    scan, same = kpg.Mesh(Xs), np.c_[i, i][::3]
    between = {("a", "b"): same, ("b", "c"): same * [1, -1] + [0, len(i) - 1]}
    return {
        "graph_typed": typed,
        "mesh_scan": scan,
        "many_sets": kpg.match_all({"a": Xs, "b": 2 * Xs, "c": Xs[::-1]}, between),
        "matching_answers": kpg.match(Xs, 2 * Xs[:20], [*PAIRS, (23, None)]),
        "matching_scans": kpg.match(scan, kpg.Mesh(2 * Xs, FACES), anchors=(Xs[::4], 2 * Xs[::4])),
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
    rows = np.arange(len(found.partner)) % len(Xs)
    indices, probabilities = found.candidates(5)
    labels, confidence = found.transfer_labels(ys[rows])
    Z = np.vstack(found.embed(2))
    answers = {
        "candidates": indices,
        "probabilities": probabilities,
        "back": found.T.partner,
        "plan": found.plan.toarray(),
        "labels": labels,
        "their confidence": confidence,
        "values": found.transfer(Xs[rows]),
        "embedding": Z @ Z.T,  # the axes' signs are arbitrary
        "report": [*found.overlap, *found.coverage, *found.keypoint_trust, found.reliable],
        "level": found.level,
        "map score": found.map_score,
    }
    if name in ("matching_partners", "matching_populations", "matching_scans"):
        answers |= {"images": found.transform(Xs + 0.1), "map": np.vstack(found.affine_map())}
    return answers


def _report(name, found):
    answers = _matching(name, found) | {
        "partner": found.partner,
        "confidence": found.confidence,
        "table": found.to_frame(top=2).drop(columns="confidence").to_csv(),
        "one to one": found.to_frame(one_to_one=True).drop(columns="confidence").to_csv(),
        "copied": found.transfer(np.arange(len(found.partner)), nearest=True),
        "suggested": found.suggest(2),
    }
    if name in ("report_named", "report_transposed", "report_duplicates", "report_common"):
        answers |= {"images": found.transform(Xs + 0.1), "map": np.vstack(found.affine_map())}
    return answers


def _sampled(name, found):
    return {
        "partner": found.partner,
        "confidence": found.confidence,
        "back": found.T.partner,
        "values": found.transfer(LONG[:, 0]),
        "images": found.transform(LONG[:5] + 0.1),
        "map": np.vstack(found.affine_map()),
        "report": [*found.overlap, *found.keypoint_trust, found.reliable],
    }


def _many(name, every):
    Z = np.vstack(list(every.embed(2).values()))
    found = {"table": every.to_frame().round(6).to_csv(), "embedding": Z @ Z.T}
    return found | {"partner": every["c", "a"].partner, "reliable": every.reliable}


def _graph(name, domain):
    """Its items and their names, as a match with itself shows them."""
    table = kpg.match(domain, domain, [(i, i) for i in range(len(Xs))]).to_frame()
    return {"repr": repr(domain), "table": table[["source", "target"]][: len(Xs)].to_csv()}


_mesh = _graph


def _loss(name, state):
    loss = new_loss(name).eval()
    loss.load_state_dict(state)
    batch = BATCH if name == "loss_keypoint" else (BATCH[0][None], BATCH[2][None])
    return {"value": loss(*batch).detach()}


def write(version):
    objects = small() | losses()
    if version > 1:
        objects |= matchings() | reports() | domains() | (newer_domains() if version > 2 else {})
    with contextlib.ExitStack() as stack:
        for constant, size in AS_IF_LARGE[version].items():
            stack.enter_context(mock.patch(constant, size))
        objects |= large() | (sampled() if version > 2 else {})
    folder = Path(__file__).parent / f"format{version}"
    folder.mkdir(exist_ok=True)
    for name, stored in objects.items():
        if (folder / f"{name}.pickle").exists():
            continue
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        np.savez_compressed(folder / f"{name}.npz", **answers(name, stored))


if __name__ == "__main__":
    write(int(sys.argv[1]))
