"""Time against another version of the package: python benchmarks/regression.py CHECKOUT [name ...]

Each version runs in a process of its own, and the two take turns. The times are those of the
processor, on one thread, so that other work on the machine hardly disturbs them.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

REPEATS = 3


def calls():
    import numpy as np
    import ot
    import problems

    import pot_kpg as kpg

    data, large = problems.clustered(2000), problems.clustered(5000, classes=10)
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


def serve():
    """Run each call that is named on the input, and print its time and its answer."""
    known = calls()
    print(*known, flush=True)
    for name in sys.stdin:
        started = time.process_time()
        answer = known[name.strip()]()
        print(time.process_time() - started, answer, flush=True)


def compare(checkout, names):
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ours, theirs = (
        subprocess.Popen(
            [sys.executable, __file__],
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
            runs = [(run(ours, name), run(theirs, name)) for _ in range(REPEATS)]
            (new, answer), (old, before) = map(min, zip(*runs, strict=True))
            print(
                f"{name:17}{new:7.3f} s, {new / old:.2f} of the other's; "
                f"answers {answer:.9g}, {before:.9g}",
                flush=True,
            )


if __name__ == "__main__":
    compare(sys.argv[1], sys.argv[2:]) if sys.argv[1:] else serve()
