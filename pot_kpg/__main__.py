"""``python -m pot_kpg``: match two feature views of digits from one known pair a class."""

import time

import ot

from . import guiding_matrix, kpg_rl, solve_sample
from .datasets import load_two_view_digits

_GW_STEPS = 20  # POT needs about 50 to converge here, which would take half a minute


def main() -> None:
    data = load_two_view_digits(random_state=0)
    Xs, Xt, K = data.Xs, data.Xt, data.K
    print(f"Source: {len(Xs)} digits as {Xs.shape[1]} pixels.")
    print(f"Target: {len(Xt)} other digits as {Xt.shape[1]} Fourier magnitudes.")
    print(f"Known:  {len(K)} pairs, the most central digit of each class on each side.\n")
    methods = {
        "POT Gromov-Wasserstein, no keypoints": lambda: ot.gromov.gromov_wasserstein(
            *(C / C.max() for C in (ot.dist(Xs), ot.dist(Xt))), max_iter=_GW_STEPS
        ),
        "KPG-RL": lambda: kpg_rl([], [], None, guiding_matrix(Xs, Xt, K), K),
        "KPG-RL-GW": lambda: solve_sample(Xs, Xt, K, model="gw").plan,
    }
    print(f"{'':38}{'matching accuracy':>18}{'time':>10}")
    for name, solve in methods.items():
        started = time.perf_counter()
        plan = solve()
        seconds = time.perf_counter() - started
        accuracy = (data.yt[plan.argmax(axis=1)] == data.ys).mean()
        print(f"{name:38}{accuracy:18.1%}{seconds:8.2f} s")
    print("\nAccuracy is the share of source digits whose main partner has the same class.")
    print(f"POT's solver is stopped after {_GW_STEPS} steps.")


if __name__ == "__main__":
    main()
