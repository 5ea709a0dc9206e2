"""Rough dual potentials of an exact problem. They affect the speed alone.

Sinkhorn's iteration runs at a falling reg, each time on a fresh sparse sample of the kernel.
"""

from functools import partial

import numpy as np
import scipy.sparse

from ...costs._sampling import assemble, draw, exponentiate, noise
from ...costs._scanner import Pass, Scanner, Tally
from ...problem._options import Potentials

_PAIRS_PER_POINT = 48  # of a sample: more give better potentials, and slower sweeps
_STAGE, _MAX_STAGES = 4, 10  # the ratio of one reg to the next, and their number
_SWEEPS, _OVERSHOOT = 60, 1.85  # of each stage; over-relaxation diverges from 2
_SPARSE = 0.7  # a sample this much smaller than asked for holds all that matters of the kernel


def rough_potentials(
    scanner: Scanner, a: np.ndarray, b: np.ndarray, start: Potentials, reg: float
) -> Potentials:
    """Improve potentials that are right to about `reg`."""
    (u, v), n = start, len(b)
    p, q = (np.maximum(weights, 1e-10).astype(np.float32) for weights in (a, b))
    # A heavy point needs more pairs than others, and a light one no fewer.
    counts, presence = _PAIRS_PER_POINT * np.maximum(a * n, 1), np.maximum(b * n, 1)
    sweep, sample = partial(_sweep, weights=p), partial(_sample, counts=counts)
    for _ in range(_MAX_STAGES):
        lift = reg * np.log(presence)
        # One exact iteration brings every column into the sample.
        (log_sums,), received = scanner.run(Pass(sweep, u, v + lift, -1 / reg, np.float32))
        u, v = u - reg * log_sums, v - reg * np.log(received * n / presence)
        log_sums, *drawn = scanner.run(Pass(sample, u, v + lift, -1 / reg, np.float32)).joined
        kernel = assemble(drawn, n)
        x, y = _balance(kernel, p, q, (q / presence).astype(np.float32))
        u, v = u + reg * (np.log(x) - log_sums), v + reg * np.log(y)
        if kernel.nnz < _SPARSE * counts.sum():
            break
        reg /= _STAGE
    return np.nan_to_num(u), np.nan_to_num(v)


def _sweep(block: np.ndarray, rows: slice, weights: np.ndarray) -> Tally:
    shifts, sums = exponentiate(block)
    return Tally((shifts + np.log(sums),), (weights[rows] / sums).astype(np.float32) @ block)


def _sample(block: np.ndarray, rows: slice, counts: np.ndarray) -> Tally:
    shifts, sums = exponentiate(block)
    drawn = draw(block, sums, counts[rows], noise(len(counts), block.shape[1])[rows])
    return Tally((shifts + np.log(sums), *drawn))


def _balance(
    kernel: scipy.sparse.csr_array, p: np.ndarray, q: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scalings over their usual sizes. They are bounded, as a sample may admit no plan."""
    transposed, usual_x = kernel.T, p * len(q)
    x, y = usual_x, usual
    for power in [1] * 2 + [_OVERSHOOT] * _SWEEPS + [1]:
        x = _relax(x, p / (x * (kernel @ y)), power, usual_x * 1e-6, usual_x * 1e6)
        y = _relax(y, q / (y * (transposed @ x)), power, usual * 1e-4, usual * 1e4)
    return x / usual_x, y / usual


def _relax(
    scaling: np.ndarray, lack: np.ndarray, power: float, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    step = np.fmin(np.fmax(lack, 1e-4), 1e4) ** power
    return np.minimum(np.maximum(scaling * step, low), high)
