"""Accuracy of the estimators on real data: python benchmarks/adaptation.py FOLDER [name ...]"""

import warnings
from functools import partial

import matching_tasks
import numpy as np
import peers
import tasks
from scores import DRAWS, report, run_on_folder, with_error
from sklearn.metrics import roc_auc_score

import pot_kpg as kpg
from pot_kpg.metrics import foscttm, open_set_scores

FEW_DRAWS = DRAWS[:5]


def accuracies(method, problems, per_class=1, draws=DRAWS):
    def accuracy(Xs, ys, Xt, yt, draw):
        y = tasks.draw_labels(yt, draw, per_class)
        return 100 * np.mean((method(Xs, ys, Xt, y) == yt)[y < 0])

    return [[accuracy(*task, draw) for draw in draws] for task in problems]


def _compare(title, problems, per_class=1, draws=DRAWS):
    print(f"{title}, {len(draws)} draws: mean accuracy, then each task")
    methods = peers.default, peers.without_source, peers.paper, peers.label_spreading
    for method in (*methods, peers.labelled_svm):
        report(method.__name__, accuracies(method, problems, per_class, draws))


def closed_set(folder):
    eight = tasks.adaptation(folder, tasks.EIGHT)
    _compare("eight tasks", eight)
    _compare("skewed", [tasks.thinned(task, np.tile([1, 0.3], 5)) for task in eight])


def other_closed_sets(folder):
    _compare("three labels a class", tasks.adaptation(folder, tasks.EIGHT), 3, FEW_DRAWS)
    _compare("harder tasks", tasks.adaptation(folder, tasks.HARDER), 1, FEW_DRAWS)
    _compare("digit pairs", [tasks.digit_pairs(folder)], 1, FEW_DRAWS)
    _compare("unrelated source", [tasks.digit_pairs(folder, related=False)], 1, FEW_DRAWS)


def pot_solvers(folder):
    print("eight tasks, POT's solvers, labels read from the plan, first draw")
    for method in (peers.gw, peers.coot, peers.semi_supervised_gw):
        report(
            method.__name__, accuracies(method, tasks.adaptation(folder, tasks.EIGHT), draws=[0])
        )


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
        cases = [[_open_set(task, draw) for draw in FEW_DRAWS] for task in eight]
        scores = [[_hos(method(*x, f), truth, x[3]) for x, truth, f in case] for case in cases]
        report(name, scores)


def _with_estimate(task, wanted, draw):
    """The estimate, its error, and the HOS with it."""
    odds = wanted / (1 - wanted) * np.sum(task[3] < 5) / np.sum(task[3] >= 5)
    shares = np.repeat([1, odds], 5) / max(odds, 1)
    (Xs, ys, Xt, y), truth, fraction = _open_set(tasks.thinned(task, shares), draw)
    model = kpg.OpenSetKeypointClassifier().fit(Xt, y, source=(Xs, ys))
    scores = [model.unknown_fraction_, abs(model.unknown_fraction_ - fraction)]
    return [*scores, _hos(model.transduction_, truth, y)] if wanted else scores


def unknown_fraction(folder):
    print("true fraction, mean estimate, mean absolute error, HOS with the estimate")
    eight, errors = tasks.adaptation(folder, tasks.EIGHT), []
    for wanted in (0, 0.2, 0.4, 0.6, 0.8):
        scores = [[_with_estimate(task, wanted, draw) for draw in DRAWS] for task in eight]
        columns = np.mean(scores, axis=0).T
        errors.append(columns[1])
        print(f"  {wanted:4}", *map(with_error, columns, (3, 3, 1)), sep="   ", flush=True)
    report("mean absolute error", errors, digits=3)


def _random_pairs(partners, count, draw):
    rows = np.random.default_rng(draw).permutation(len(partners))[:count]
    return np.column_stack([rows, partners[rows]])


def alignment(folder):
    for name, Xs, Xt, partners in tasks.paired_views(folder):
        print(f"{name}, ten pairs: mean FOSCTTM")
        for relation in ("diffusion", "softmax"):
            scores = []
            for K in (_random_pairs(partners, 10, draw) for draw in FEW_DRAWS):
                images = kpg.KeypointTransport(relation=relation).fit_transform(Xs, Xt=Xt, K=K)
                scores.append(foscttm(*(np.delete(X, K[:, 0], 0) for X in (images, Xt[partners]))))
            report(relation, [scores], digits=4)


def _carried_labels(task, unbalanced):
    """Their accuracy, and whether `fit` warned of the proportions."""
    (ys, yt), model = task.held["labels"], kpg.KeypointTransport(unbalanced=unbalanced)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model.fit(task.source, Xt=task.target, K=task.K)
    right = np.unique(ys)[model.transform_labels(ys).argmax(1)] == yt
    warned = any("unlike proportions" in str(warning.message) for warning in said)
    return 100 * np.delete(right, task.K[:, 1]).mean(), warned


def proportions(folder):
    for name, mix in matching_tasks.MIXES:
        print(f"{name}, {mix}: accuracy of the labels that KeypointTransport carries")
        rngs = map(np.random.default_rng, FEW_DRAWS)
        cases = [matching_tasks.unlike_proportions(folder, name, mix, rng) for rng in rngs]
        for unbalanced in (None, 0.03):
            scores, warned = np.transpose([_carried_labels(task, unbalanced) for task in cases])
            report(f"unbalanced={unbalanced}, {warned.sum():.0f} warnings", [scores])


def keypoints(folder):
    def accuracy(task, rows):
        Xs, ys, Xt, yt = task
        y = np.where(np.isin(np.arange(len(yt)), rows), yt, -1)
        return 100 * np.mean((peers.default(Xs, ys, Xt, y) == yt)[y < 0])

    def at_random(task, budget, draw):
        return accuracy(task, np.random.default_rng(draw).permutation(len(task[3]))[:budget])

    eight = tasks.adaptation(folder, tasks.EIGHT)
    for budget in (10, 20):
        print(f"{budget} rows to label, whatever their classes: mean accuracy, then each task")
        report("suggested", [[accuracy(t, kpg.suggest_keypoints(t[2], budget))] for t in eight])
        report("random", [[at_random(task, budget, draw) for draw in FEW_DRAWS] for task in eight])
    print("a fifth of the pairs wrong: mean AUC of the audit, then with 10, 20 and 50 pairs")
    for name, Xs, Xt, partners in tasks.paired_views(folder):
        scores = np.zeros((3, len(FEW_DRAWS)))
        for size, draw in np.ndindex(scores.shape):
            count = (10, 20, 50)[size]
            K, wrong = (
                _random_pairs(partners, 2 * count, DRAWS[draw]),
                np.arange(count) < count // 5,
            )
            K[:count][wrong, 1] = K[count:][wrong, 1]
            scores[size, draw] = roc_auc_score(wrong, kpg.audit_keypoints(Xs, Xt, K[:count]))
        report(name, scores, digits=2)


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
        report(name, accuracies(partial(_paper_plan, **change), eight, draws=[0]))
    print("the same with 60 rows a side, which the GW divergence can afford")
    small = [(Xs[:60], ys[:60], Xt[:60], yt[:60]) for Xs, ys, Xt, yt in eight[-3:]]
    for name in ("js", "gw"):
        report(name, accuracies(partial(_paper_plan, divergence=name), small, draws=[0]))


if __name__ == "__main__":
    every = [closed_set, other_closed_sets, open_set, unknown_fraction, alignment, proportions]
    run_on_folder([*every, keypoints, pot_solvers, ablations], __doc__)
