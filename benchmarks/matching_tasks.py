"""The tasks of the benchmarks of `match`. docs/match-results.md has their protocols and sources."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse
import tasks
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation
from scipy.stats import ortho_group
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize, scale
from sklearn.utils import gen_batches

import pot_kpg as kpg
from pot_kpg.metrics import foscttm

ENCODERS = [
    ("gpt2", "bert"),
    ("minilm_en", "distilbert_en"),
    ("minilm_en", "multilingual_de"),
    ("distilbert_en", "multilingual_de"),
]
SMALL_GRAPHS = ["celegans", "highschool", "yeast"]
RANKED_GRAPHS = ["phone_email", "douban", "acm_dblp", "foursquare_twitter"]
KNOWLEDGE = ["ja_en", "srprs_en_fr"]
SHAPES = [
    ("faust00", "faust13"),
    ("faust25", "faust37"),
    ("faust42", "faust56"),
    ("faust68", "faust79"),
    ("cat0", "cat2"),
    ("horse0", "horse7"),
    ("gorilla01", "man03"),
    ("gorilla04", "woman02"),
]
CELLS = ["SNARE-seq", "mfeat", "CITE-seq", "pbmc"]
PROPORTIONS = "same", "skewed", "absent"
MIXES = [(name, mix) for name in CELLS[:2] for mix in PROPORTIONS]


@dataclass(frozen=True)
class Task:
    """Points, adjacencies or (vertices, faces). `truth` is -1 where there is no partner."""

    source: Any
    target: Any
    truth: np.ndarray
    K: np.ndarray
    kind: str = "points"
    common: Any = None
    held: dict = field(default_factory=dict)  # what only the score may see

    def match(self, **options):
        wrap = {"graph": kpg.Graph, "mesh": lambda s: kpg.Mesh(*s)}
        sides = map(wrap.get(self.kind, lambda side: side), (self.source, self.target))
        return kpg.match(*sides, self.K, common=self.common, **options)

    @property
    def scored(self):
        """The source items that have a partner, and are no keypoints."""
        return np.setdiff1d(np.flatnonzero(self.truth >= 0), self.K[:, 0])

    def top_1(self, partner):
        return 100 * np.mean((partner == self.truth)[self.scored])

    def mrr(self, candidates):
        hits = (candidates == self.truth[:, None])[self.scored]
        return np.mean(hits.any(1) / (1 + hits.argmax(1)))

    def foscttm(self, images):
        return foscttm(images[self.scored], self.target[self.truth[self.scored]])

    def geodesic_error(self, partner):
        """On up to 500 evenly chosen vertices, and capped at 100 for each."""
        (ours, theirs), edges = self.held["corr"], edge_lengths(*self.held["mesh"])
        kept = np.flatnonzero(~np.isin(ours, self.K[:, 0]))[:: -(-len(ours) // 500)]
        found, true = partner[ours[kept]], theirs[kept]
        parts = np.array_split(np.arange(len(true)), 10)
        misses = [dijkstra(edges, False, true[p])[np.arange(len(p)), found[p]] for p in parts]
        return 100 * np.concatenate(misses).clip(0, 1).mean()


def random_pairs(truth, count, rng):
    rows = rng.permutation(np.flatnonzero(truth >= 0))[:count]
    return np.column_stack([rows, truth[rows]])


def places(wanted, held):
    """Where each of the wanted rows is among those held, or -1."""
    place = np.full(max(wanted.max(), held.max()) + 1, -1)
    place[held] = np.arange(len(held))
    return place[wanted]


def views(Xs, Xt, ours, theirs, count, rng):
    """Some rows of each of two paired views, with the target shuffled."""
    theirs = rng.permutation(theirs)
    truth = places(ours, theirs)
    return Task(Xs[ours], Xt[theirs], truth, random_pairs(truth, count, rng))


@functools.cache
def _encoded(folder, name):
    file = "words" if name in ENCODERS[0] else "captions"
    return np.load(folder / "embeddings" / f"{file}.npz")["X_" + name].astype(np.float32)


def embeddings(folder, names, rng, count=10):
    Xs, Xt = (_encoded(folder, name) for name in names)
    task = views(Xs, Xt, np.arange(len(Xs)), np.arange(len(Xs)), count, rng)
    return replace(task, target=turned(task.target, rng))


def half_in_common(folder, names, rng):
    Xs, Xt = (_encoded(folder, name) for name in names)
    rows, third = rng.permutation(len(Xs)), len(Xs) // 3
    return views(Xs, Xt, rng.permutation(rows[: 2 * third]), rows[third : 3 * third], 20, rng)


def new_rows(folder, names, rng):
    """The sides share only 30 keypoints, and 300 pairs are set aside."""
    Xs, Xt = (_encoded(folder, name) for name in names)
    new, shared, rest = np.split(rng.permutation(len(Xs)), [300, 330])
    ours, theirs = (np.append(shared, half) for half in np.array_split(rest, 2))
    return replace(views(Xs, Xt, ours, theirs, 30, rng), held={"new": (Xs[new], Xt[new])})


def new_queries(folder, names, rng):
    """The sides share all rows, but for 300 that are set aside."""
    Xs, Xt = (_encoded(folder, name) for name in names)
    new, rest = np.split(rng.permutation(len(Xs)), [300])
    return replace(views(Xs, Xt, rest, rest, 10, rng), held={"new": (Xs[new], Xt[new])})


def retrieved(images, wanted, others=None):
    """The share of the images, in percent, whose nearest row by centred cosine is their own."""
    index = wanted if others is None else np.vstack([wanted, others])
    images, index = (normalize(X - X.mean(0)) for X in (images, index))
    return 100 * np.mean((images @ index.T).argmax(1) == np.arange(len(images)))


def vocabulary(rng):
    """The input embeddings of the tokens that GPT-2 and RoBERTa share, from the model hub."""
    import json

    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    tables, tokens = [], []
    for model, weight in (
        ("openai-community/gpt2", "wte.weight"),
        ("FacebookAI/roberta-base", "roberta.embeddings.word_embeddings.weight"),
    ):
        with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
            tables.append(file.get_tensor(weight))
        with open(hf_hub_download(model, "vocab.json"), encoding="utf-8") as file:
            tokens.append(json.load(file))
    shared = sorted(tokens[0].keys() & tokens[1].keys())
    Xs, Xt = (X[[rows[t] for t in shared]] for X, rows in zip(tables, tokens, strict=True))
    return views(Xs, Xt, np.arange(len(Xs)), np.arange(len(Xs)), 50, rng)


def crop(rng):
    Xt = rng.random((400, 3))
    rows = np.flatnonzero(Xt[:, 0] + Xt[:, 1] < 0.8)
    Xs = 7 * Xt @ np.linalg.qr(rng.normal(size=(5, 3)))[0].T
    return views(Xs, Xt, rows, np.arange(400), 6, rng)


def cells(folder, name, rng, count=10):
    if name == "pbmc":
        data = np.load(folder / "pbmc.npz")
        Xs, Xt = (normalize(data[view].astype(float)) for view in ("X_rna", "X_atac"))
        order = np.random.default_rng(1).permutation(len(Xs))
        Xt, truth = Xt[order], np.argsort(order)
    else:
        Xs, Xt, truth = next(view[1:] for view in tasks.paired_views(folder) if view[0] == name)
    return Task(Xs, Xt, truth, random_pairs(truth, count, rng))


def unlike_proportions(folder, name, mix, rng, same_items=True):
    """Three pairs for each class of the target: the same items, or only of the same class.

    The cells of kidney are not paired, so its pairs only ever share a class.
    """
    if name == "kidney":
        data = np.load(folder / "kidney.npz")
        Xs, Xt, ys, y = (data[key] for key in ("X_rna", "X_atac", "y_rna", "y_atac"))
    elif name == "SNARE-seq":
        data = np.load(folder / "snareseq.npz")
        Xs, Xt, ys, y = normalize(data["X_rna"]), normalize(data["X_atac"]), data["y"], data["y"]
    else:
        data = np.load(folder / "mfeat.npz")
        Xs, Xt = (scale(data[view].astype(float))[::2] for view in ("X_fac", "X_pix"))
        ys = y = data["y"][::2]
    classes, rows = rng.permutation(np.unique(y)), np.arange(len(y))
    if mix == "skewed":
        cut = np.isin(y, classes[: len(classes) // 2])
        rows = rows[~cut | (rng.random(len(y)) < 0.15)]
    elif mix == "absent":
        rows = rows[~np.isin(y, classes[: len(classes) // 4])]
    rows = rng.permutation(rows)
    yt, paired = y[rows], name != "kidney"
    j = np.concatenate([rng.permutation(np.flatnonzero(yt == c))[:3] for c in np.unique(yt)])
    i = rows[j] if same_items and paired else [rng.choice(np.flatnonzero(ys == c)) for c in yt[j]]
    truth = places(np.arange(len(ys)), rows) if paired else np.full(len(ys), -1)
    return Task(Xs, Xt[rows], truth, np.column_stack([i, j]), held={"labels": (ys, yt)})


def with_wrong_pairs(task, count, rng):
    """The first pairs get the partners of other items."""
    K = task.K.copy()
    K[:count, 1] = rng.permutation(task.truth[task.scored])[:count]
    return replace(task, K=K)


def with_far_pairs(task, count, rng):
    """The first pairs get partners from the farther half of the target."""
    K = task.K.copy()
    for pair in K[:count]:
        order = np.argsort(np.linalg.norm(task.target - task.target[pair[1]], axis=1))
        pair[1] = rng.choice(np.setdiff1d(order[len(order) // 2 :], K[:, 1]))
    return replace(task, K=K)


def _adjacency(edges, n):
    A = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))), (n, n))
    return (A + A.T).sign()


def graphs(folder, name, rng, count=10):
    """A count below 1 is a share of the true pairs."""
    data = np.load(folder / "graphs" / f"{name}.npz")
    m, n, pairs = int(data["n1"]), int(data["n2"]), data["pairs"]
    order, truth = rng.permutation(n), np.full(m, -1)
    truth[pairs[:, 0]] = np.argsort(order)[pairs[:, 1]]
    A, B = _adjacency(data["edges1"], m), _adjacency(data["edges2"], n)[order][:, order]
    K = random_pairs(truth, count if count >= 1 else round(count * len(pairs)), rng)
    common = (data["x1"], data["x2"][order]) if name == "douban" else None
    return Task(A, B, truth, K, "graph", common)


def knowledge(folder, name, rng, share, types="true"):
    """Triples, whose types may also be "shuffled" among the edges, or "none"."""
    data, sides = np.load(folder / "knowledge" / f"{name}.npz"), []
    m, n, pairs = int(data["n1"]), int(data["n2"]), data["pairs"]
    place, truth = rng.permutation(n), np.full(m, -1)
    truth[pairs[:, 0]] = place[pairs[:, 1]]
    K = random_pairs(truth, round(share * len(pairs)), rng)
    for triples, names in ((data["triples1"], np.arange(m)), (data["triples2"], place)):
        heads, kinds, tails = triples.T
        kinds = {"true": kinds, "shuffled": rng.permutation(kinds), "none": None}[types]
        options = {"types": kinds, "nodes": range(len(names)), "directed": True}
        sides.append(kpg.Graph.from_edges(names[heads], names[tails], **options))
    return Task(*sides, truth, K, "wrapped")


def large_graph(rng, n=100_000):
    edges, truth = rng.integers(n, size=(5 * n, 2)), rng.permutation(n)
    A, B = (_adjacency(e[rng.random(len(e)) < 0.9], n) for e in (edges, truth[edges]))
    return Task(A, B, truth, random_pairs(truth, n // 1000, rng), "graph")


def edge_lengths(V, F):
    """At unit area."""
    p, q, r = V.astype(float)[F.T]
    V = V / np.sqrt(np.linalg.norm(np.cross(q - p, r - p), axis=1).sum() / 2)
    i, j = F.ravel().astype(np.int32), np.roll(F, 1, axis=1).ravel().astype(np.int32)
    return scipy.sparse.csr_array((np.linalg.norm(V[i] - V[j], axis=1), (i, j)), (len(V),) * 2)


def shapes(folder, name, rng, scans=(False, False), count=5):
    """Two meshes by their names, or a file of two. Of `scans`, the faces are withheld.

    The keypoints are spread by farthest-point sampling from a random corresponding point. The
    target is turned and scaled.
    """
    if isinstance(name, str):
        data = np.load(folder / "shapes" / f"{name}.npz")
        (V, F, W, G), (ours, theirs) = (data[k] for k in ("V1", "F1", "V2", "F2")), data["pairs"].T
    else:
        files = (np.load(folder / "meshes" / f"{one}.npz") for one in name)
        (V, F, ours), (W, G, theirs) = ([file[k] for k in ("V", "F", "corr")] for file in files)
    order, edges = rng.permutation(len(W)), edge_lengths(V, F)
    place = np.argsort(order)
    chosen, theirs = [rng.integers(len(ours))], place[theirs]
    while len(chosen) < count:
        chosen.append(dijkstra(edges, False, ours[chosen], min_only=True)[ours].argmax())
    truth, K = np.full(len(V), -1), np.column_stack([ours[chosen], theirs[chosen]])
    truth[ours] = theirs
    mesh = rng.uniform(0.2, 5) * Rotation.random(random_state=rng).apply(W[order]), place[G]
    sides = (side[:1] if scan else side for side, scan in zip(((V, F), mesh), scans, strict=True))
    return Task(*sides, truth, K, "mesh", held={"corr": (ours, theirs), "mesh": mesh})


def documents(folder, names, size, rng, share=1.0):
    """Mixes of two rows' leading components, so each has near neighbours. The target is turned."""
    total = round((2 - share) * size)
    first, second = rng.integers(len(_encoded(folder, names[0])), size=(2, total))
    weights, sides = rng.uniform(0.6, 0.9, (total, 1)).astype(np.float32), []
    items = np.arange(size), total - 1 - rng.permutation(size)
    for name, chosen in zip(names, items, strict=True):
        X = PCA(256, svd_solver="full").fit_transform(_encoded(folder, name))
        X, table = turned(X, rng) if sides else X, np.empty((size, 256), np.float32)
        for part in gen_batches(size, 10_000):
            k = chosen[part]
            table[part] = weights[k] * X[first[k]] + (1 - weights[k]) * X[second[k]]
        sides.append(table)
    truth = places(*items)
    return Task(*sides, truth, random_pairs(truth, 20, rng))


