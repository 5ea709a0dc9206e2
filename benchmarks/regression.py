"""Time against another version of the package: python benchmarks/regression.py CHECKOUT [name ...]

Each version runs in a process of its own, and the two take turns. The times are those of the
processor, on one thread, so that other work on the machine hardly disturbs them. The name
lazy_large runs only if it is given. Give it alone: the peak memory is that of the whole process.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from harness import chosen_data, data_parser

REPEATS, LARGE = 3, 30_000


def large_call(draw):
    import pot_kpg as kpg

    data, options = draw(LARGE), {"reg": 0.005, "tol": 1e-4, "lazy": True}
    return {"lazy_large": lambda: kpg.solve_sample(data.Xs, data.Xt, data.K, **options).value}


def calls(draw):
    import numpy as np
    import ot
    import problems

    import pot_kpg as kpg

    data, large = draw(2000), problems.clustered(5000, classes=10)
    points, many = (data.Xs, data.Xt, data.K), (large.Xs, large.Xt, large.K)
    G, K = kpg.guiding_matrix(*points), data.K
    G, a = G / G.max(), ot.unif(50)
    y = np.where(np.isin(np.arange(2000), K[:, 1]), data.yt, -1)
    matrix, tiny = ([], [], None, G, K), (a, a, None, G[:50, :50].copy(), [(0, 0), (1, 1)])
    return {
        "guide": lambda: kpg.guiding_matrix(*points).sum(),
        "overhead": lambda: sum(kpg.kpg_rl(*tiny)[0, 0] for _ in range(300)),
        "exact": lambda: np.vdot(kpg.kpg_rl(*matrix), G),
        "entropic": lambda: np.vdot(kpg.kpg_rl(*matrix, reg=0.005, stopThr=1e-6), G),
        "small_reg": lambda: kpg.kpg_rl2([], [], None, G[:500, :500], [], reg=1e-4),
        "partial": lambda: kpg.partial_kpg_rl2(*matrix, 0.7),
        "entropic_partial": lambda: kpg.partial_kpg_rl2(*matrix, 0.7, reg=0.005),
        "gromov": lambda: kpg.solve_sample(*points, model="gw").value,
        "lazy": lambda: kpg.solve_sample(*many, reg=0.005, tol=1e-4, lazy=True).value,
        "lazy_exact": lambda: kpg.solve_sample(*many, lazy=True).value,
        "landmarks": lambda: kpg.solve_sample(*many, reg=0.005, tol=1e-4, method="landmarks").value,
        "transport": lambda: np.vdot(
            kpg.KeypointTransport().fit(data.Xs, Xt=data.Xt, K=K).coupling_, G
        ),
        "classifier": lambda: kpg.KeypointClassifier().fit(data.Xt, y).score(data.Xt, data.yt),
    }


def serve(known):
    """Run each call that is named on the input, and print its time, its answer and the peak GiB."""
    print(*known, flush=True)
    for name in sys.stdin:
        started = time.process_time()
        answer = known[name.strip()]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(time.process_time() - started, answer, peak, flush=True)


def compare(checkout, names):
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ours, theirs = (
        subprocess.Popen(
            [sys.executable, *sys.argv, "--serve"],
            env=os.environ | threads | {"PYTHONPATH": str(root)},
            **pipes,
        )
        for root in (Path(__file__).parents[1], checkout)
    )

    def run(process, name):
        print(name, file=process.stdin)
        return tuple(map(float, process.stdout.readline().split()))

    with ours, theirs:
        known, _ = ours.stdout.readline().split(), theirs.stdout.readline()
        for name in names or known:
            repeats = 1 if name == "lazy_large" else REPEATS
            runs = [(run(ours, name), run(theirs, name)) for _ in range(repeats)]
            (new, answer, peak), (old, before, old_peak) = map(min, zip(*runs, strict=True))
            print(
                f"{name:17}{new:7.3f} s, {new / old:.2f} of the other's; "
                f"answers {answer:.9g}, {before:.9g}; peaks {peak:.2f}, {old_peak:.2f} GiB",
                flush=True,
            )


if __name__ == "__main__":
    parser = data_parser(__doc__)
    parser.add_argument("checkout", help="the folder that holds the other pot_kpg")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--serve", action="store_true", help="be one of the two processes")
    options = parser.parse_intermixed_args()
    if options.serve:
        serve((large_call if "lazy_large" in options.names else calls)(chosen_data(options)))
    else:
        compare(options.checkout, options.names)
