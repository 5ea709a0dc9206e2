"""Accuracy of the estimators on real data: python benchmarks/adaptation.py FOLDER [name ...]"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import peers
import tasks
from sklearn.metrics import roc_auc_score

import pot_kpg as kpg
from pot_kpg.metrics import foscttm, open_set_scores

DRAWS = 5


def report(name, scores, digits=1):
    each = " ".join(f"{score:.{digits}f}" for score in scores)
    print(
        f"  {name:36}{np.mean(scores):8.{digits}f}   {each if len(scores) > 1 else ''}", flush=True
    )


def accuracies(method, problems, per_class=1, draws=DRAWS):
    def accuracy(Xs, ys, Xt, yt, draw):
        y = tasks.draw_labels(yt, draw, per_class)
        return 100 * np.mean((method(Xs, ys, Xt, y) == yt)[y < 0])

    return [np.mean([accuracy(*task, draw) for draw in range(draws)]) for task in problems]


def closed_set(folder):
    eight = tasks.adaptation(folder, tasks.EIGHT)
    protocols = {
        "eight tasks": (eight, 1),
        "eight tasks, three labels a class": (eight, 3),
        "skewed": ([tasks.thinned(task, np.tile([1, 0.3], 5)) for task in eight], 1),
        "harder tasks": (tasks.adaptation(folder, tasks.HARDER), 1),
        "digit pairs": ([tasks.digit_pairs(folder)], 1),
        "digit pairs, unrelated source": ([tasks.digit_pairs(folder, related=False)], 1),
    }
    methods = peers.default, peers.without_source, peers.paper, peers.label_spreading
    for title, (problems, per_class) in protocols.items():
        print(f"{title}: mean accuracy, then each task")
        for method in (*methods, peers.labelled_svm):
            report(method.__name__, accuracies(method, problems, per_class))


def pot_solvers(folder):
    print("eight tasks, POT's solvers, labels read from the plan, first draw")
    for method in (peers.gw, peers.coot, peers.semi_supervised_gw):
        report(method.__name__, accuracies(method, tasks.adaptation(folder, tasks.EIGHT), draws=1))


def _open_set(task, draw):
    """The source and the labels keep classes 0 to 4."""
    Xs, ys, Xt, yt = task
    truth = np.where(yt < 5, yt, -1)
    y = tasks.draw_labels(truth, draw)
    return (Xs[ys < 5], ys[ys < 5], Xt, y), truth, np.mean(truth[y < 0] < 0)


def _our_open_set(Xs, ys, Xt, y, fraction):
    return kpg.OpenSetKeypointClassifier(fraction).fit(Xt, y, source=(Xs, ys)).transduction_


def _hos(predicted, truth, y):
    return 100 * open_set_scores(truth[y < 0], predicted[y < 0]).hos


def open_set(folder):
    eight = tasks.adaptation(folder, tasks.EIGHT)
    methods = {
        "default": _our_open_set,
        "without_source": lambda Xs, ys, Xt, y, fraction: (
            kpg.OpenSetKeypointClassifier(fraction).fit(Xt, y).transduction_
        ),
        "paper": peers.paper_open_set,
    }
    print("open set, true fraction given: mean HOS, then each task")
    for name, method in methods.items():
        cases = [[_open_set(task, draw) for draw in range(DRAWS)] for task in eight]
        scores = [[_hos(method(*x, f), truth, x[3]) for x, truth, f in case] for case in cases]
        report(name, np.mean(scores, axis=1))


def unknown_fraction(folder):
    print("true fraction, mean estimate, mean absolute error, HOS with the estimate and the truth")
    for wanted in (0, 0.2, 0.4, 0.6, 0.8):
        rows = []
        for task in tasks.adaptation(folder, tasks.EIGHT):
            odds = wanted / (1 - wanted) * np.sum(task[3] < 5) / np.sum(task[3] >= 5)
            shares = np.repeat([1, odds], 5) / max(odds, 1)
            for draw in range(2):
                (Xs, ys, Xt, y), truth, fraction = _open_set(tasks.thinned(task, shares), draw)
                model = kpg.OpenSetKeypointClassifier().fit(Xt, y, source=(Xs, ys))
                found = model.transduction_, _our_open_set(Xs, ys, Xt, y, fraction)
                hos = [_hos(classes, truth, y) if wanted else np.nan for classes in found]
                rows.append(
                    [model.unknown_fraction_, abs(model.unknown_fraction_ - fraction), *hos]
                )
        print(f"  {wanted:4}", *(f"{mean:7.2f}" for mean in np.mean(rows, axis=0)), flush=True)


def _random_pairs(partners, count, draw):
    rows = np.random.default_rng(draw).permutation(len(partners))[:count]
    return np.column_stack([rows, partners[rows]])


def alignment(folder):
    for name, Xs, Xt, partners in tasks.paired_views(folder):
        print(f"{name}, ten pairs: mean FOSCTTM, then each draw")
        for relation in ("diffusion", "softmax"):
            scores = []
            for K in (_random_pairs(partners, 10, draw) for draw in range(3)):
                images = kpg.KeypointTransport(relation=relation).fit_transform(Xs, Xt=Xt, K=K)
                scores.append(foscttm(*(np.delete(X, K[:, 0], 0) for X in (images, Xt[partners]))))
            report(relation, scores, digits=4)


def keypoints(folder):
    def accuracy(task, rows):
        Xs, ys, Xt, yt = task
        y = np.where(np.isin(np.arange(len(yt)), rows), yt, -1)
        return 100 * np.mean((peers.default(Xs, ys, Xt, y) == yt)[y < 0])

    eight, rng = tasks.adaptation(folder, tasks.EIGHT), np.random.default_rng(0)
    for budget in (10, 20):
        print(f"{budget} rows to label, whatever their classes: mean accuracy, then each task")
        report("suggested", [accuracy(t, kpg.suggest_keypoints(t[2], budget)) for t in eight])
        chance = [
            [accuracy(t, rng.permutation(len(t[3]))[:budget]) for t in eight] for _ in range(3)
        ]
        report("random", np.mean(chance, axis=0))
    print("a fifth of the pairs wrong: mean AUC of the audit, then with 10, 20 and 50 pairs")
    for name, Xs, Xt, partners in tasks.paired_views(folder):
        scores = np.zeros((3, 10))
        for size, draw in np.ndindex(scores.shape):
            count = (10, 20, 50)[size]
            K, wrong = _random_pairs(partners, 2 * count, draw), np.arange(count) < count // 5
            K[:count][wrong, 1] = K[count:][wrong, 1]
            scores[size, draw] = roc_auc_score(wrong, kpg.audit_keypoints(Xs, Xt, K[:count]))
        report(name, scores.mean(1), digits=2)


def _paper_plan(Xs, ys, Xt, y, centre_of=None, guided=True, **options):
    """The paper's plan with one part changed, and the labels read from it."""
    labelled = np.flatnonzero(y >= 0)
    source = np.vstack([Xs, [Xs[ys == c][:centre_of].mean(0) for c in y[labelled]]])
    K = np.column_stack([len(Xs) + np.arange(len(labelled)), labelled])
    options = {"reg": 0.005, "tol": 1e-5} | options
    if not guided:
        options["divergence"] = lambda Rs, Rt: np.zeros((len(Rs), len(Rt)))
    return peers.vote(kpg.solve_sample(source, Xt, K, **options).plan, np.append(ys, y[labelled]))


