"""The nearest rows to each query: exactly, or through an index of faiss where that is too slow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..base._devices import HOST, Device
from ..base._indices import slices, spread
from ._candidates import cheapest
from ._factored import FactoredCost
from ._scanner import Passes, Tally

REGRET = 0.01  # less takes longer, and finds next to no further partners
_TREE_UP_TO = 6  # dimensions, in which a tree is exact and as quick as an index
_FEWEST_QUERIES, _FEWEST_ROWS = 3000, 25_000  # an index does not pay for fewer
_SHARED_FROM = 20_000  # queries: fewer are answered before the rows have reached a worker
_QUERIES = 2048  # of a block
_TRAINED = 20  # rows for each list of an index, from which its centres are learned
_TESTED = 300  # queries, on which an index is compared with the exact search
_MOST_CODES = 128  # of four bits, for a row: more resolve finer gaps, and are slower to scan


def nearest(
    queries: np.ndarray,
    rows: np.ndarray,
    count: int,
    passes: Passes | None = None,
    regret: float = REGRET,
) -> tuple[np.ndarray, np.ndarray]:
    return Search(rows, passes or Passes(), regret).nearest(queries, count)


class Search:
    """An index may miss some rows. It searches widely enough that on a sample of the first queries,
    it loses at most the share `regret` of what the nearest rows gain over the next.
    """

    def __init__(self, rows: np.ndarray, passes: Passes, regret: float) -> None:
        self._rows, self._passes, self._regret = rows, passes, regret
        self._indexed: _Indexed | None = None

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of each query's nearest rows, in order, and their exact squared distances."""
        (m, d), rows, passes = queries.shape, self._rows, self._passes
        if d <= _TREE_UP_TO:
            distances, found = KDTree(rows).query(queries, range(1, min(count, len(rows)) + 1))
            return found, distances**2
        if not (self._indexed or is_indexed(m, len(rows))) or passes.device != HOST:
            return _exact(queries, rows, count, passes.device)
        queries = np.ascontiguousarray(queries, np.float32)
        if self._indexed:
            return replace(self._indexed, queries=queries, count=count)(slice(None))
        index = _Indexed.over(queries, np.ascontiguousarray(rows, np.float32), count)
        self._indexed = index = index.widened(self._regret)
        if m < _SHARED_FROM:
            passes = replace(passes, client=None)
        with contextlib.closing(passes.scanner(index, "searching")) as scanner:  # type: ignore[arg-type]
            found, squares = scanner.run(_EachBlock()).joined  # type: ignore[arg-type]
        return found, squares


def is_indexed(m: int, n: int) -> bool:
    return m >= _FEWEST_QUERIES and n >= _FEWEST_ROWS


def _exact(
    queries: np.ndarray, rows: np.ndarray, count: int, device: Device = HOST
) -> tuple[np.ndarray, np.ndarray]:
    """On a part of the rows at a time, whose factor is a copy."""
    left, parts = np.c_[queries, np.ones(len(queries), queries.dtype)], []
    for part in slices(len(rows), 2**16):
        right = np.c_[-2 * rows[part], _squares(rows[part])].astype(left.dtype, copy=False)
        found, values = cheapest(FactoredCost(left, right).for_passes_on(device), count)
        parts.append((found + part.start, values))
    found, values = (np.hstack(side) for side in zip(*parts, strict=True))
    found, values = _lowest(found, values, count)
    return found, (values + _squares(queries)[:, None]).clip(0)


@dataclass(frozen=True)
class _Indexed:
    """Inverted lists of quantised rows give a shortlist, which the rows themselves then rank.

    A `Scanner` takes it in place of a cost, and so shares its blocks among Dask's workers.
    """

    queries: np.ndarray
    rows: np.ndarray
    count: int
    index: Any
    probes: int  # lists that a query scans
    shortlist: int
    block_rows = _QUERIES

    @classmethod
    def over(cls, queries: np.ndarray, rows: np.ndarray, count: int) -> "_Indexed":
        import faiss

        (n, d), lists = rows.shape, int(np.sqrt(len(rows)))
        step = -(-d // _MOST_CODES)  # dimensions for each code
        codes = 2 * -(-d // (2 * step))
        # The rotation shares the variance evenly among the codes. Residuals resolve dense clusters.
        form = f"RR{codes * step},IVF{lists},PQ{codes}x4fs{'r' * (step == 1)}"
        index = faiss.index_factory(d, form)
        inner = faiss.downcast_index(index.index)
        inner.cp.niter, inner.cp.min_points_per_centroid, inner.pq.cp.niter = 5, 1, 8
        index.train(rows[np.random.default_rng(0).permutation(n)[: _TRAINED * lists]])
        for part in slices(n, 2**16):
            index.add(rows[part])
        return cls(queries, rows, count, index, 4, max(2 * count, 24))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.queries), len(self.rows)

    def for_passes_on(self, device: Device) -> "_Indexed":
        return self

    def widened(self, regret: float) -> "_Indexed":
        """Doubles the lists or the shortlist, whichever gains more, until little is lost."""
        some, lists = spread(len(self.queries), _TESTED), int(np.sqrt(len(self.rows)))
        true = _exact(self.queries[some], self.rows, self.count + 1)[1]
        # Of a few rows the first counts most, and of many all do. A row is sure to find itself.
        weights = np.arange(1, self.count + 1) ** (-20 / self.count)
        weights[0] *= self.queries is not self.rows
        gain = ((true[:, -1:] - true[:, :-1]) @ weights).sum()

        def loss(search: _Indexed) -> float:
            return float(
                (np.minimum(search(some)[1], true[:, -1:]) - true[:, :-1]).sum(0) @ weights
            )

        search, lost = self, loss(self)
        while lost > regret * gain:
            wider = [replace(search, probes=2 * search.probes)] * (search.probes < lists)
            wider += [replace(search, shortlist=2 * search.shortlist)] * (search.shortlist < 256)
            if not wider:
                break
            lost, search = min(zip(map(loss, wider), wider, strict=True), key=lambda two: two[0])
        return search

    def __call__(self, some: Any) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        queries, options = self.queries[some], faiss.SearchParametersIVF(nprobe=self.probes)
        found = self.index.search(queries, self.shortlist, params=options)[1]
        squares = np.empty(found.shape, np.float32)
        faiss.fvec_L2sqr_by_idx(
            *map(faiss.swig_ptr, (squares, queries, self.rows, found)),
            queries.shape[1],
            *found.shape,
        )
        found, squares = _lowest(found, np.where(found < 0, np.inf, squares), self.count)
        if len(short := np.flatnonzero(found[:, -1] < 0)):  # its lists held too few rows
            found[short], squares[short] = _exact(queries[short], self.rows, self.count)
        return found.astype(np.int32), squares


class _EachBlock:
    def over(self, search: _Indexed, blocks: list[slice], threads: int) -> Iterator[Tally]:
        """faiss has threads of its own."""
        return (Tally(search(rows)) for rows in blocks)


def _squares(Z: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", Z, Z)


def _lowest(found: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    order = values.argsort(1, kind="stable")[:, :count]
    return np.take_along_axis(found, order, 1), np.take_along_axis(values, order, 1)
