"""Time against POT on the same problem: python benchmarks/speed.py [name ...]"""

import argparse
import resource
import warnings

import numpy as np
import ot
from harness import clustered, compare, peak_megabytes, timed
from scipy.special import softmax

import pot_kpg as kpg

N, REG, MASS = 2000, 0.005, 0.7


def problem(n=N):
    """Weights, G / G.max(), the keypoints, and the block of G between the other points."""
    Xs, Xt, K = clustered(n)
    G = kpg.guiding_matrix(Xs, Xt, K)
    G /= G.max()
    return ot.unif(n), G, K, np.delete(np.delete(G, K[:, 0], axis=0), K[:, 1], axis=1)


def marginal_error(P):
    return np.abs(P.sum(0) - 1 / len(P)).sum() + np.abs(P.sum(1) - 1 / len(P)).sum()


def guide():
    Xs, Xt, K = clustered(N)

    def broadcast():
        Rs, Rt = (
            softmax(-C[:, keypoints] / (0.1 * C.max()), axis=1)
            for C, keypoints in ((ot.dist(Xs), K[:, 0]), (ot.dist(Xt), K[:, 1]))
        )
        p, q = Rs[:, None], Rt[None]
        log_mean = np.log((p + q) / 2)
        return (p * (np.log(p) - log_mean) + q * (np.log(q) - log_mean)).sum(-1) / 2

    def ours():
        return kpg.guiding_matrix(Xs, Xt, K)

    exact = broadcast()
    compare("guiding_matrix", ours, broadcast, lambda G: f"error {np.abs(G - exact).max():.1e}", 5)
    print(f"    peak memory: {peak_megabytes(ours) / (exact.nbytes / 1e6):.2f} copies of G")


def _sinkhorn(n, reg, method, limit):
    a, G, K, _ = problem(n)
    masked = np.where(kpg.keypoint_mask(a, a, K), G, np.inf)

    def theirs():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the error that it reached is printed
            return ot.sinkhorn(a, a, masked, reg, method, numItermax=limit, stopThr=1e-9 / n**0.5)

    compare(
        f"kpg_rl at reg {reg}, n = {n}, against {method}",
        lambda: kpg.kpg_rl(a, a, None, G, K, reg=reg),
        theirs,
        lambda P: f"marginal error {marginal_error(P):.1e}",
        repeats=5,
    )


def entropic():
    _sinkhorn(N, REG, "sinkhorn", 100_000)


def small_reg():
    _sinkhorn(500, 1e-4, "sinkhorn_log", 5_000)


def exact():
    a, G, K, block = problem()
    pinned, rest = G[K[:, 0], K[:, 1]].sum() / N, a[len(K) :]
    compare(
        "exact kpg_rl, against ot.emd on the other points",
        lambda: kpg.kpg_rl(a, a, None, G, K),
        lambda: ot.emd(rest, rest, block, numItermax=10**9),
        lambda P: f"objective {np.vdot(P, G) if len(P) == N else np.vdot(P, block) + pinned:.12f}",
    )


def _partial(reg, theirs):
    a, G, K, block = problem()
    pinned = G[K[:, 0], K[:, 1]].sum() / N

    def accuracy(P):
        excess = sum(np.maximum(P.sum(axis) - 1 / N, 0).sum() for axis in (0, 1))
        objective = np.vdot(P, G) if len(P) == N else np.vdot(P, block) + pinned
        return f"objective {objective:.12f}, excess mass {excess:.1e}"

    compare(
        f"partial_kpg_rl at reg {reg}, against POT on the other points",
        lambda: kpg.partial_kpg_rl(a, a, None, G, K, MASS, reg=reg),
        lambda: theirs(a[len(K) :], block, MASS - len(K) / N),
        accuracy,
    )


def partial():
    _partial(None, lambda a, C, m: ot.partial.partial_wasserstein(a, a, C, m, numItermax=10**9))


def entropic_partial():
    # POT stops on the change of the plan. This threshold leaves it a little less exact than ours.
    solve = ot.partial.entropic_partial_wasserstein
    _partial(REG, lambda a, C, m: solve(a, a, C, REG, m, numItermax=10_000, stopThr=1e-11))


def gromov():
    a, G, K, _ = problem()
    C1, C2 = (C / C.max() for C in map(ot.dist, clustered(N)[:2]))
    closed = ~kpg.keypoint_mask(a, a, K)

    def accuracy(P):
        value = ot.gromov.gwloss(*ot.gromov.init_matrix(C1, C2, a, a), P) + np.vdot(P, G)
        return f"objective {value / 2:.10f}, mass on closed pairs {P[closed].sum():.1e}"

    compare(
        "kpg_rl_gw, against POT's FGW with a penalty as the mask",
        lambda: kpg.kpg_rl_gw(a, a, C1, C2, G, K),
        lambda: ot.gromov.fused_gromov_wasserstein(G + 10 * closed, C1, C2, numItermaxEmd=10**9),
        accuracy,
    )


def end_to_end():
    for reg in (REG, None):
        for n in (500, 1000, 2000):
            data = clustered(n)

            def solve(data=data, reg=reg):
                return kpg.solve_sample(*data, reg=reg)

            seconds, megabytes = timed(solve)[0], peak_megabytes(solve)
            process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            print(
                f"points to plan, n = {n}, reg {reg}: {seconds:.2f} s, arrays peak at "
                f"{megabytes:.0f} MB, the process so far at {process:.0f} MB"
            )


if __name__ == "__main__":
    every = (end_to_end, guide, entropic, small_reg, exact, partial, entropic_partial, gromov)
    benchmarks = {function.__name__: function for function in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(benchmarks)}; all by default")
    for name in parser.parse_args().names or benchmarks:
        benchmarks[name]()
