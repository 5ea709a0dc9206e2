"""Timing and printing for the benchmarks."""

import time
import tracemalloc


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
