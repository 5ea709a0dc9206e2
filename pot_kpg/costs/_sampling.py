"""Blocks of a Gibbs kernel, and a sparse sample of it that has the same expectation."""

import functools
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from ..base._devices import HOST, Device, device_of, fetch

_FLOORS = {4: -50.0, 8: -300.0}  # of exponents, by bytes a float: subnormal floats are slow


def exponentiate(block: Any) -> tuple[np.ndarray, np.ndarray]:
    """Exponentiate in place, each row with a shift that keeps it in range. Give shifts and sums."""
    xp = device_of(block).xp
    tops = xp.amax(block, 1)
    shifts = fetch(tops)
    if np.abs(shifts).max() > 15 or np.ptp(shifts) > 12:  # rows are later added up in float32
        block -= tops[:, None]
    else:
        shifts[:] = 0
    xp.exp(xp.clip(block, _FLOORS[block.itemsize], 20, out=block), out=block)
    sums = fetch(block @ xp.ones_like(block[0]))
    return shifts.astype(np.float64), sums.astype(np.float64)


def draw(
    kernel: Any,
    sums: np.ndarray,
    counts: np.ndarray,
    noise: Any,
    widely: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `counts` entries of each row, the large ones for sure. It overwrites the block.

    `widely` draws as many again by the fourth root, which finds the weak links between clusters.
    Returns how many entries each row has, their columns, and their shares of the row.
    """
    xp, put = device_of(kernel).xp, device_of(kernel).put
    kernel *= put(counts / sums, kernel.dtype)[:, None]
    chances = kernel
    if widely:
        chances = xp.sqrt(kernel)
        xp.sqrt(chances, out=chances)
        chances *= put(counts, kernel.dtype)[:, None] / (chances @ xp.ones_like(kernel[0]))[:, None]
        chances += kernel
    (kept,) = xp.where((chances > noise).ravel())
    i, j = np.divmod(fetch(kept), kernel.shape[1])
    shares = fetch(kernel.ravel()[kept] / chances.ravel()[kept].clip(max=1)) / counts[i]
    return np.bincount(i, minlength=len(kernel)), j.astype(np.int32), shares.astype(np.float32)


def assemble(drawn: list[np.ndarray], n: int) -> scipy.sparse.csr_array:
    """What `draw` gave for all blocks, as a matrix."""
    counts, columns, shares = drawn
    starts = np.append(0, np.cumsum(counts)).astype(np.int32)
    return scipy.sparse.csr_array((shares, columns, starts), (len(counts), n))


@functools.lru_cache(maxsize=2)
def noise(m: int, n: int, device: Device = HOST) -> Any:
    """Fixed random numbers in (0, 1]. Entry (i, j) is number i + j, so they take no room."""
    numbers = np.random.default_rng(0).random(m + n, np.float32) + np.float32(1e-7)
    if device != HOST:
        return device.put(numbers).unfold(0, n, 1)[:m]
    return sliding_window_view(numbers, n)[:m]
