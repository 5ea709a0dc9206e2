"""Unsupervised adaptation on Office-Caltech: python benchmarks/deep_adaptation.py FOLDER

FOLDER holds office_caltech_FEATURES.npz, with X_DOMAIN and y_DOMAIN.
The weights for a target domain are chosen on the six tasks among the three other domains.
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

from pot_kpg.nn import KeypointLoss

ROWS = {
    "source only": None,
    "mini-batch OT": {"alpha": 1, "mass": 1},
    "partial OT": {"alpha": 1},
    "KPG-RL-KP": {"mass": 1},
    "partial KPG-RL-KP": {},
}
DOMAINS = ("amazon", "caltech", "dslr", "webcam")
TASKS = list(permutations(DOMAINS, 2))
CLASSES, BATCH = 10, 65


@cache
def load(folder, features, domain, device):
    """A domain's standardised features, and its labels."""
    X, y = tasks.load(Path(folder), f"{features} {domain}")
    X = scale(X)
    return torch.tensor(X, dtype=torch.float32, device=device), torch.tensor(y, device=device)


def train(args, row, setting, task, seed):
    """The accuracy on the target, whose labels serve for nothing else."""
    (Xs, ys), (Xt, yt) = (load(args.folder, args.features, d, args.device) for d in task)
    encoder = nn.Sequential(nn.Linear(Xs.shape[1], 128), nn.ReLU())
    model = nn.Sequential(encoder, nn.Linear(128, CLASSES)).to(args.device)
    sources, targets = training.batches(len(Xs), BATCH), training.batches(len(Xt), BATCH)
    if setting:
        weight, feature_weight = setting
        align = KeypointLoss(CLASSES, feature_weight=feature_weight, **ROWS[row])

    def loss(progress):
        i, j = next(sources), next(targets)
        zs, zt = encoder(Xs[i]), encoder(Xt[j])
        value = nn.functional.cross_entropy(model[1](zs), ys[i])
        if setting and progress >= args.warmup:
            value = value + weight * align(zs, ys[i], zt, model[1](zt))
        return value

    training.fit(model, loss, args.steps, args.rate)
    return 100 * (model(Xt).argmax(1) == yt).float().mean().item()


def main():
    parser = training.options(__doc__, steps=120, rate=0.003, weights=[0.3, 1, 3])
    parser.add_argument("--feature-weights", type=float, nargs="+", default=[0.001, 0.01])
    parser.add_argument("--features", choices=["surf", "googlenet", "decaf6"], default="surf")
    args, first = parser.parse_args(), training.TUNING_SEED
    settings = list(product(args.weights, args.feature_weights))
    grid = {row: [None] if ROWS[row] is None else settings for row in ROWS}
    runs = [(row, setting, task, first) for row in ROWS for setting in grid[row] for task in TASKS]
    results = training.run_all(train, args, runs)

    def choose(row, target):
        others = [task for task in TASKS if target not in task]
        return max(grid[row], key=lambda s: sum(results[row, s, task, first] for task in others))

    def run(row, task, seed):
        return row, choose(row, task[1]), task, seed

    runs = [run(*each) for each in product(ROWS, TASKS, training.seeds(args))]
    results |= training.run_all(train, args, runs)
    scores = {
        row: np.array(
            [[results[run(row, t, seed)] for seed in training.seeds(args)] for t in TASKS]
        )
        for row in ROWS
    }
    print(f"{'target':18}", *(f"{name:>13}" for name in (*DOMAINS, "all", "over partial")))
    for row, own in scores.items():
        means = [own[[task[1] == d for task in TASKS]].mean(0) for d in DOMAINS]
        gains = (own - scores["partial OT"]).mean(0)
        cells = map(training.with_error, [*means, own.mean(0), gains])
        print(f"{row:18}", *cells, "", *(choose(row, d) for d in DOMAINS))


if __name__ == "__main__":
    main()
