"""Draws, standard errors and the command line of the benchmarks of accuracy."""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import sem

DRAWS = list(range(1000, 1020))  # seeds that no default was tuned on


def generators(count):
    return map(np.random.default_rng, DRAWS[:count])


def with_error(draws, digits):
    """The mean of the draws, with its standard error."""
    error = f" ± {sem(draws):.{digits}f}" if len(draws) > 1 else ""
    return f"{np.mean(draws):.{digits}f}{error}"


def report(name, scores, digits=1):
    """`scores` has a row for each task, and a column for each draw."""
    each = " ".join(f"{score:.{digits}f}" for score in np.mean(scores, axis=1))
    mean = with_error(np.mean(scores, axis=0), digits)
    print(f"  {name:36}{mean:>16}   {each if len(scores) > 1 else ''}", flush=True)


def run_on_folder(functions, description):
    """Run those that the command line names. Each gets the folder of the data."""
    benchmarks = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--draws", type=int, default=len(DRAWS), help="of a task, at most")
    arguments = parser.parse_args()
    del DRAWS[arguments.draws :]
    for name in arguments.names or benchmarks:
        benchmarks[name](arguments.folder)
