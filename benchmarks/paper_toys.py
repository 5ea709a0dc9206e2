"""The toy figures of Gu et al. (2022) on their own points, beside POT's solvers.

Usage: python benchmarks/paper_toys.py FOLDER, where FOLDER holds paper_toys.npz: the arrays Xs, ys,
Xt and yt, and the same with the suffix _partial, from the GitHub repository XJTU-XGU/KPG-RL.
"""

import argparse
from pathlib import Path

import numpy as np
import ot

import pot_kpg as kpg

PUBLISHED = {
    "kp": [([], 41.7), ([(4, 9), (21, 23)], 81.7), ([(3, 8), (21, 21), (46, 53)], 96.7)],
    "gw": [([], 6.7), ([(1, 6), (21, 25)], 96.7), ([(1, 1), (21, 21), (41, 41)], 96.7)],
}


def scaled_costs(Xs, Xt):
    return [C / C.max() for C in (ot.dist(Xs, Xt), ot.dist(Xs), ot.dist(Xt))]


def balanced(Xs, ys, Xt, yt):
    def accuracy(plan):
        return 100 * np.mean(yt[plan.argmax(axis=1)] == ys)

    M, C1, C2 = scaled_costs(Xs, Xt)
    plain = {"kp": ot.emd([], [], M), "gw": ot.gromov.gromov_wasserstein(C1, C2)}
    print("model  keypoints  pot_kpg  published  POT without keypoints")
    for model, cases in PUBLISHED.items():
        for K, published in cases:
            ours = accuracy(kpg.solve_sample(Xs, Xt, K, model=model, rho=0.05).plan)
            print(f"{model:5}{len(K):11}{ours:9.1f}{published:11.1f}{accuracy(plain[model]):11.1f}")


def partial(Xs, ys, Xt, yt):
    a, b, K = np.full(len(Xs), 1 / 30), np.full(len(Xt), 1 / 30), [(3, 3), (12, 15)]
    (M, C1, C2), m = scaled_costs(Xs, Xt), b.sum()
    plans = {
        "POT partial": ot.partial.partial_wasserstein(a, b, M, m),
        "POT partial GW": ot.gromov.partial_gromov_wasserstein(C1, C2, a, b, m),
    }
    for model, rho in [("rl", (0.05, 0.5)), ("rl", 0.05), ("gw", (0.05, 0.5))]:
        result = kpg.solve_sample(Xs, Xt, K, a, b, model=model, mass=2 / 3, rho=rho)
        plans[f"pot_kpg {model}, rho {rho}"] = result.plan
    print(f"\n{'partial toy':30}mass within its class  third class moved")
    extra = ~np.isin(ys, yt)
    for name, plan in plans.items():
        right, moved = plan[ys[:, None] == yt].sum() / m, plan[extra].sum() / a[extra].sum()
        print(f"{name:30}{right:21.1%}{moved:19.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    data = np.load(parser.parse_args().folder / "paper_toys.npz")
    balanced(*(data[key] for key in ("Xs", "ys", "Xt", "yt")))
    partial(*(data[key + "_partial"] for key in ("Xs", "ys", "Xt", "yt")))
