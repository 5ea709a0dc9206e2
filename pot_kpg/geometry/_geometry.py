"""What every domain answers about itself."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from ..base._arrays import as_float64, read_matrix, refuse_entries
from ..base._backends import Array, float_bits
from ..base._devices import HOST
from ..base._limits import AUTOGRAD_COPIES
from ..base._names import Names
from ..costs._scanner import Passes
from ._neighbours import NeighbourGraph


class Geometry(ABC):
    """One domain. Its distances are in units of the largest one, and in its own backend.

    With `structure`, a kind of domain serves every guide. It overrides what it can do faster.
    """

    squared = False  # whether its distances are the squares of lengths
    traced = False  # whether they carry a gradient
    gpu = HOST  # where its rows were, if they have been copied from a GPU
    use_rep: str | None = None  # the key under which an AnnData object held its rows

    def __init__(self, name: str, names: Names = None) -> None:
        self.name, self.names = name, names

    @abstractmethod
    def __len__(self) -> int: ...

    def whole(self) -> Self:
        """Ready for work on all its items at once."""
        return self

    @cached_property
    def structure(self) -> Array:
        """All distances inside the domain."""
        raise NotImplementedError

    def distances_to(self, items: np.ndarray, passes: Passes | None = None) -> Array:
        """Some columns of `structure`. With `passes`, no other column may be built."""
        return self.structure[:, items]

    def unreached(self, items: np.ndarray) -> np.ndarray:
        """The items that no path joins to any of these."""
        return np.zeros(0, np.intp)

    @cached_property
    def neighbours(self) -> NeighbourGraph:
        raise ValueError(
            'relation="diffusion" finds neighbours in an embedding of its own, so it cannot use '
            f'the metric of {self.name}. Leave the metric out, or use relation="softmax".'
        )

    @property
    def basis(self) -> np.ndarray:
        """Coordinates for each item, in which near items are near."""
        return self.neighbours.nodes[self.neighbours.node_of]

    @property
    def node_of(self) -> np.ndarray:
        """The node of each item. Items that nothing tells apart, as identical rows, share one."""
        return np.arange(len(self))

    @property
    def counts(self) -> np.ndarray:
        """How many possible partners each node stands for."""
        return np.ones(self.node_of.max() + 1)

    @property
    def sweep(self) -> np.ndarray:
        """A number for each node that orders them in the same way however they are numbered."""
        raise NotImplementedError

    def distinct_among(self, count: int) -> int:
        """How many items differ, among about `count` from all over the domain."""
        return min(count, len(self))

    def bytes_for_distances(self, in_blocks: bool) -> float:
        """What `distances_to` allocates beside its result."""
        return 8 * (2 + AUTOGRAD_COPIES * self.traced) * len(self) ** 2

    def bytes_for_factors(self) -> float:
        """What the factors of all its distances take."""
        return 0.0

    def bytes_for_neighbours(self) -> float:
        return 0.0


def read_distances(name: str, C: Array) -> np.ndarray:
    """A matrix of distances on the host. It may be below 0 by rounding, and +inf."""
    host = as_float64(name, read_matrix(name, C))
    low, top = host.min(), host.max(where=host < np.inf, initial=0)
    rounding = 1e-6 * max(top, 1e-6 if float_bits(C) == 64 else min(1, 100 * top))
    if not low >= -rounding:
        refuse_entries(name, host, ~(host >= -rounding), "distances, which are not negative")
    return host
