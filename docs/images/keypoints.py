"""Draw the README's picture: ``python docs/images/keypoints.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
import ot

import pot_kpg as kpg


def main():
    data = kpg.datasets.make_blobs(random_state=0)
    Xs, Xt, ys, yt, K = data.Xs, data.Xt, data.ys, data.yt, data.K[:2]
    plans = {
        "ot.emd": (ot.emd([], [], ot.dist(Xs, Xt)), None),
        "KPG-RL with two known pairs": (kpg.solve_sample(Xs, Xt, K).plan, K),
    }
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.1), layout="constrained")
    for ax, (name, (P, pairs)) in zip(axes, plans.items(), strict=True):
        kpg.plot.matching(P, Xs, Xt, pairs, ys=ys, yt=yt, side_by_side=True, ax=ax)
        ax.set_title(f"{name}: {(yt[P.argmax(axis=1)] == ys).mean():.0%} within their class")
    figure.get_layout_engine().set(wspace=0.08)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)


if __name__ == "__main__":
    main()
