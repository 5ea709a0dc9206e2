"""Reads a graph's edges from columns, or from networkx's attributes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..base._arrays import as_float64
from ..base._names import ABSENT, as_text, canonical, locate
from ..base._values import as_array, is_missing

WEIGHT_ADVICE = (
    "A larger weight means closer, and 0 means no edge. A sign is a type of edge: pass it in "
    "Graph.from_edges(..., types=), or name its attribute in edge_type=."
)


class EdgeTable(NamedTuple):
    names: list
    adjacency: scipy.sparse.csr_array
    typed: np.ndarray | None  # rows of (tail, head, type), each once, where there are several types


def read_edges(
    sources: Any, targets: Any, types: Any, weights: Any, nodes: Any, directed: bool
) -> EdgeTable:
    given = {"sources": sources, "targets": targets}
    given |= {name: c for name, c in (("types", types), ("weights", weights)) if c is not None}
    columns = {name: _column(name, column) for name, column in given.items()}
    count = len(columns["sources"])
    for name, column in columns.items():
        if len(column) != count:
            raise ValueError(
                f"{name} has {len(column)} rows and sources has {count}, so row "
                f"{min(len(column), count)} is incomplete. Pass the columns of one table."
            )
    ends = [end for row in zip(columns["sources"], columns["targets"], strict=True) for end in row]
    names = list(dict.fromkeys(ends)) if nodes is None else _read_nodes(nodes)
    if not names:
        raise ValueError("The table of edges is empty. For nodes without edges, pass nodes=.")
    places = locate(ends, names, as_text)
    for k in np.flatnonzero(places == ABSENT):
        raise ValueError(
            f"Row {k // 2} of {('sources', 'targets')[k % 2]} has the node {ends[k]!r}, which "
            "nodes lacks. Add it there, or drop the row."
        )
    values = np.ones(count) if weights is None else _read_weights(columns["weights"])
    codes: dict[Any, int] = {}
    kinds = [codes.setdefault(kind, len(codes)) for kind in columns.get("types", [0] * count)]
    arcs = np.c_[places.reshape(-1, 2), np.array(kinds, np.intp)][values > 0]
    values = values[values > 0]
    if not directed:
        back = arcs[:, 0] != arcs[:, 1]
        arcs, values = np.r_[arcs, arcs[back][:, [1, 0, 2]]], np.r_[values, values[back]]
    matrix = scipy.sparse.csr_array((values, tuple(arcs.T[:2])), (len(names),) * 2)
    typed = np.unique(arcs, axis=0) if len(codes) > 1 else None
    return EdgeTable(names, matrix.sign() if weights is None else matrix, typed)


def read_typed_networkx(graph: Any, edge_type: Any) -> EdgeTable:
    if not hasattr(type(graph), "is_directed"):
        raise ValueError(
            "edge_type names an edge attribute of a networkx graph, but adjacency is a matrix. "
            "For a type of each edge, use Graph.from_edges(..., types=)."
        )
    edges = list(graph.edges(data=True))
    types = [data.get(edge_type) for _, _, data in edges]
    for k in np.flatnonzero(is_missing(np.fromiter(types, object, len(types)))):
        raise ValueError(
            f"edge_type is {edge_type!r}, but the edge {edges[k][:2]} has no value for it. Its "
            f"attributes are {list(edges[k][2])}. Give each edge a type."
        )
    weighted = edge_type != "weight" and any("weight" in data for _, _, data in edges)
    weights = [data.get("weight", 1) for _, _, data in edges] if weighted else None
    sources, targets = ([edge[end] for edge in edges] for end in (0, 1))
    return read_edges(sources, targets, types, weights, list(graph), graph.is_directed())


def _column(name: str, given: Any) -> list:
    """Its entries as names. Those of a list may be tuples."""
    if np.iterable(given) and not hasattr(given, "shape") and not isinstance(given, str):
        held = np.fromiter((canonical(e) for e in given), object)
    else:
        held = as_array(name, given)
    if held.ndim != 1:
        raise ValueError(f"{name} must be one column, got shape {held.shape}.")
    for row in np.flatnonzero(is_missing(held)):
        raise ValueError(f"Row {row} of {name} is missing. Fill it in, or drop the row.")
    return held.tolist() if held.dtype.kind in "iufbU" else [*map(canonical, held)]


def _read_nodes(nodes: Any) -> list:
    names = _column("nodes", nodes)
    for row in np.flatnonzero(locate(names, names) < 0):
        raise ValueError(f"Row {row} of nodes has {names[row]!r}, which is repeated. List it once.")
    return names


def _read_weights(column: list) -> np.ndarray:
    for row in np.flatnonzero([isinstance(weight, str | tuple) for weight in column]):
        raise ValueError(f"Row {row} of weights is {column[row]!r}, and no number. {WEIGHT_ADVICE}")
    weights = as_float64("weights", np.array(column))
    for row in np.flatnonzero((weights < 0) | (weights == np.inf)):
        raise ValueError(
            f"A weight must be finite and not negative, but row {row} of weights is "
            f"{weights[row]:g}. {WEIGHT_ADVICE}"
        )
    return weights
