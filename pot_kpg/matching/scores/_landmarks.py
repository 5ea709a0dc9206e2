"""The evidence on two surfaces as places that correspond, and the ways it may be mistaken."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from ...geometry._surface_nodes import SurfaceNodes
from .._evidence import Evidence

COARSE = 300  # nodes of a sample, to the unit of area: time grows as the square
_ORIENTING = 6  # landmarks that tell front from back; their brackets grow as the square
_MOST = 32  # pairs; each costs a search along the edges
_SHORT = 0.1  # at unit area: the ratio of shorter distances says little
_STRETCH = 0.1  # the typical log ratio of two distances, which right landmarks stay within
_FEW = 5
_TIPS = 5, 7  # of each side: the target has spare ones, as it may rank them otherwise
_EXCHANGES = 2  # that are tried: a body has hands and feet


def are_enough(evidence: Evidence) -> bool:
    """Whether the distances to them tell places apart, up to a mirror image.

    Without any evidence, the surfaces' tips stand in for them.
    """
    count = len(np.unique(evidence.pairs[:, 0])) + len(evidence.shared_classes)
    return count >= 3 or not evidence.pieces


@dataclass(frozen=True)
class Landmarks:
    """`sets` are nodes on each side that correspond: a pair, or a class."""

    sides: tuple[SurfaceNodes, SurfaceNodes]
    sets: list[tuple[np.ndarray, np.ndarray]]
    mistaken: tuple[np.ndarray, ...] = ()  # the source's sets, where the evidence must be wrong
    exchanged: bool = False  # whether two of those have traded places, or all are left out

    @classmethod
    def of(cls, sides: tuple[SurfaceNodes, SurfaceNodes], evidence: Evidence) -> "Landmarks":
        K, sets = evidence.pairs, []
        if len(K):
            rows = np.unique(K[:, 0])
            first = rows[[np.linalg.norm(sides[0].points[rows], axis=1).argmax()]]
            chosen = sides[0].farthest(first, _MOST, among=rows)
            sets += [(np.array([i]), K[K[:, 0] == i, 1]) for i in chosen]
        if evidence.classes is not None:
            ys, yt = evidence.classes
            sets += [
                (np.flatnonzero(ys == c), np.flatnonzero(yt == c)) for c in evidence.shared_classes
            ]
        return cls(sides, sets)

    @classmethod
    def guessed(cls, sides: tuple[SurfaceNodes, SurfaceNodes], count: int) -> list["Landmarks"]:
        """The tips of two whole surfaces, in the ways of pairing them that best keep distances."""
        tips, between = [], []
        for side, number in zip(sides, _TIPS, strict=True):
            first = side.distance([np.linalg.norm(side.points, axis=1).argmax()]).argmax()
            tips.append(side.farthest([first], number, np.arange(len(side.mass))))
            between.append(np.array([side.distance([tip])[tips[-1]] for tip in tips[-1]]))
        size = min(map(len, tips))
        ways = np.array(list(permutations(range(len(tips[1])), size)))
        misfits = abs(between[1][ways[:, :, None], ways[:, None]] - between[0][:size, :size])
        return [
            cls(sides, [(tips[0][[k]], tips[1][[other]]) for k, other in enumerate(way)])
            for way in ways[np.argsort(misfits.sum((1, 2)))[:count]]
        ]

    def __len__(self) -> int:
        return len(self.sets)

    @cached_property
    def distances(self) -> list[np.ndarray]:
        """On each side, from every node to each landmark."""
        return [
            np.column_stack([side.distance_in_body(pair[s]) for pair in self.sets])
            for s, side in enumerate(self.sides)
        ]

    @cached_property
    def handedness(self) -> list[np.ndarray]:
        """On each side's nodes, the sine of the angle between the ways to each two landmarks."""
        found = []
        for side, distances in zip(self.sides, self.distances, strict=True):
            sample = side.sample(COARSE)
            found.append(sample.blend @ sample.smooth(side.brackets(distances[:, :_ORIENTING])))
        return found

    @cached_property
    def between(self) -> list[np.ndarray]:
        return [self.means(s, D) + 1e-9 for s, D in enumerate(self.distances)]

    @cached_property
    def scale(self) -> float:
        """Of the target's lengths over the source's. At unit area, a part is magnified."""
        a, b = (D[~np.eye(len(self), dtype=bool)] for D in self.between)
        apart = np.minimum(a, b) > 1e-6
        return float(np.median(b[apart] / a[apart]).clip(0.05, 20)) if apart.any() else 1.0

    def means(self, side: int, values: np.ndarray) -> np.ndarray:
        """Of a function on a side's nodes, over each landmark."""
        mass = self.sides[side].mass
        return np.array([np.average(values[s[side]], 0, mass[s[side]]) for s in self.sets])

    def without_mistakes(self, evidence: Evidence) -> np.ndarray:
        wrong = [nodes[0] for nodes in self.mistaken if len(nodes) == 1]
        return evidence.pairs[~np.isin(evidence.pairs[:, 0], wrong)]

    def repairs(self) -> Iterator["Landmarks"]:
        """What was meant, if some are astray or if two were taken for each other."""
        count = len(self)
        if count < 4:
            return
        a, b = np.log(self.between[0] * self.scale + _SHORT), np.log(self.between[1] + _SHORT)
        misfits = abs(a - b)
        # Of a few, the second worst is as likely the one that is astray.
        for first in np.argsort(-misfits.sum(1))[: 2 if count <= _FEW else 1]:
            kept, worst, least = np.arange(count), first, _STRETCH
            while len(kept) > max(count / 2, 3):
                each = misfits[np.ix_(kept, kept)].sum(1) / (len(kept) - 1)
                if len(kept) < count:
                    worst, least = each.argmax(), max(_STRETCH, 2 * np.median(each))
                if each[worst] < least:
                    break
                kept = np.delete(kept, worst)
            if astray := tuple(self.sets[k][0] for k in np.setdiff1d(np.arange(count), kept)):
                yield Landmarks(self.sides, [self.sets[k] for k in kept], astray)
        # Distances cannot tell left from right, so an exchange is tried if it fits them as well.
        exchanges = []
        for p, q in combinations(range(count), 2):
            order = np.arange(count)
            order[[p, q]] = q, p
            change = (abs(a - b[np.ix_(order, order)]) - misfits)[[p, q]].sum() / (2 * count - 4)
            if change < _STRETCH and self.between[1][p, q] > 2 * _SHORT:
                exchanges.append((change, order))
        for _, order in sorted(exchanges, key=lambda exchange: exchange[0])[:_EXCHANGES]:
            sets = [(self.sets[k][0], self.sets[other][1]) for k, other in enumerate(order)]
            exchanged = tuple(sets[k][0] for k in np.flatnonzero(order != np.arange(count)))
            yield Landmarks(self.sides, sets, exchanged, True)
