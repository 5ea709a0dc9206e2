"""The ways from points to a result, and what each takes in a process of its own."""

import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import ot

import pot_kpg as kpg

REG, TOL = 0.005, 1e-4


def solve(data, **options):
    result = kpg.solve_sample(data.Xs, data.Xt, data.K, **options)
    assert result.converged
    return result


def with_pot(data, reg=None):
    G = kpg.guiding_matrix(data.Xs, data.Xt, data.K)
    G = np.delete(np.delete(G, data.K[:, 0], axis=0), data.K[:, 1], axis=1) / G.max()
    a = ot.unif(len(G))
    if reg is None:
        return ot.emd(a, a, G, numItermax=10**9)
    return ot.sinkhorn(a, a, G, reg, numItermax=10**5, stopThr=TOL / len(a) ** 0.5)


def classify(data, **options):
    y = np.full(len(data.yt), -1)
    y[data.K[:, 1]] = data.yt[data.K[:, 1]]
    model = kpg.KeypointClassifier(**options).fit(data.Xt, y, source=(data.Xs, data.ys))
    print(f"    accuracy {np.mean(model.transduction_ == data.yt):.1%}", flush=True)


ROUTES = {
    "ot.emd": with_pot,
    "ot.sinkhorn": partial(with_pot, reg=REG),
    "exact": solve,
    "entropic": partial(solve, reg=REG, tol=TOL),
    "lazy exact": partial(solve, lazy=True),
    "lazy entropic": partial(solve, reg=REG, tol=TOL, lazy=True),
    "landmarks": partial(solve, reg=REG, tol=TOL, method="landmarks"),
    "KeypointClassifier": classify,
    "KeypointClassifier, softmax": partial(classify, relation="softmax"),
    "KeypointTransport": lambda data: kpg.KeypointTransport().fit(data.Xs, Xt=data.Xt, K=data.K),
}


def measure(route, draw, n):
    """Seconds, and the peak GiB of the whole process with its data and its imports."""
    os.environ.update(POT_BACKEND_DISABLE_PYTORCH="1", POT_BACKEND_DISABLE_JAX="1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        seconds, peak = pool.submit(_run, route, draw, n).result()
    print(f"{route}, n = {n:,}: {seconds:.2f} s, {peak:.2f} GiB", flush=True)
    return seconds, peak


def _run(route, draw, n):
    data, started = draw(n), time.perf_counter()
    ROUTES[route](data)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
