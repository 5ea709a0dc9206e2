"""`match` on small, untidy problems with known answers: python benchmarks/survey.py [family ...]

Each family gives ten problems a draw: three overlaps, each clean, with wild items and with wrong
pairs, and two unrelated sides. `seen` and `unseen` name the families that the model was and was not
developed on. docs/match-results.md explains the scores.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import scipy.sparse
import survey_graphs
import survey_points
from matching_tasks import Task, places, random_pairs
from scipy.interpolate import RBFInterpolator
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from scores import DRAWS, with_error
from sklearn.linear_model import RidgeCV

GROUPS = {
    "seen": survey_points.SEEN + survey_graphs.SEEN,
    "unseen": survey_points.UNSEEN + survey_graphs.UNSEEN,
}
FAMILIES = {family.__name__: family for group in GROUPS.values() for family in group}
CASES = [(share, flaw) for share in (1, 0.6, 0.25) for flaw in ("", "wild", "wrong")]
CASES.append((1, "unrelated"))
SCORES = "top-1", "peer", "sure", "calibration", "misled", "behind", "overlap", "trust", "alarm"


def problem(family, share, flaw, rng, size=survey_points.SIZE):
    n = round((2 - share) * size)
    world = family(rng, n)
    whole = family(rng, n).target if flaw == "unrelated" else world.target
    order = np.argsort(rng.random(n) if world.sweep is None else world.sweep, kind="stable")
    ours, theirs = rng.permutation(order[:size]), rng.permutation(order[-size:])
    source, target, truth = world.source[ours], whole[theirs], places(ours, theirs)
    if world.kind == "graph":
        source, target = source[:, ours], target[:, theirs]
    K = random_pairs(truth, world.pairs, rng)
    others = rng.permutation(np.setdiff1d(np.arange(size), K[:, 1]))
    if flaw == "wild":
        target = _with_wild_items(target, others[:3], rng)
    elif flaw:
        count = len(K) if flaw == "unrelated" else len(K) // 5
        K[:count, 1] = others[:count]
    task = Task(source, target, truth, K, world.kind)
    return replace(task, truth=np.full(size, -1)) if flaw == "unrelated" else task


def _with_wild_items(side, items, rng):
    """A row with a code for a missing value, or a node that links to a third of the others."""
    if scipy.sparse.issparse(side):
        hubs = np.zeros(side.shape)
        hubs[items] = side.max() * (rng.random((len(items), len(hubs))) < 1 / 3)
        return side.maximum(hubs + hubs.T)
    side = side.astype(float)
    side[items, 0] = -999 * side.std()
    return side


def peers(task):
    """The partners by a few lines of SciPy or scikit-learn, in each way that applies."""
    i, j = task.K.T
    if task.kind == "graph":
        sides = (task.source, i), (task.target, j)
        hops = (shortest_path(A, directed=False, unweighted=True, indices=k) for A, k in sides)
        costs = [cdist(*(H.T.clip(0, 30) for H in hops), "cityblock")]
    else:
        X, Y = task.source, task.target
        images = [RidgeCV(X.var() * np.geomspace(1e-6, 100, 9)).fit(X[i], Y[j]).predict(X)]
        if X.shape[1] <= 3:
            images.append(RBFInterpolator(X[i], Y[j], smoothing=1e-9)(X))
        costs = [cdist(Z, Y) for Z in images]
        costs.append(cdist(images[0] - Y[j].mean(0), Y - Y[j].mean(0), "cosine"))
    return [np.where(np.isin(np.arange(C.shape[1]), j), np.inf, C).argmin(1) for C in costs]


def scores(task):
    """In percent, in the order of `SCORES`, and NaN where one does not apply."""
    found, related = task.match(), len(task.scored) > 0
    free = np.setdiff1d(np.arange(len(task.truth)), task.K[:, 0])
    confidence, right = found.confidence[free], (found.partner == task.truth)[free]
    sure, overlap = confidence >= 0.9, np.mean(task.truth >= 0)
    gaps = np.histogram(confidence, np.linspace(0, 1, 11), weights=confidence - right)[0]
    too_sure = np.sum(sure & ~right) > max(sure.sum() / 5, 5)
    too_much = found.reliable and (not related or found.overlap[0] > overlap + 0.2)
    row = dict.fromkeys(SCORES, np.nan)
    row |= {"calibration": np.abs(gaps).sum() / len(free), "misled": too_sure or too_much}
    if related:
        ours, theirs = task.top_1(found.partner) / 100, max(map(task.top_1, peers(task))) / 100
        row |= {"top-1": ours, "peer": theirs, "behind": ours < theirs - 0.1}
        row["sure"] = np.sum(sure & right) / len(task.scored)
    if row["top-1"] > 0.5:
        true_pairs = task.truth[task.K[:, 0]] == task.K[:, 1]
        row["trust"] = np.mean((found.keypoint_trust >= 0.5) != true_pairs)
        row |= {
            "overlap": abs(np.nan_to_num(found.overlap[0]) - overlap),
            "alarm": not found.reliable,
        }
    return 100 * np.array(list(row.values()), float)


def survey(names, seeds):
    print(f"{'':12}", *(f"{score:>12}" for score in SCORES))
    means = []
    for name in names:
        cases = [(seed, number, case) for seed in seeds for number, case in enumerate(CASES)]
        draws = (np.random.default_rng([seed, number, *name.encode()]) for seed, number, _ in cases)
        rows = [
            scores(problem(FAMILIES[name], *c[2], r)) for c, r in zip(cases, draws, strict=True)
        ]
        means.append(np.nanmean(rows, 0))
        print(f"{name:12}", *(f"{mean:12.1f}" for mean in means[-1]), flush=True)
    columns = (column[~np.isnan(column)] for column in np.transpose(means))
    print(f"{'by family':12}", *(f"{with_error(column, 1):>12}" for column in columns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GROUPS), help=", ".join(FAMILIES))
    parser.add_argument("--draws", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [f for name in arguments.names for f in GROUPS.get(name) or [FAMILIES[name]]]
    survey([family.__name__ for family in chosen], DRAWS[: arguments.draws])
