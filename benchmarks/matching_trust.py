"""What `match` says of its answers: python benchmarks/matching_trust.py FOLDER [name ...]

`confidence` also draws reliability.png.
"""

import warnings
from dataclasses import replace

import matching_tasks as tasks
import matplotlib.pyplot as plt
import numpy as np
from matching import draws
from scores import generators, report, run_on_folder
from sklearn.metrics import pairwise_distances_argmin, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from pot_kpg.metrics import foscttm

BINS = np.linspace(0, 1, 11)
FEWEST_IN_BIN = 20  # that a diagram shows
PICTURE = "reliability.png"


def measure(title, drawn, function, names, digits=2):
    """`function` gives several scores of a task, and `drawn` has a list of draws for each task."""
    print(f"{title}, {len(drawn[0])} draws: the mean, then each task")
    scores = np.array([[function(task) for task in group] for group in drawn], float)
    for column, name in enumerate(names):
        report(name, scores[:, :, column], digits)


def binned(confidence, right):
    """In each of ten bins: the items, their summed confidence, and those that are right."""
    return [np.histogram(confidence, BINS, weights=w)[0] for w in (None, confidence, right * 1.0)]


def _carried(task):
    """Of the target's items that are no keypoints: the labels' confidence, and which are right."""
    ys, yt = task.held["labels"]
    labels, confidence = task.match().transfer_labels(ys)
    return np.delete(confidence, task.K[:, 1]), np.delete(labels == yt, task.K[:, 1])


def _mixes(folder, same_items=True, names=("SNARE-seq", "mfeat")):
    return [
        [tasks.unlike_proportions(folder, name, mix, rng, same_items) for rng in generators(3)]
        for name in names
        for mix in tasks.PROPORTIONS
    ]


def labels(folder):
    def scores(task):
        (confidence, right), yt, j = _carried(task), task.held["labels"][1], task.K[:, 1]
        counts, claimed, found = binned(confidence, right)
        nearest = yt[j][pairwise_distances_argmin(task.target, task.target[j])]
        error = np.abs(claimed - found).sum() / counts.sum()
        return 100 * right.mean(), error, 100 * np.delete(nearest == yt, j).mean()

    names = "accuracy", "calibration error", "nearest keypoint"
    measure("labels under unlike proportions", _mixes(folder), scores, names)
    measure("the same, from pairs that only share a class", _mixes(folder, False), scores, names)
    measure("kidney, whose cells are not paired", _mixes(folder, names=["kidney"]), scores, names)


def crop(_):
    drawn = [[tasks.crop(rng) for rng in generators(4)]]
    measure("a crop", drawn, lambda task: [task.top_1(task.match().partner)], ["top-1"])


def confidence(folder):
    kinds = {
        "embeddings, half in common": draws(tasks.half_in_common, folder, tasks.ENCODERS, 3),
        "embeddings, 4 pairs": draws(tasks.embeddings, folder, tasks.ENCODERS, 3, 4),
        "graphs": draws(tasks.graphs, folder, tasks.SMALL_GRAPHS, 3)
        + draws(tasks.graphs, folder, tasks.RANKED_GRAPHS[:2], 3, 0.3),
    }
    diagrams = {kind: _partners(kind, drawn) for kind, drawn in kinds.items()}
    shapes = draws(tasks.shapes, folder, tasks.SHAPES[::3], 1)
    diagrams["meshes"] = _partners("meshes", shapes)
    diagrams["labels of cells and digits"] = [
        np.sum([binned(*_carried(task)) for task in group], 0) for group in _mixes(folder)
    ]
    _draw(diagrams)


def _partners(title, drawn):
    """Print how the confident partners fare over all draws, and return each task's bins."""
    print(f"{title}: top-1, error of the overlap, and the partners given 0.9 or more")
    bins = []
    for number, group in enumerate(drawn):
        scores, counted = [], []
        for task in group:
            found = task.match()
            # Where the truth is known for some items only, the others cannot be scored.
            rows = np.arange(len(task.truth)) if task.kind == "points" else task.scored
            rows = np.setdiff1d(rows, task.K[:, 0])
            counted.append(binned(found.confidence[rows], (found.partner == task.truth)[rows]))
            miss = abs(found.overlap[0] - np.mean(task.truth >= 0))
            scores.append([task.top_1(found.partner), miss])
        bins.append(np.sum(counted, 0))
        (counts, _, right), (top_1, miss) = bins[-1], np.transpose(scores)
        precision, recall = right[-1] / max(counts[-1], 1), right[-1] / max(right.sum(), 1)
        report(f"task {number + 1}", [top_1])
        print(
            f"    overlap off by {miss.mean():.2f}; {counts[-1]:.0f} confident, {precision:.1%} of "
            f"them right, and {recall:.1%} of the right ones"
        )
    return bins


