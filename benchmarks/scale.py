"""Time and memory as the data grows: python benchmarks/scale.py [name ...]"""

from functools import partial

import matplotlib.pyplot as plt
import problems
from harness import run_named
from iteration import cluster, iteration
from routes import REG, TOL, measure, solve
from speed import entropic, exact, gromov

import pot_kpg as kpg

DENSE = (1000, 2000, 4000, 8000)
SIZES = {
    **dict.fromkeys(["ot.emd", "ot.sinkhorn", "exact", "entropic"], DENSE),
    "lazy exact": (3000, 10_000, 30_000),
    "lazy entropic": (3000, 10_000, 30_000, 100_000),
    "landmarks": (10_000, 100_000, 1_000_000),
}


def growth(_, picture="scale.png"):
    """Always on clustered data with 10 keypoints, since Fashion-MNIST is too small."""
    plt.style.use("tableau-colorblind10")
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for (route, sizes), marker in zip(SIZES.items(), "sosoDv^", strict=True):
        runs = [measure(route, partial(problems.clustered, classes=10), n) for n in sizes]
        line = "--" if route.startswith("ot.") else "-"
        for ax, values in zip(axes, zip(*runs, strict=True), strict=True):
            ax.loglog(sizes, values, marker + line, label=route)
    for ax, unit in zip(axes, ("seconds", "peak GiB of the process"), strict=True):
        ax.set(xlabel="points a side", ylabel=unit)
        ax.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(picture, dpi=110)


def small(draw):
    """Up to the size of the paper's Tables A-9 and A-10."""
    for route in ("entropic", "exact"):
        for n in (500, 1000, 2000):
            measure(route, draw, n)


def lazy(draw):
    measure("lazy entropic", draw, 30_000)


def estimators(draw):
    for route in ("KeypointClassifier", "KeypointClassifier, softmax", "KeypointTransport"):
        measure(route, draw, 35_000)


def landmarks(draw):
    """The gap between the approximation and the full solution."""
    data = draw(20_000)
    for reg in (REG, None):
        for method in ("landmarks", "auto"):
            result = solve(data, reg=reg, tol=reg and TOL, lazy=True, method=method)
            accuracy = kpg.metrics.matching_accuracy(result, data.Xt, data.ys, data.yt)
            print(f"reg {reg}, {method}: value {result.value:.4f}, accuracy {accuracy:.2%}")


EVERY = (exact, entropic, gromov, iteration, cluster, small, lazy, landmarks, estimators, growth)

if __name__ == "__main__":
    run_named(EVERY, __doc__)
