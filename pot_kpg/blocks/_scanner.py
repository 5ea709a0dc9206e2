"""Passes over a cost in blocks of rows, on as many threads as BLAS may use."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..problem._factors import Cost, Factors, slices

_DENSE_BLOCK = 2**17  # entries, which stay in the cache
_FACTORED_ROWS, _FACTORED_BLOCK = 192, 2**23  # enough rows for a fast product, in bounded memory


class Tally(NamedTuple):
    """What a visit gives: arrays to join from block to block, and something to add up."""

    joined: tuple[np.ndarray, ...]
    total: Any = 0.0

    @classmethod
    def merge(cls, tallies: Iterable["Tally"]) -> "Tally":
        parts, total = [], np.zeros(())
        for tally in tallies:
            parts.append(tally.joined)
            total = total + np.asarray(tally.total, np.float64)
        return cls(tuple(map(np.concatenate, zip(*parts, strict=True))), total)


@dataclass(frozen=True)
class Pass:
    """Call ``visit(block, rows)`` on the blocks of ``scale * (cost - u[:, None] - v)``.

    A visit may overwrite its block, and must not keep it.
    """

    visit: Callable[[np.ndarray, slice], Tally]
    u: np.ndarray
    v: np.ndarray
    scale: float = 1.0
    dtype: type[np.floating] = np.float64

    def over(self, cost: Cost, blocks: list[slice], threads: int) -> Iterator[Tally]:
        compute = self._factored(cost) if isinstance(cost, Factors) else self._dense(cost)
        own = threading.local()

        def visit(rows: slice) -> Tally:
            if not hasattr(own, "space"):  # fresh pages for each block would cost more than exp
                own.space = np.empty((blocks[0].stop - blocks[0].start, len(self.v)), self.dtype)
            block = own.space[: rows.stop - rows.start]
            with np.errstate(all="ignore"):  # each thread has its own state
                compute(rows, block)
                return self.visit(block, rows)

        if threads == 1 or len(blocks) == 1:
            yield from map(visit, blocks)
            return
        # On Ctrl-C, `map` drops the blocks that have not begun.
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            yield from pool.map(visit, blocks)

    def _factored(self, cost: Factors) -> Callable[[slice, np.ndarray], None]:
        m, n = cost.shape
        right = np.hstack([cost.right, np.ones((n, 1)), -self.v[:, None]], dtype=self.dtype)
        shifts = np.column_stack([-self.u, np.ones(m)])

        def compute(rows: slice, block: np.ndarray) -> None:
            left = self.scale * np.hstack([cost.left[rows], shifts[rows]])
            np.matmul(left.astype(self.dtype), right.T, out=block)

        return compute

    def _dense(self, cost: np.ndarray) -> Callable[[slice, np.ndarray], None]:
        u = self.u.astype(self.dtype)

        def compute(rows: slice, block: np.ndarray) -> None:
            np.subtract(cost[rows], self.v, out=block)
            block -= u[rows, None]
            block *= self.scale

        return compute


class Scanner:
    """Runs passes over one cost in this process. With a `title`, it shows their progress."""

    def __init__(self, cost: Cost, title: str | None = None) -> None:
        self.cost, self.title = cost, title
        m, n = cost.shape
        size = _DENSE_BLOCK // n
        if isinstance(cost, Factors):
            size = max(size, min(_FACTORED_ROWS, max(16, _FACTORED_BLOCK // n)))
        self.blocks = slices(m, size)

    def run(self, job: Pass) -> Tally:
        threads = max((blas["num_threads"] for blas in _blas().info()), default=os.cpu_count() or 1)
        return self._collect(job.over(self.cost, self.blocks, threads), len(self.blocks))

    def _collect(self, tallies: Iterator[Tally], count: int) -> Tally:
        if self.title is None:
            return Tally.merge(tallies)
        from tqdm import tqdm

        return Tally.merge(tqdm(tallies, self.title, count, leave=False, unit="block"))


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