def ablations(folder):
    eight = tasks.adaptation(folder, tasks.EIGHT)
    changes = [
        {},
        *({"divergence": name} for name in ("kl_st", "kl_ts", "l1", "l2")),
        {"guided": False},
        {"guided": False, "model": "gw", "reg": None},
        *({"centre_of": rows} for rows in (1, 3, 9)),
        *({"rho": rho} for rho in (0.05, 0.2, 0.5)),
        *({"reg": reg} for reg in (1e-4, 1e-3, 0.05, 1)),
        *({"model": "gw", "alpha": alpha, "reg": None} for alpha in (0.1, 0.5, 0.9)),
        {"relation": "diffusion"},
    ]
    print("the paper's plan on the eight tasks, first draw: mean accuracy, then each task")
    for change in changes:
        name = " ".join(f"{key}={value}" for key, value in change.items()) or "as published"
        report(name, accuracies(partial(_paper_plan, **change), eight, draws=1))
    print("the same with 60 rows a side, which the GW divergence can afford")
    small = [(Xs[:60], ys[:60], Xt[:60], yt[:60]) for Xs, ys, Xt, yt in eight[-3:]]
    for name in ("js", "gw"):
        report(name, accuracies(partial(_paper_plan, divergence=name), small, draws=1))


if __name__ == "__main__":
    every = closed_set, open_set, unknown_fraction, alignment, keypoints, pot_solvers, ablations
    benchmarks = {function.__name__: function for function in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(benchmarks)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.names or benchmarks:
        benchmarks[name](arguments.folder)