def _draw(diagrams):
    figure, axes = plt.subplots(1, len(diagrams), figsize=(13, 3), sharey=True, layout="tight")
    for ax, (kind, bins) in zip(axes, diagrams.items(), strict=True):
        ax.plot([0, 1], [0, 1], color="0.7", linestyle="--")
        for task in bins:
            counts, claimed, right = task[:, task[0] >= FEWEST_IN_BIN]
            ax.plot(claimed / counts, right / counts, marker=".")
        ax.set(title=kind, xlabel="confidence")
    axes[0].set_ylabel("share that is right")
    figure.savefig(PICTURE, dpi=80)


def _every_kind(folder, pairs, count):
    drawn = draws(tasks.embeddings, folder, tasks.ENCODERS[2:3], count, pairs)
    drawn += draws(tasks.cells, folder, tasks.CELLS, count, pairs)
    return drawn + draws(tasks.graphs, folder, tasks.SMALL_GRAPHS, count, pairs)


def wrong_pairs(folder):
    def auc(task):
        trust = tasks.with_wrong_pairs(task, 4, rng).match().keypoint_trust
        return [roc_auc_score(np.arange(20) >= 4, trust)]

    def with_far_pairs(task):
        spoiled = task, tasks.with_far_pairs(task, 2, rng)
        return [task.foscttm(t.match().transform(task.source)) for t in spoiled]

    (rng,) = generators(1)
    title = "4 of 20 pairs wrong: captions, four kinds of cells, three graphs"
    measure(title, _every_kind(folder, 20, 5), auc, ["AUC of keypoint_trust"])
    drawn, names = draws(tasks.cells, folder, tasks.CELLS[:1], 20), ["none", "2 of 10"]
    measure("SNARE-seq with pairs far off, FOSCTTM", drawn, with_far_pairs, names, 3)


def verdict(folder):
    def verdicts(task):
        random = tasks.with_wrong_pairs(task, len(task.K), rng)
        return task.match().reliable, not random.match().reliable

    (rng,) = generators(1)
    title = "10 pairs: captions, four kinds of cells, three graphs"
    names = "reliable with true pairs", "not reliable with random pairs"
    measure(title, _every_kind(folder, 10, 3), verdicts, names)


def suggestions(folder):
    def gains(task):
        def top_1_with(rows):
            K = np.vstack([task.K, np.c_[rows, task.truth[rows]]])
            return task.top_1(replace(task, K=K).match().partner)

        asked = task.match().suggest(10)
        ours = top_1_with(asked[task.truth[asked] >= 0])
        theirs = top_1_with(rng.permutation(task.scored)[:10])
        return ours, theirs, ours - theirs

    (rng,) = generators(1)
    drawn = draws(tasks.graphs, folder, tasks.SMALL_GRAPHS[::2], 10)
    measure("ten more pairs on celegans and yeast", drawn, gains, ["suggested", "random", "gain"])


def embedding(folder):
    def scores(task):
        found = task.match()
        Zs, Zt = found.embed()
        nearest = NearestNeighbors(n_neighbors=15).fit(np.vstack([Zs, Zt])).kneighbors()[1]
        across = (nearest < len(Zs)) != (np.arange(len(nearest)) < len(Zs))[:, None]
        embedded = foscttm(Zs[task.scored], Zt[task.truth[task.scored]])
        return task.foscttm(found.transform(task.source)), embedded, across.mean()

    names = "FOSCTTM of transform", "FOSCTTM of embed", "neighbours from the other side"
    measure("paired cells", draws(tasks.cells, folder, tasks.CELLS, 3), scores, names, 3)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The match is not reliable")
    every = [labels, crop, confidence, wrong_pairs, verdict, suggestions, embedding]
    run_on_folder(every, __doc__)
