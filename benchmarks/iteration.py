"""What one entropic iteration costs, beside the least that this machine needs for it."""

import importlib

import distributed
import numpy as np
import ot
import psutil
from harness import timed
from routes import REG, TOL, solve

import pot_kpg as kpg
from pot_kpg.base._indices import slices
from pot_kpg.costs._dense import DenseCost
from pot_kpg.costs._factored import FactoredCost
from pot_kpg.problem._options import Options
from pot_kpg.solvers._marginals import Fixed
from pot_kpg.solvers.entropic._stored import DenseKernel
from pot_kpg.solvers.entropic._streaming import StreamedKernel


def _sweep_seconds(kernel):
    m, n = kernel.cost.shape
    start = kernel.rebuild(np.zeros(m), np.zeros(n), REG).start
    return timed(lambda: kernel.sweep(start), 9)[0]


def _streamed_seconds(cost):
    sides = (Fixed(ot.unif(size)) for size in cost.shape)
    return _sweep_seconds(StreamedKernel(cost, *sides, Options(tol=TOL)))


def iteration(draw, n=8000):
    data = draw(n)
    G, side = kpg.guiding_matrix(data.Xs, data.Xt, data.K), Fixed(ot.unif(n))
    G /= G.max()
    ours = _sweep_seconds(DenseKernel(DenseCost(G), side, side, Options()))
    least = timed(lambda: (G @ side.weights) @ G, 9)[0]
    print(f"dense iteration, n = {n}: {ours:.3f} s, two matrix-vector products {least:.3f} s")

    cost = solve(data, reg=REG, tol=TOL, lazy=True).lazy_plan.core.cost
    m, block = cost.shape[0], np.empty((256, cost.shape[1]), np.float32)
    ours = _streamed_seconds(cost)
    left, right = -cost.left.astype(np.float32), cost.right.astype(np.float32)

    def product_and_exponential():
        for rows in slices(m, len(block)):
            out = block[: rows.stop - rows.start]
            np.exp(np.matmul(left[rows], right.T, out=out), out=out)

    least = timed(product_and_exponential, 9)[0]
    print(f"lazy iteration, rank {left.shape[1]}: {ours:.3f} s, product and exp {least:.3f} s")

    wide = FactoredCost(cost.left[:1000], cost.right[np.arange(10**6) % len(cost.right)])
    print(f"the same for 1000 rows of a million columns: {_streamed_seconds(wide):.1f} s")


def cluster(draw, n=10_000):
    """On two local workers. The traffic is all that the loopback interface carries."""
    data, options = draw(n), {"reg": REG, "tol": TOL}
    alone, result = timed(lambda: solve(data, lazy=True, **options), 1)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=2, threads_per_worker=1, **local) as client:
        client.run(lambda: importlib.import_module("pot_kpg").__name__)  # which takes seconds
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        shared, theirs = timed(lambda: solve(data, client=client, **options), 1)
        traffic = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    print(
        f"n = {n:,}, {result.log['niter']} iterations: {alone:.1f} s in one process, "
        f"{shared:.1f} s and {traffic / 1e6:.0f} MB on two workers; the values differ by "
        f"{abs(result.value - theirs.value):.0e}"
    )
