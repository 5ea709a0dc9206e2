"""Time against peers on the same problem: python benchmarks/speed.py [name ...]"""

import timeit

import numpy as np
import ot
import sinkhorn_peers
from harness import compare, peak_megabytes, run_named, timed
from scipy.special import softmax
from sinkhorn_peers import marginal_error

import pot_kpg as kpg

N, LARGE, REG, MASS, TOL = 2000, 8000, 0.005, 0.7, 1e-6


def problem(data):
    """Weights, G / G.max(), the keypoints, and the block of G between the other points."""
    G, K = kpg.guiding_matrix(data.Xs, data.Xt, data.K), data.K
    G /= G.max()
    return ot.unif(len(G)), G, K, np.delete(np.delete(G, K[:, 0], axis=0), K[:, 1], axis=1)


def guide(draw):
    data = draw(N)

    def broadcast():
        Rs, Rt = (
            softmax(-C[:, keypoints] / (0.1 * C.max()), axis=1)
            for C, keypoints in zip(map(ot.dist, (data.Xs, data.Xt)), data.K.T, strict=True)
        )
        p, q = Rs[:, None], Rt[None]
        log_mean = np.log((p + q) / 2)
        return (p * (np.log(p) - log_mean) + q * (np.log(q) - log_mean)).sum(-1) / 2

    def ours():
        return kpg.guiding_matrix(data.Xs, data.Xt, data.K)

    exact = broadcast()
    compare("guiding_matrix", ours, broadcast, lambda G: f"error {np.abs(G - exact).max():.1e}", 5)
    print(f"    peak memory: {peak_megabytes(ours) / (exact.nbytes / 1e6):.2f} copies of G")


def entropic(draw):
    for n in (N, LARGE):
        _entropic(*problem(draw(n)))


def _entropic(a, G, K, block):
    def report(name, solve):
        seconds, P = timed(solve)
        print(f"    {name:8} {seconds:8.3f} s  marginal error {marginal_error(P):.1e}", flush=True)
        return seconds

    print(f"kpg_rl at reg {REG}, n = {len(a)}, against peers on the other points")
    ours = report("pot_kpg", lambda: kpg.kpg_rl(a, a, None, G, K, reg=REG, stopThr=TOL))
    given = ot.unif(len(block)), block, REG, TOL
    best = report("POT", sinkhorn_peers.pot(*given))
    best = min(best, report("OTT-JAX", sinkhorn_peers.ott(*given, seconds=best)))
    best = min(best, report("GeomLoss", sinkhorn_peers.geomloss(*given, seconds=best)))
    print(f"    {best / ours:.2f} times as fast as the fastest")


def small_reg(draw):
    a, G, K, block = problem(draw(500))
    compare(
        "kpg_rl at reg 1e-4, n = 500, against sinkhorn_log",
        lambda: kpg.kpg_rl(a, a, None, G, K, reg=1e-4),
        sinkhorn_peers.pot(ot.unif(len(block)), block, 1e-4, 1e-9, "sinkhorn_log", 5000),
        lambda P: f"marginal error {marginal_error(P):.1e}",
    )


def exact(draw):
    for n in (N, LARGE):
        _exact(*problem(draw(n)))


def _exact(a, G, K, block):
    n = len(a)
    pinned, rest = G[K[:, 0], K[:, 1]].sum() / n, a[len(K) :]
    compare(
        f"exact kpg_rl, n = {n}, against ot.emd on the other points",
        lambda: kpg.kpg_rl(a, a, None, G, K),
        lambda: ot.emd(rest, rest, block, numItermax=10**9),
        lambda P: f"objective {np.vdot(P, G) if len(P) == n else np.vdot(P, block) + pinned:.12f}",
    )


def overhead(draw):
    data = draw(1000)
    a, G, K = ot.unif(50), np.ascontiguousarray(problem(data)[3][:50, :50]), [(0, 0), (1, 1)]
    ours, theirs = (
        min(timeit.repeat(solve, number=100, repeat=20)) * 10
        for solve in (lambda: kpg.kpg_rl(a, a, None, G, K), lambda: ot.emd(a, a, G))
    )
    print(f"exact kpg_rl, n = 50: {ours:.2f} ms, and ot.emd {theirs:.2f} ms")


def _partial(draw, reg, theirs):
    a, G, K, block = problem(draw(N))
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


def partial(draw):
    _partial(
        draw, None, lambda a, C, m: ot.partial.partial_wasserstein(a, a, C, m, numItermax=10**9)
    )


def entropic_partial(draw):
    # POT stops on the change of the plan. This threshold leaves it a little less exact than ours.
    solve = ot.partial.entropic_partial_wasserstein
    _partial(draw, REG, lambda a, C, m: solve(a, a, C, REG, m, numItermax=10_000, stopThr=1e-11))


def gromov(draw):
    data = draw(N)
    a, G, K, _ = problem(data)
    forbidden = ~kpg.keypoint_mask(a, a, K)

    def structures():
        return [C / C.max() for C in map(ot.dist, (data.Xs, data.Xt))]

    def fused(C1, C2, G):
        return ot.gromov.fused_gromov_wasserstein(G + 10 * forbidden, C1, C2, numItermaxEmd=10**9)

    def accuracy(P):
        value = ot.gromov.gwloss(*ot.gromov.init_matrix(C1, C2, a, a), P) + np.vdot(P, G)
        return f"objective {value / 2:.10f}, mass on forbidden pairs {P[forbidden].sum():.1e}"

    C1, C2 = structures()
    compare(
        "kpg_rl_gw, against POT's FGW with a penalty as the mask",
        lambda: kpg.kpg_rl_gw(a, a, C1, C2, G, K),
        lambda: fused(C1, C2, G),
        accuracy,
    )
    compare(
        "the same from points, where the peer gets its G from pot_kpg",
        lambda: kpg.solve_sample(data.Xs, data.Xt, K, model="gw").plan,
        lambda: fused(*structures(), problem(data)[1]),
        accuracy,
    )


EVERY = (guide, overhead, exact, entropic, small_reg, partial, entropic_partial, gromov)

if __name__ == "__main__":
    run_named(EVERY, __doc__)
