"""Draw the README's picture: ``python docs/images/match.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from sklearn.datasets import load_digits

import pot_kpg as kpg


def points(ax, rng):
    X, y = (part[:600] for part in load_digits(return_X_y=True))
    truth = rng.permutation(len(X))
    other = np.tanh((X - X.mean(0)) @ rng.normal(size=(64, 100)) / 40)[truth.argsort()]
    found = kpg.match(X, other, list(enumerate(truth[:10])))
    kpg.plot.matching(found, X, other, ys=y, yt=y[truth.argsort()], max_lines=120, ax=ax)
    ax.get_legend().remove()
    ax.set_title(f"Digits in two embeddings, 10 pairs: {np.mean(found.partner == truth):.0%} right")


def graphs(ax, rng):
    whole, truth = (
        nx.to_numpy_array(nx.random_geometric_graph(90, 0.2, seed=1)),
        rng.permutation(90),
    )
    A, B = (np.triu(whole * (rng.random(whole.shape) < 0.95)) for _ in range(2))
    sides = kpg.Graph(A + A.T), kpg.Graph((B + B.T)[truth.argsort()][:, truth.argsort()])
    found = kpg.match(*sides, list(enumerate(truth[:5])))
    kpg.plot.matching(found, *sides, ax=ax)
    ax.get_legend().remove()
    ax.set_title(f"Two samples of a network, 5 pairs: {np.mean(found.partner == truth):.0%} right")


if __name__ == "__main__":
    figure, axes = plt.subplots(1, 2, figsize=(11, 2.9), layout="constrained")
    points(axes[0], np.random.default_rng(0))
    graphs(axes[1], np.random.default_rng(0))
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
