"""What `match_all` returns: several data sets, whose partners agree around every cycle."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.cluster.hierarchy import DisjointSet

from ..base._entries import listed
from ..base._limits import require_dense
from ..base._names import as_index
from ..base._scalars import read_count
from ..base._stored import Stored
from ._embedding import embed_links
from ._evidence import TRUSTED
from ._matching import Matching
from ._side import Side

_Pair = tuple[Hashable, Hashable]


@dataclass(frozen=True, repr=False, eq=False)
class MultiMatching(Stored):
    """The matches between several data sets. :func:`match_all` makes it.

    ``every[a, b]`` is the :class:`Matching` from the set named a to that named b. It pickles.
    """

    _names: list
    _matchings: dict[_Pair, Matching]  # for each two sets, in the order of the names
    _items: np.ndarray  # a row for each item on several sets: its position on each, or -1
    _confidence: np.ndarray

    def __getitem__(self, names: _Pair) -> Matching:
        if isinstance(names, tuple) and names in self._matchings:
            return self._matchings[names]
        if isinstance(names, tuple) and names[::-1] in self._matchings:
            return self._matchings[names[::-1]].T
        raise KeyError(f"Expected two different names of {self._names}, got {names!r}.")

    @property
    def reliable(self) -> bool:
        """Whether reliable matches tie every set to the rest."""
        return not self._untied()

    def embed(self, n_components: int = 20) -> dict[Hashable, np.ndarray]:
        """All sets in one space: a diffusion map of their links, joined by the reliable plans.

        Parameters
        ----------
        n_components : int
            The dimension.

        Returns
        -------
        dict of ndarray
            For each name, an array with a row for each of the set's items.
        """
        count, sides = read_count("n_components", n_components), self._sides
        require_dense("embed", (sum(map(len, sides)), count), 8, "Lower n_components.")
        place = self._names.index
        plans = {
            (place(a), place(b)): (found._plan, found._source.covered, found._target.covered)
            for (a, b), found in self._matchings.items()
            if found.reliable
        }
        return dict(zip(self._names, embed_links(plans, sides, count), strict=True))

    def to_frame(self) -> Any:
        """The items that were found on two or more sets, as a pandas table.

        Returns
        -------
        pandas.DataFrame
            With a column for each set, which has the item's name or position there, or a missing
            value. ``confidence`` is that of the weakest link among those that join the row.
        """
        import pandas

        columns = {}
        for name, side, rows in zip(self._names, self._sides, self._items.T, strict=True):
            names = pandas.Series(as_index(side.names, len(side)).to_flat_index())
            columns[name] = names.convert_dtypes().reindex(rows).reset_index(drop=True)
        return pandas.DataFrame(columns | {"confidence": self._confidence})

    def __repr__(self) -> str:
        untied = ", ".join(map(repr, self._untied()))
        verdict = f"NOT reliable: nothing ties {untied} to the rest" if untied else "reliable"
        lines = [f"  {a!r} and {b!r}: {m.level}" for (a, b), m in self._matchings.items()]
        title = f"MultiMatching of {len(self._names)} sets: {verdict}"
        return "\n".join([title, *lines, f"  {len(self._items):,} items are on two or more"])

    @property
    def _sides(self) -> list[Side]:
        first, *others = self._names
        return [self[first, others[0]]._source, *(self[first, name]._target for name in others)]

    def _untied(self) -> list:
        return apart(self._names, [pair for pair, m in self._matchings.items() if m.reliable])


def apart(names: list, ties: list[_Pair]) -> list:
    """The names outside the largest group that the ties connect."""
    groups = DisjointSet(names)
    for a, b in ties:
        groups.merge(a, b)
    largest = max(groups.subsets(), key=len)
    return [name for name in names if name not in largest]


def joined(names: list, matchings: dict[_Pair, Matching]) -> MultiMatching:
    """Joins the surest partners first, and never two items of one set (Kruskal, 1956)."""
    links = []
    for (a, b), found in matchings.items():
        i = np.flatnonzero((found.confidence > TRUSTED) & (found.partner >= 0) & found.reliable)
        sets = np.full((len(i), 2), [names.index(a), names.index(b)])
        links.append(np.c_[found.confidence[i], sets, i, found.partner[i]])
    table, groups, weakest = np.vstack(links), DisjointSet(), {}
    for sure, *ends in table[np.argsort(-table[:, 0], kind="stable")].tolist():
        one, other = (int(ends[0]), int(ends[2])), (int(ends[1]), int(ends[3]))
        groups.add(one), groups.add(other)
        if not {s for s, _ in groups.subset(one)} & {s for s, _ in groups.subset(other)}:
            groups.merge(one, other)
            weakest[groups[one]] = sure
    rows = [group for group in groups.subsets() if len(group) > 1]
    items = np.full((len(rows), len(names)), -1)
    for row, group in zip(items, rows, strict=True):
        row[[s for s, _ in group]] = [item for _, item in group]
    confidence = np.array([weakest[groups[min(group)]] for group in rows])
    order = np.lexsort(np.where(items < 0, items.max(initial=0) + 1, items).T[::-1])
    items, confidence = items[order], confidence[order]
    agreed = {
        (a, b): _agreeing(found, items[:, [names.index(a), names.index(b)]], confidence)
        for (a, b), found in matchings.items()
    }
    return MultiMatching(names, agreed, items, confidence)


def _agreeing(found: Matching, items: np.ndarray, confidence: np.ndarray) -> Matching:
    """With the joined items as partners, and no other partner as likely as not."""
    if not found.reliable:
        return found
    both = (items >= 0).all(1)
    (i, j), confidence = items[both].T, confidence[both]
    ends = [side.node_of[rows] for side, rows in zip(found._sides, (i, j), strict=True)]
    # Enough mass to lead its row and its column, for each unit of weight too.
    leads = [found._plan.sum(1 - s)[ends[s]] for s in (0, 1)]
    wrong = (found.partner[i] != j) | (found.T.partner[j] != i)
    mass = 10 * np.maximum(*leads) + found._plan.max()
    plan = found._plan + listed(mass[wrong], ends[0][wrong], ends[1][wrong], found._plan.shape)
    sides = []
    for side, nodes in zip(found._sides, ends, strict=True):
        sure = np.minimum(side.confidence, TRUSTED)
        sure[nodes] = np.maximum(confidence, side.confidence[nodes] * ~wrong)
        present, covered = (np.maximum(x, sure) for x in (side.present, side.covered))
        sides.append(replace(side, confidence=sure, present=present, covered=covered))
    told_apart = found._of_items or 3 * len(i) > min(map(len, sides))
    plan = scipy.sparse.csr_array(plan)
    return replace(found, _plan=plan, _source=sides[0], _target=sides[1], _of_items=told_apart)
