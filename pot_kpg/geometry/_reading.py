"""From the caller's data and metric to geometries."""

from typing import Any

import numpy as np

from ..base._arrays import (
    advice_for_frames,
    read_finite,
    read_points,
    read_sparse,
    refuse_entries,
    to_host,
)
from ..base._backends import Array, Output, float_bits, is_tensor, is_traced, is_unknown_to_pot
from ..base._devices import device_of
from ..base._errors import warn
from ..base._indices import slices, spread
from ..base._names import feature_names, row_names, table_of
from ..base._scalars import read_sides
from ..base._sparse import dense_tensor, is_sparse
from ._geometry import Geometry
from ._graph import Graph, Network
from ._mesh import Mesh, Surface, has_vertices
from ._metrics import Metric, read_metric
from ._points import Points
from ._precomputed import DistanceMatrix
from ._rounding import warn_of_rounding

_TYPE_ATTRIBUTES = "relation", "predicate", "type", "edge_type", "layer", "sign"
_LONG = 8192  # rows, beyond which a table of `match` is not converted as a whole


def read_geometries(
    Xs: Array, Xt: Array, metric: Any, on_host: bool = False
) -> tuple[Geometry, Geometry]:
    """`on_host` takes tensors to NumPy. Otherwise each side stays in its own backend."""
    source, target = map(read_metric, read_sides("metric", metric))
    return _read("Xs", Xs, source, on_host), _read("Xt", Xt, target, on_host)


def read_table(name: str, X: Array) -> Points:
    """Points by scikit-learn's rules, for the estimators."""
    return _points(name, X, read_points(name, X), "sqeuclidean")


def read_domain(name: str, given: Any) -> Geometry:
    """A graph, a mesh, or else a table of points."""
    if hasattr(type(given), "is_directed"):
        _warn_of_types(name, given)
        given = Graph(given)
    if isinstance(given, Graph):
        return Network(name, given)
    if has_vertices(given):
        given = Mesh(given)
    if isinstance(given, Mesh):
        return Surface(name, given)
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 2:
        raise ValueError(f"{name} holds two matrices. For vertices and faces, pass Mesh(V, F).")
    table = table_of(name, given)
    is_long = len(getattr(table, "shape", ())) == 2 and table.shape[0] > _LONG
    if is_long and table.shape[1] and not is_sparse(table):
        points: Geometry = _read_long(name, table)
    else:
        points = _read(name, table, "sqeuclidean", on_host=True)
    assert isinstance(points, Points)
    points.names, points.columns = row_names(given), feature_names(given)
    if device_of(given).is_gpu:
        points.gpu = device_of(given)
    return points


def _read_long(name: str, table: Array) -> Points:
    """In its own dtype, and so without a copy."""
    with advice_for_frames(table):
        rows = to_host(name, table)
        if not all(np.isfinite(rows[part]).all() for part in slices(len(rows), _LONG)):
            refuse_entries(name, rows, ~np.isfinite(rows), "finite numbers")
    bits = float_bits(table)
    warn_of_rounding(name, rows[spread(len(rows), _LONG)].astype(np.float64), bits)
    return Points(name, rows, bits=bits)


def _warn_of_types(name: str, graph: Any) -> None:
    attributes = {key for _, _, data in graph.edges(data=True) for key in data}
    for key in [key for key in _TYPE_ATTRIBUTES if key in attributes][:1]:
        warn(
            f"{name} has the edge attribute {key!r}, which is not read. To match by it, pass "
            f"Graph({name}, edge_type={key!r}), and otherwise Graph({name})."
        )


def _read(name: str, X: Array, metric: Metric, on_host: bool) -> Geometry:
    on_host |= is_unknown_to_pot(X) and not is_traced(X)
    if is_tensor(X) and not is_traced(X) and not callable(metric):
        on_host |= float_bits(Output.of([X]).widened().like) < 64  # JAX would round the points
    if metric == "precomputed":
        return DistanceMatrix(name, X, on_host)
    if is_sparse(X) and not is_traced(X):
        rows = read_sparse(name, X).astype(np.float64, copy=False)
        refuse_entries(f"{name}.data", rows.data, ~np.isfinite(rows.data), "finite numbers")
    else:
        rows = read_finite(name, X)
        if is_tensor(X) and not on_host:
            rows = Output.of([X]).widened().send(dense_tensor(X))
    return _points(name, X, rows, metric)


def _points(name: str, given: Array, rows: Array, metric: Metric) -> Points:
    """The rows, with the names and the precision of the table that they were read from."""
    bits = float_bits(given)
    warn_of_rounding(name, rows, bits)
    return Points(name, rows, metric, row_names(given), bits, feature_names(given))
