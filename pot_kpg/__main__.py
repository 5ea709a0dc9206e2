"""``python -m pot_kpg``: find each digit's partner in other features, from ten known pairs."""

import argparse
import sys
import time
from collections.abc import Sequence

import numpy as np
import ot
from sklearn.datasets import load_digits

from . import __version__, match, solve_sample

_IMAGES, _FEATURES, _PAIRS = 400, 100, 10
_OWN_DATA = "For your own data, call pot_kpg.match(source, target, K) from Python."


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pot_kpg",
        description="A demo: find each digit's partner in other features, from ten known pairs.",
        epilog=_OWN_DATA,
    )
    parser.add_argument("--version", action="version", version=f"pot_kpg {__version__}")
    if unknown := parser.parse_known_args(arguments)[1]:
        parser.error(f"the demo reads no files or settings, got {' '.join(unknown)}. {_OWN_DATA}")
    _demo()


def _demo() -> None:
    rng = np.random.default_rng(0)
    Xs, truth = rng.permutation(load_digits().data)[:_IMAGES], rng.permutation(_IMAGES)
    weights = rng.normal(size=(Xs.shape[1], _FEATURES)) * rng.lognormal(size=(Xs.shape[1], 1))
    Xt = np.maximum((Xs - Xs.mean(0)) @ weights, 0)[truth.argsort()]
    K = list(enumerate(truth[:_PAIRS]))
    print(f"Source: {_IMAGES} images of digits, as {Xs.shape[1]} pixels.")
    print(f"Target: the same images, shuffled, as {_FEATURES} features of a random network.")
    print(f"Known:  {_PAIRS} random pairs.\n")
    methods = {
        "POT's Gromov-Wasserstein, without pairs": lambda: ot.gromov.gromov_wasserstein(
            *(C / C.max() for C in (ot.dist(Xs), ot.dist(Xt)))
        ).argmax(axis=1),
        "KPG-RL": lambda: solve_sample(Xs, Xt, K).plan.argmax(axis=1),
        "KPG-RL-GW": lambda: solve_sample(Xs, Xt, K, model="gw").plan.argmax(axis=1),
        "match": lambda: match(Xs, Xt, K).partner,
    }
    print(f"{'':40}{'partners found':>15}{'time':>10}")
    for name, partners in methods.items():
        started = time.perf_counter()
        share = np.mean((partners() == truth)[_PAIRS:])
        print(f"{name:40}{share:15.1%}{time.perf_counter() - started:8.2f} s")
    print("\nEach solver runs to convergence. The shares leave out the known pairs.")


if __name__ == "__main__":
    main(sys.argv[1:])
