"""Timing and printing for the benchmarks."""

import argparse
import functools
import os
import time
import tracemalloc

import problems

# With one thread, the processor's time is hardly disturbed by other work on the machine.
clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter


def run_named(functions, description):
    """Run those that the command line names. Each gets a function from a size to data."""
    benchmarks = {function.__name__: function for function in functions}
    parser = data_parser(description)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(benchmarks)}; all by default")
    options = parser.parse_intermixed_args()
    for name in options.names or benchmarks:
        benchmarks[name](chosen_data(options))


def data_parser(description):
    parser = argparse.ArgumentParser(description=description)
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--fashion", help="Fashion-MNIST's folder, instead of clustered data")
    data.add_argument("--separated", action="store_true", help="clusters that lie well apart")
    return parser


def chosen_data(options):
    if options.fashion:
        return functools.partial(problems.fashion_views, options.fashion)
    return problems.separated if options.separated else problems.clustered


def timed(function, repeats=3):
    """The shortest time of some runs, and the result. A slow run is not repeated."""
    times = []
    while len(times) < repeats and sum(times) < 20:
        started = clock()
        result = function()
        times.append(clock() - started)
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
