"""Other kinds of evidence for `match`: python benchmarks/matching_evidence.py FOLDER [name ...]"""

import warnings
from dataclasses import replace

import matching_tasks as tasks
import numpy as np
import survey
from harness import timed
from matching import compare, draws
from matching_tasks import Task
from scores import DRAWS, generators, report, run_on_folder
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import pot_kpg as kpg

CAPTIONS = "minilm_en", "distilbert_en", "multilingual_de"


def no_pairs(folder):
    def unaided(task):
        found = replace(task, K=()).match()
        print(f"    {found.level}")
        return found.partner

    drawn = draws(tasks.embeddings, folder, tasks.ENCODERS, 2)
    compare("encoders, with the target turned", drawn, [unaided])
    compare("small graphs", draws(tasks.graphs, folder, tasks.SMALL_GRAPHS, 2), [unaided])
    drawn = draws(tasks.shapes, folder, tasks.SHAPES[:4], 2)
    compare("FAUST, geodesic error", drawn, [unaided], Task.geodesic_error, 2)


def unrelated(_):
    passed = []
    for name, family in survey.FAMILIES.items():
        task = survey.problem(family, *survey.CASES[-1], np.random.default_rng(DRAWS[0]))
        passed += [name] * replace(task, K=()).match().reliable
    print(f"unrelated sides without pairs: {len(passed)} of {len(survey.FAMILIES)} pass {passed}")


def anchors(folder):
    def outside(task):
        i, j = task.K.T
        rows, columns = (
            np.delete(np.arange(len(X)), k) for X, k in ((task.source, i), (task.target, j))
        )
        found = kpg.match(
            task.source[rows], task.target[columns], anchors=(task.source[i], task.target[j])
        )
        partner = np.zeros(len(task.source), int)
        partner[rows] = columns[found.partner]
        return partner

    compare("ten anchors", draws(tasks.embeddings, folder, tasks.ENCODERS[1:3], 2), [outside])


def rounds(folder):
    """Four rounds of ten suggested questions, whose answer may be that there is no partner."""
    groups = {
        "captions, half in common": draws(tasks.half_in_common, folder, tasks.ENCODERS[1:2], 2),
        "yeast": draws(tasks.graphs, folder, ["yeast"], 2),
        "SNARE-seq": draws(tasks.cells, folder, ["SNARE-seq"], 2),
    }
    for name, (drawn,) in groups.items():
        found = np.array([_loop(task) for task in drawn]).T
        print(name)
        names = "pairs gained", "first top-1", "last top-1", "a round's time over the first's"
        for title, values in zip(names, found, strict=True):
            report(title, [values], 2)


def _loop(task):
    first, found = timed(task.match, repeats=1)
    K, before, times = task.K.tolist(), task.top_1(found.partner), []
    for _ in range(4):
        K += [(i, task.truth[i] if task.truth[i] >= 0 else None) for i in found.suggest(10)]
        seconds, found = timed(lambda: replace(task, K=K).match(start=found), repeats=1)  # noqa: B023
        times.append(seconds)
    gained = sum(j is not None for _, j in K) - len(task.K)
    return gained, before, task.top_1(found.partner), np.mean(times) / first


def three_encoders(folder):
    data, scores = np.load(folder / "embeddings" / "captions.npz"), []
    for rng in generators(2):
        orders = {name: rng.permutation(3000) for name in CAPTIONS}
        sets = {
            name: tasks.turned(data[f"X_{name}"][orders[name]].astype("f4"), rng)
            for name in CAPTIONS
        }
        K = {}
        for other in CAPTIONS[1:]:
            rows = rng.choice(3000, 10, replace=False)
            K[CAPTIONS[0], other] = np.c_[rows, orders[other].argsort()[orders[CAPTIONS[0]][rows]]]
        partner = kpg.match_all(sets, K)[CAPTIONS[1:]].partner
        scores.append(100 * np.mean(orders[CAPTIONS[2]][partner] == orders[CAPTIONS[1]]))
    report("DistilBERT to German, through MiniLM", [scores])


def six_views(folder):
    """Each view has its own half of the rows, and three labels a class."""
    data, found = np.load(folder / "mfeat.npz"), []
    names = [key for key in data if key.startswith("X_")]
    for rng in generators(2):
        rows = {name: rng.permutation(2000)[:1000] for name in names}
        sets = {name: scale(data[name].astype(float))[rows[name]] for name in names}
        truth, labels = {name: data["y"][rows[name]] for name in names}, {}
        for name, y in truth.items():
            first = np.concatenate([np.flatnonzero(y == c)[:3] for c in range(10)])
            labels[name] = np.where(np.isin(np.arange(1000), first), y, -1)
        Z, known = kpg.match_all(sets, labels=labels).embed(), {n: labels[n] >= 0 for n in names}
        joint = KNeighborsClassifier().fit(
            np.vstack([Z[n][known[n]] for n in names]),
            np.hstack([labels[n][known[n]] for n in names]),
        )
        own = {
            n: KNeighborsClassifier(1).fit(sets[n][known[n]], labels[n][known[n]]) for n in names
        }
        found.append(
            [
                [
                    100 * model.score(X[~known[n]], truth[n][~known[n]])
                    for model, X in ((joint, Z[n]), (own[n], sets[n]))
                ]
                for n in names
            ]
        )
    print(", ".join(names))
    for title, scores in zip(
        ("through embed", "its nearest labelled row"), np.transpose(found), strict=True
    ):
        report(title, scores)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The match is not reliable")
    run_on_folder([no_pairs, unrelated, anchors, rounds, three_encoders, six_views], __doc__)
