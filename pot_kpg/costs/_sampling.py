"""Blocks of a Gibbs kernel, and a sparse sample of it that has the same expectation."""

import functools

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

_FLOORS = {4: -50.0, 8: -300.0}  # of exponents, by bytes a float: subnormal floats are slow


def exponentiate(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exponentiate in place, each row with a shift that keeps it in range. Give shifts and sums."""
    shifts = block.max(1)
    if np.abs(shifts).max() > 15 or np.ptp(shifts) > 12:  # rows are later added up in float32
        block -= shifts[:, None]
    else:
        shifts[:] = 0
    np.exp(np.clip(block, _FLOORS[block.itemsize], 20, out=block), out=block)
    sums = block @ np.ones(block.shape[1], block.dtype)
    return shifts.astype(np.float64), sums.astype(np.float64)


def draw(
    kernel: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    noise: np.ndarray,
    widely: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `counts` entries of each row, the large ones for sure. It overwrites the block.

    `widely` draws as many again by the fourth root, which finds the weak links between clusters.
    Returns how many entries each row has, their columns, and their shares of the row.
    """
    kernel *= (counts / sums).astype(kernel.dtype)[:, None]
    chances = kernel
    if widely:
        chances = np.sqrt(kernel)
        np.sqrt(chances, out=chances)
        chances *= (counts / chances.sum(1)).astype(kernel.dtype)[:, None]
        chances += kernel
    kept = np.flatnonzero(chances > noise)
    i, j = np.divmod(kept, kernel.shape[1])
    shares = kernel.ravel()[kept] / np.minimum(chances.ravel()[kept], 1) / counts[i]
    return np.bincount(i, minlength=len(kernel)), j.astype(np.int32), shares.astype(np.float32)


def assemble(drawn: list[np.ndarray], n: int) -> scipy.sparse.csr_array:
    """What `draw` gave for all blocks, as a matrix."""
    counts, columns, shares = drawn
    starts = np.append(0, np.cumsum(counts)).astype(np.int32)
    return scipy.sparse.csr_array((shares, columns, starts), (len(counts), n))


@functools.lru_cache(maxsize=2)
def noise(m: int, n: int) -> np.ndarray:
    """Fixed random numbers in (0, 1]. Entry (i, j) is number i + j, so they take no room."""
    numbers = np.random.default_rng(0).random(m + n, np.float32) + np.float32(1e-7)
    return sliding_window_view(numbers, n)[:m]
