"""The tiles of a streamed plan, and bounds on their mass, which say what a pass may skip.

A tile is a strip of like rows by a cell of like columns.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...base._indices import slices
from ...costs._cost import Fill
from ...costs._scanner import Pass, Tally

_MARGIN = 1.0  # in logs, for the error in a guess of the rows' potentials, and for float32
_LIGHTEST = 1e-3  # of the lightest point's mass: what a tile may hold without changing its sum


@dataclass(frozen=True)
class Tiles:
    order: np.ndarray  # of the rows, so that a strip of `height` holds like ones
    height: int
    cells: np.ndarray  # of the columns
    kept: np.ndarray  # (strips, cells)

    @property
    def strips(self) -> list[slice]:
        return slices(len(self.order), self.height)

    def restored(self, joined: Any) -> Any:
        """What a pass gave row by row, in the rows' own order."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return joined[places]


@dataclass(frozen=True)
class TiledPass(Pass):
    """Calls ``visit(block, rows, columns)`` with indices, and adds up what it gives for `columns`.

    The last array that it joins holds, for each strip, those totals summed over each cell.
    """

    tiles: Tiles = field(kw_only=True)

    def visit_block(self, fill: Fill, space: Any, strip: slice) -> Tally:
        tiles = self.tiles
        kept = tiles.kept[strip.start // tiles.height]
        rows, columns = tiles.order[strip], np.flatnonzero(kept[tiles.cells])
        block = space.ravel()[: len(rows) * len(columns)].reshape(len(rows), len(columns))
        fill(rows, block, None if kept.all() else columns)
        joined, of_columns = self.visit(block, rows, columns)
        total = np.zeros(len(tiles.cells))
        total[columns] = of_columns
        return Tally(
            (*joined, np.bincount(tiles.cells[columns], of_columns, len(kept))[None]), total
        )


class TileBounds:
    """Potentials are in units of reg."""

    def __init__(self, row_cells: np.ndarray, column_cells: np.ndarray, height: int) -> None:
        order = np.argsort(row_cells, kind="stable")
        self._by_cell = np.argsort(column_cells, kind="stable")
        self._starts = np.arange(0, len(order), height), _starts(column_cells[self._by_cell])
        everything = np.ones([len(starts) for starts in self._starts], bool)
        self.all = Tiles(order, height, column_cells, everything)
        self.forget()

    def forget(self) -> None:
        self._logs: np.ndarray | None = None

    def needed(
        self, u: np.ndarray, v: np.ndarray, masses: list[np.ndarray], share: float
    ) -> np.ndarray:
        """All tiles but some that together hold at most a `share` of the points' `masses`."""
        if self._logs is None:
            return self.all.kept
        logs, (rows, columns) = self._bounds(u, v) + _MARGIN, self._largest(-masses[0], -masses[1])
        ranked = np.sort(logs, axis=None)
        within = np.cumsum(np.exp(ranked)) <= share * masses[0].sum()
        first_needed = ranked[min(int(within.sum()), len(ranked) - 1)]
        lightest = -_LIGHTEST * np.maximum(rows[:, None], columns)
        kept = ~((logs < first_needed) & (np.exp(logs) < lightest))
        kept[np.arange(len(kept)), logs.argmax(1)] = True
        kept[logs.argmax(0), np.arange(kept.shape[1])] = True
        return kept

    def record(self, u: np.ndarray, v: np.ndarray, kept: np.ndarray, masses: np.ndarray) -> float:
        """Take in the masses of the tiles that were visited, and bound that of all others."""
        logs = np.log(np.maximum(masses, 1e-300))
        if not kept.all():
            logs = np.where(kept, logs, self._bounds(u, v))
        self._logs, self._at = logs, (u, v)
        return float(np.exp(logs[~kept]).sum())

    def _bounds(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        rows, columns = self._largest(u - self._at[0], v - self._at[1])
        return self._logs + rows[:, None] + columns

    def _largest(self, of_rows: np.ndarray, of_columns: np.ndarray) -> list[np.ndarray]:
        """In each strip, and in each cell."""
        sides = zip((of_rows[self.all.order], of_columns[self._by_cell]), self._starts, strict=True)
        return [np.maximum.reduceat(values, starts) for values, starts in sides]


def _starts(sorted_labels: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(sorted_labels, prepend=-1))
