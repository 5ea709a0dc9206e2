"""The device route beside its peers on the same tensors: python benchmarks/device.py [SIZE ...]

It takes a GPU if there is one, and else CPU tensors. Each solver runs to a marginal error of 1e-4
in float32, and the peers get their G from pot_kpg. A route that does not fit is left out.
"""

import contextlib

import ot
import torch
from harness import chosen_data, data_parser, timed
from routes import REG, TOL

import pot_kpg as kpg

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"cuda": (2000, 8000, 20_000, 50_000, 100_000), "cpu": (2000, 8000)}
ITERATIONS = 4, 16, 64, 256, 1024, 4096  # of GeomLoss, which takes no tolerance


def marginal_error(P):
    return sum(
        float((P.sum(axis, dtype=torch.float64) - 1 / len(P)).abs().sum()) for axis in (0, 1)
    )


def measure(name, solve, error, ours=None):
    """Print the time of a solver, and return that and its error."""

    def synchronised():
        result = solve()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return result

    seconds, result = timed(synchronised)
    ratio = f", {seconds / ours:.1f} times as long" if ours else ""
    print(f"    {name:24}{seconds:9.3f} s  marginal error {error(result):.1e}{ratio}", flush=True)
    return seconds, error(result)


def on_the_matrix(Xs, Xt, K):
    import geomloss.ot

    G = kpg.guiding_matrix(Xs, Xt, K)
    G /= G.max()
    options = {"reg": REG, "stopThr": TOL, "method": "device"}
    ours, _ = measure("kpg_rl", lambda: kpg.kpg_rl([], [], None, G, K, **options), marginal_error)
    for axis, keypoints in enumerate(K.T):  # the peers get the other points
        others = sorted(set(range(len(Xs))) - set(keypoints.tolist()))
        G = G.index_select(axis, torch.tensor(others, device=DEVICE))
    a = torch.full((len(G),), 1 / len(G), device=DEVICE)
    limits = {"numItermax": 100_000, "stopThr": TOL / len(a) ** 0.5}
    best, _ = measure(
        "ot.sinkhorn", lambda: ot.sinkhorn(a, a, G, REG, **limits), marginal_error, ours
    )
    for count in ITERATIONS:
        seconds, error = measure(
            f"GeomLoss, {count} steps",
            lambda count=count: geomloss.ot.solve(G, reg=REG, a=a, b=a, max_iter=count).plan,
            marginal_error,
            ours,
        )
        if error <= TOL or seconds >= best:
            break


def lazy(Xs, Xt, K):
    def solve():
        return kpg.solve_sample(Xs, Xt, K, reg=REG, tol=TOL, lazy=True, method="device")

    measure("solve_sample, lazy", solve, lambda result: result.log["err"])


if __name__ == "__main__":
    parser = data_parser(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, help="points a side")
    options = parser.parse_intermixed_args()
    for n in options.sizes or SIZES[DEVICE]:
        data = chosen_data(options)(n)
        points = [torch.tensor(X, dtype=torch.float32, device=DEVICE) for X in (data.Xs, data.Xt)]
        print(f"n = {n:,} on {DEVICE}")
        for route in (on_the_matrix, lazy):
            with contextlib.suppress(kpg.TooLargeError, torch.cuda.OutOfMemoryError):
                route(*points, data.K)