def turned(X, rng):
    return X @ ortho_group.rvs(X.shape[1], random_state=rng).astype(X.dtype)


def many_cells(folder, size, rng):
    """Each is a mix of a kidney cell and one of its 15 nearest of the same type."""
    data, sides, labels = np.load(folder / "kidney.npz"), [], []
    for X, y in ((data[f"X_{assay}"], data[f"y_{assay}"]) for assay in ("rna", "atac")):
        near = np.where(y[:, None] == y, pairwise_distances(X), np.inf).argsort(1)[:, 1:16]
        i, weights = rng.integers(len(X), size=size), rng.random((size, 1), np.float32)
        j = near[i, rng.integers(np.minimum((y[:, None] == y).sum(1) - 1, 15)[i])]
        sides.append(weights * X[i] + (1 - weights) * X[j])
        labels.append(y[i])
    K = [np.column_stack([np.flatnonzero(y == c)[:3] for y in labels]) for c in np.unique(y)]
    return Task(*sides, np.full(size, -1), np.vstack(K), held={"labels": labels})


def dense_scan(task, size, rng):
    """The source of `shapes`, as points drawn on its faces. Its landmarks and 500 scored vertices
    come first.
    """
    (V, F), (ours, theirs) = task.source, task.held["corr"]
    scored = np.linspace(0, len(ours) - 1, 500).astype(int)
    p, q, r = V.astype(float)[F.T]
    areas = np.linalg.norm(np.cross(q - p, r - p), axis=1)
    faces = F[rng.choice(len(F), size - 500 - len(task.K), p=areas / areas.sum())]
    points = np.einsum("ij,ijk->ik", rng.dirichlet([1] * 3, len(faces)), V[faces])
    points, count = np.vstack([V[task.K[:, 0]], V[ours[scored]], points]), len(task.K)
    held = task.held | {"corr": (count + np.arange(500), theirs[scored])}
    return replace(task, source=(points,), K=np.c_[np.arange(count), task.K[:, 1]], held=held)
