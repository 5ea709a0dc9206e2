"""Timing and printing for the benchmarks."""

import argparse
import functools
import time
import tracemalloc

import problems


def run_named(functions, description):
    """Run those that the command line names. Each gets a function from a size to data."""
    benchmarks = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--fashion", help="Fashion-MNIST's folder, instead of clustered data")
    options = parser.parse_args()
    fashion = functools.partial(problems.fashion_views, options.fashion)
    for name in options.names or benchmarks:
        benchmarks[name](fashion if options.fashion else problems.clustered)


def timed(function, repeats=3):
    """The shortest time of some runs, and the result. A slow run is not repeated."""
    times = []
    while len(times) < repeats and sum(times) < 20:
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def peak_megabytes(function):
    """The peak of NumPy's and Python's allocations. It leaves out the simplex's own memory."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare(title, ours, theirs, accuracy, repeats=3):
    """Time both, and print the ratio with each one's accuracy."""
    (our_time, our_result), (their_time, their_result) = (timed(f, repeats) for f in (ours, theirs))
    print(f"{title}: {their_time / our_time:.2f} times as fast")
    print(f"    pot_kpg {our_time:8.3f} s  {accuracy(our_result)}")
    print(f"    peer    {their_time:8.3f} s  {accuracy(their_result)}", flush=True)
