"""`match` on up to a million items: python benchmarks/matching_scale.py FOLDER [name ...]

The peak memory covers all that the process has run, so name one benchmark at a time. `SIZES` in the
environment, such as 10000,100000, replaces the default sizes. `documents`, `graphs`, `cells` and
`scans` add their costs to match_scale.csv, which `picture` draws.
"""

import os
import resource
import time
from functools import partial

import harness
import matching_peers as peers
import matching_tasks as tasks
import numpy as np
from harness import timed
from scores import generators, run_on_folder
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

import pot_kpg as kpg

RECORD = "match_scale.csv"
QUERIES = 2000  # on which the peer is scored and timed


def _sizes(*default):
    return [int(size) for size in os.environ.get("SIZES", "").split(",") if size] or default


def _match(task, kind=None, **options):
    seconds, (found, _) = timed(lambda: (f := task.match(**options), f.partner), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if kind:
        with open(RECORD, "a") as file:
            print(kind, len(found.partner), seconds, peak, sep=",", file=file)
    return found, seconds, f"{seconds:.0f} s, {peak:.1f} GiB"


def _partners(task, found):
    right, confidence = found.partner == task.truth, found.confidence
    gaps = np.histogram(confidence, np.linspace(0, 1, 11), weights=confidence - right)[0]
    sure = confidence >= 0.9
    return (
        f"top-1 {task.top_1(found.partner):.1f}, overlap {found.overlap[0]:.2f}, calibration "
        f"{np.abs(gaps).sum() / len(right):.3f}, sure {sure.mean():.1%} and right "
        f"{right[sure].sum() / max(sure.sum(), 1):.1%}"
    )


def _migration(task):
    """Whiten, align on 20,000 true pairs with the axes weighted, and search exactly by cosine."""
    queries, fitted = np.split(task.scored[: QUERIES + 20_000], [QUERIES])
    x, y = task.source[fitted], task.target[task.truth[fitted]]
    P, Q = (np.linalg.inv(np.linalg.cholesky(np.cov(Z.T))).T for Z in (x, y))
    U, s, Vt = np.linalg.svd((x @ P).T @ (y @ Q))
    left = normalize(task.source[queries] @ (P @ U * s).astype("f4"))
    right = normalize(task.target @ (Q @ Vt.T * s).astype("f4"), copy=False)
    parts = np.array_split(left, 20)
    seconds, found = timed(lambda: np.hstack([(p @ right.T).argmax(1) for p in parts]), repeats=1)
    return 100 * np.mean(found == task.truth[queries]), seconds * len(task.source) / QUERIES


def documents(folder, names=tasks.ENCODERS[2], share=1.0):
    for size in _sizes(10_000, 100_000, 1_000_000):
        task = tasks.documents(folder, names, size, *generators(1), share)
        found, seconds, cost = _match(task, "documents")
        top, search = _migration(task)
        print(
            f"{size:,} documents of {names}, {share:.0%} shared: {_partners(task, found)}; {cost}"
        )
        print(f"  the peer has {top:.1f}; that time is {seconds / search:.2f} of its exact search")


def other_documents(folder):
    documents(folder, tasks.ENCODERS[1])


def half_of_the_documents(folder):
    documents(folder, share=0.5)


def vocabulary(_):
    task = tasks.vocabulary(*generators(1))
    found, _, cost = _match(task)
    print(f"the vocabulary: {_partners(task, found)}; {cost}")


def graphs(_):
    for size in _sizes(10_000, 100_000, 1_000_000):
        task = tasks.large_graph(*generators(1), size)
        found, _, cost = _match(task, "graphs")
        print(f"{size:,} nodes: {_partners(task, found)}; {cost}", flush=True)
        seconds, partner = timed(lambda: peers.percolation(task), repeats=1)  # noqa: B023
        print(f"  percolation has {task.top_1(partner):.1f} in {seconds:.1f} s")


def cells(folder):
    for size in _sizes(5000, 500_000):
        for rng in generators(3):
            task = tasks.many_cells(folder, size, rng)
            (found, _, cost), (ys, yt) = _match(task, "cells"), task.held["labels"]
            labels, confidence = found.transfer_labels(ys)
            nearest = pairwise_distances_argmin(task.target, task.target[task.K[:, 1]])
            print(
                f"{size:,} cells: {np.mean(labels == yt):.1%} right, at a mean confidence of "
                f"{confidence.mean():.1%}; {cost}. The nearest keypoint has "
                f"{np.mean(yt[task.K[nearest, 1]] == yt):.1%}",
                flush=True,
            )


def scans(folder):
    for size in _sizes(5000, 500_000):
        errors = []
        for name in (tasks.SHAPES[1], "part1", "animals0", "uneven0"):
            (rng,) = generators(1)
            task = tasks.dense_scan(tasks.shapes(folder, name, rng), size, rng)
            found, _, cost = _match(task, "scans")
            errors.append(round(float(task.geodesic_error(found.partner)), 2))
        print(f"{size:,} points: errors {errors}, mean {np.mean(errors):.2f}; the last in {cost}")


def workers(folder):
    """Each has one thread, as this process has with OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1"""
    from distributed import Client

    harness.clock = time.perf_counter
    (size,) = _sizes(100_000)
    task = tasks.documents(folder, tasks.ENCODERS[2], size, *generators(1))
    blobs = kpg.datasets.make_blobs(n_per_class=10_000, random_state=0)
    solve = partial(kpg.solve_sample, blobs.Xs, blobs.Xt, blobs.K, reg=0.005, tol=1e-4, lazy=True)
    print(f"one process: solve_sample {timed(solve, 1)[0]:.1f} s, match {_match(task)[2]}")
    for count in (1, 2):
        with Client(n_workers=count, threads_per_worker=1, dashboard_address=None) as client:
            seconds, cost = timed(partial(solve, client=client), 1)[0], _match(task, client=client)
            print(f"{count} workers: solve_sample {seconds:.1f} s, match {cost[2]}")


def picture(_):
    import matplotlib.pyplot as plt
    import pandas as pd

    costs = pd.read_csv(RECORD, names=["kind", "size", "seconds", "peak GiB of the process"])
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for ax, unit in zip(axes, costs.columns[2:], strict=True):
        for kind, rows in costs.groupby("kind"):
            ax.loglog(rows.groupby("size")[unit].mean(), "o-", label=kind)
        ax.set(xlabel="items a side", ylabel=unit)
        ax.grid(alpha=0.3)
    axes[0].legend()
    figure.savefig("match_scale.png", dpi=100)


if __name__ == "__main__":
    every = [documents, other_documents, half_of_the_documents, vocabulary, graphs, cells, scans]
    run_on_folder([*every, workers, picture], __doc__)
