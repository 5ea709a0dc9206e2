"""Passes over some tiles of a factored cost: strips of like rows, by cells of like columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base._indices import slices
from ._cost import Fill
from ._scanner import Pass, Tally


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
