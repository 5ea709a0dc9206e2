"""Passes over a cost in blocks of rows, on as many threads as BLAS may use."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..base._devices import HOST, Device
from ..base._indices import slices
from ..base._threads import GLOBAL_STATE
from ._cost import Cost, Fill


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

    A visit may overwrite its block, and must not keep it. The block is on the cost's device, and
    the answer on the host.
    """

    visit: Callable[..., Tally]
    u: np.ndarray
    v: np.ndarray
    scale: float = 1.0
    dtype: type[np.floating] = np.float64

    def over(self, cost: Cost, blocks: list[slice], threads: int) -> Generator[Tally, None, None]:
        fill = cost.filler(self.u, self.v, self.scale, self.dtype)
        own = threading.local()

        def visit(rows: slice) -> Tally:
            if not hasattr(own, "space"):  # fresh pages for each block would cost more than exp
                height = max(part.stop - part.start for part in blocks)
                own.space = cost.device.empty((height, len(self.v)), self.dtype)
            with np.errstate(all="ignore"):  # each thread has its own state
                return self.visit_block(fill, own.space, rows)

        if threads == 1 or cost.device != HOST or len(blocks) == 1:
            yield from map(visit, blocks)
            return
        # On Ctrl-C, `map` drops the blocks that have not begun.
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            yield from pool.map(visit, blocks)

    def visit_block(self, fill: Fill, space: Any, rows: slice) -> Tally:
        block = space[: rows.stop - rows.start]
        fill(rows, block)
        return self.visit(block, rows)


class Scanner:
    """Runs passes over one cost in this process. With a `title`, it shows their progress."""

    def __init__(self, cost: Cost, title: str | None = None, device: Device = HOST) -> None:
        self.cost, self.title = cost.for_passes_on(device), title
        self.height = self.cost.block_rows
        self.blocks = slices(cost.shape[0], self.height)

    def run(self, job: Pass) -> Tally:
        with GLOBAL_STATE:  # a pass takes all of BLAS's threads for its own
            counts = (blas["num_threads"] for blas in _blas().info())
            tallies = job.over(self.cost, self.blocks, max(counts, default=os.cpu_count() or 1))
            with contextlib.closing(tallies):
                return self._collect(tallies, len(self.blocks))

    def close(self) -> None:
        """Release what the passes needed."""

    def _collect(self, tallies: Iterator[Tally], count: int) -> Tally:
        if self.title is None:
            return Tally.merge(tallies)
        from tqdm import tqdm

        return Tally.merge(tqdm(tallies, self.title, count, leave=False, unit="block"))


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@dataclass(frozen=True)
class Passes:
    client: Any = None  # of Dask; None is this process
    verbose: bool = False
    sampled: bool = False  # whether a maximum may come from likely entries, and not from all
    device: Device = HOST

    def scanner(self, cost: Cost, title: str) -> Scanner:
        """The caller closes it."""
        shown = title if self.verbose else None
        if self.client is None:
            return Scanner(cost, shown, self.device)
        from ._cluster import ClusterScanner  # loads Dask

        return ClusterScanner(cost, shown, self.client)


def read_client(client: Any) -> Any:
    if client is None:
        return None
    if not hasattr(client, "register_plugin"):
        raise ValueError(f"client must be a distributed.Client, got {type(client).__name__}.")
    if client.asynchronous:
        raise ValueError(
            "client is asynchronous, but the solver waits for each pass. Pass a Client made with "
            "asynchronous=False."
        )
    if client.status in ("closing", "closed"):
        raise ValueError("client is closed. Pass a Client that is connected to a scheduler.")
    return client
