"""Unsupervised adaptation on Office-Caltech: python benchmarks/deep_adaptation.py FOLDER

FOLDER holds office_caltech_FEATURES.npz, with X_DOMAIN and y_DOMAIN for three or more domains.
The weights for a target domain are chosen on the tasks among the other domains.
"""

from functools import cache
from itertools import permutations, product
from pathlib import Path

import numpy as np
import tasks
import torch
import training
from sklearn.preprocessing import scale
from torch import nn

import pot_kpg as kpg
from pot_kpg.nn import KeypointLoss

ROWS = {
    "source only": None,
    "mini-batch OT": {"alpha": 1, "mass": 1},
    "partial OT": {"alpha": 1},
    "KPG-RL-KP": {"mass": 1},
    "partial KPG-RL-KP": {},
    "+ centres' pairs": {},
}
CLASSES, BATCH = 10, 65


@cache
def load(folder, features, domain, device):
    """A domain's standardised features, and its labels."""
    X, y = tasks.load(Path(folder), f"{features} {domain}")
    X = scale(X)
    return torch.tensor(X, dtype=torch.float32, device=device), torch.tensor(y, device=device)


def centres_cost(align, features, labels):
    """What the pinned pairs of centres pay, with a gradient through the batch's share of each."""
    centres = []
    for old, z, y in zip(align.centres, features, labels, strict=True):
        members = nn.functional.one_hot(y, CLASSES).to(z)
        means = members.T @ z / members.sum(0).clamp(min=1)[:, None]
        centres.append(old + (1 - align.momentum) * (means - means.detach()))
    apart = (centres[0] - centres[1])[align.seen.all(0)]
    return align.alpha * align.feature_weight * apart.square().sum() / (BATCH + CLASSES)


@torch.no_grad()
def mass_within_classes(align, zs, ys, zt, yt, logits):
    """In percent, of the plan without G and of that with it."""
    cost = align.feature_weight * torch.cdist(zs, zt) ** 2
    cost -= align.label_weight * logits.log_softmax(1).T[ys]
    centres = align.centres[:, align.seen.all(0)]
    count, sides = centres.shape[1], map(torch.cat, zip(centres, (zs, zt), strict=True))
    G = kpg.guiding_matrix(*sides, [(k, k) for k in range(count)])[count:, count:]
    plans = (kpg.partial_kpg_rl([], [], None, C, [], align.mass) for C in (cost, cost + G))
    return [100 * float(plan[ys[:, None] == yt].sum()) / align.mass for plan in plans]


def train(args, row, setting, task, seed):
    """The accuracy on the target, whose labels serve only to judge, and the plans' quality."""
    (Xs, ys), (Xt, yt) = (load(args.folder, args.features, d, args.device) for d in task)
    encoder = nn.Sequential(nn.Linear(Xs.shape[1], 128), nn.ReLU())
    model = nn.Sequential(encoder, nn.Linear(128, CLASSES)).to(args.device)
    sources, targets = training.batches(len(Xs), BATCH), training.batches(len(Xt), BATCH)
    within = []
    if setting:
        align = KeypointLoss(CLASSES, feature_weight=setting[1], **ROWS[row])
        weight = setting[0] / align.alpha  # so that C weighs the same in all rows

    def loss(progress):
        i, j = next(sources), next(targets)
        zs, zt = encoder(Xs[i]), encoder(Xt[j])
        value, logits = nn.functional.cross_entropy(model[1](zs), ys[i]), model[1](zt)
        if not setting or progress < args.warmup:
            return value
        value = value + weight * align(zs, ys[i], zt, logits)
        if row == "+ centres' pairs":
            value = value + weight * centres_cost(align, (zs, zt), (ys[i], logits.argmax(1)))
        if row == "partial KPG-RL-KP" and seed != training.TUNING_SEED:
            within.append(mass_within_classes(align, zs, ys[i], zt, yt[j], logits))
        return value

    training.fit(model, loss, args.steps, args.rate)
    accuracy = 100 * (model(Xt).argmax(1) == yt).float().mean().item()
    return accuracy, *np.mean(within or [[np.nan, np.nan]], axis=0)


def main():
    parser = training.options(__doc__, steps=120, rate=0.003, weights=[0.3, 1, 3])
    parser.add_argument("--feature-weights", type=float, nargs="+", default=[0.001, 0.01])
    parser.add_argument("--features", choices=["surf", "googlenet"], default="surf")
    args, first = parser.parse_args(), training.TUNING_SEED
    with np.load(Path(args.folder, f"office_caltech_{args.features}.npz")) as file:
        domains = sorted(name[2:] for name in file if name.startswith("X_"))
    every, settings = list(permutations(domains, 2)), product(args.weights, args.feature_weights)
    grid = dict.fromkeys(ROWS, list(settings)) | {"source only": [None]}
    runs = [(row, setting, task, first) for row in ROWS for setting in grid[row] for task in every]
    tuning = training.run_all(train, args, runs)

    def choose(row, target):
        others = [task for task in every if target not in task]
        return max(grid[row], key=lambda s: sum(tuning[row, s, task, first][0] for task in others))

    runs = product(ROWS, every, training.seeds(args))
    results = training.run_all(train, args, [(r, choose(r, t[1]), t, seed) for r, t, seed in runs])
    shape = len(ROWS), len(every), args.seeds, -1
    scores = dict(zip(ROWS, np.reshape(list(results.values()), shape), strict=True))
    print(f"{'target':18}", *(f"{name:>13}" for name in (*domains, "all", "over partial")))
    for row, own in scores.items():
        means = [own[[task[1] == d for task in every], :, 0].mean(0) for d in domains]
        gains = (own - scores["partial OT"])[..., 0].mean(0)
        cells = map(training.with_error, [*means, own[..., 0].mean(0), gains])
        print(f"{row:18}", *cells, "", *(choose(row, d) for d in domains))
    within = scores["partial KPG-RL-KP"].mean(0).T[1:]
    print("mass within the true class, without and with G:", *map(training.with_error, within))


if __name__ == "__main__":
    main()
