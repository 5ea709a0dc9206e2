"""Reads the arguments of the solvers on matrices into a problem."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from ..base._arrays import (
    check_shape,
    extremes,
    has_missing_entries,
    read_mask,
    read_matrix,
    refuse_entries,
    to_host,
)
from ..base._backends import Array, float_bits, is_tensor, is_traced
from ..base._devices import HOST, device_of, fetch, is_torch
from ..base._limits import require_solver
from ..base._names import Names, aligned, feature_names, named, row_names
from ..base._pairs import read_pairs
from ..base._scalars import read_fraction
from ..base._sparse import is_sparse
from ..costs._dense import DenseCost
from ._problem import Problem, Term, blend, state_problem
from ._weights import read_weight_pair

_LARGEST_COST = 1e300  # leaves room for sums of costs
_DROWNED = 10  # the ratio of two costs' ranges at which one hardly counts


def read_linear(
    a: Array, b: Array, M: Array, G: Array, K: Array, alpha: float | None, mask: Array
) -> Problem:
    """The problem with the cost G, or ``alpha * M + (1 - alpha) * G`` where M is a cost."""
    alpha = None if alpha is None else read_fraction("alpha", alpha)
    guide = read_cost("G", G, beside=[M, a, b])
    shape, M = guide.cost.shape, aligned("M", M, *_names(G))
    ground = None if M is None else _read_in_place("M", M, shape)
    if ground is None or "bool" in str(ground.dtype):
        if alpha:
            raise ValueError(
                f"alpha={alpha} weighs a ground cost M against G, but M is "
                f"{'None' if M is None else 'boolean, which means allowed pairs'}. Pass a numeric "
                "M, or leave alpha out."
            )
        return read_problem(a, b, K, [guide], {"mask": mask, "M": ground})
    if alpha is None and _is_binary(ground):
        problem = read_problem(a, b, K, [guide], {"mask": mask})
        if np.array_equal(to_host("M", ground), problem.keypoints.mask(shape)):
            return problem
        if ground.min() != ground.max():
            raise ValueError(
                "M holds only 0s and 1s, so it could be a mask or a ground cost. For allowed "
                "pairs, pass it as mask= or with dtype bool. For a cost, give alpha."
            )
    return _blended(a, b, M, guide, K, 0.5 if alpha is None else alpha, mask)


def read_ground(
    a: Array, b: Array, M: Array, G: Array, K: Array, alpha: float, mask: Array
) -> Problem:
    """The problem with the cost ``alpha * M + (1 - alpha) * G``, whatever M holds."""
    alpha, guide = read_fraction("alpha", alpha), read_cost("G", G, beside=[M, a, b])
    return _blended(a, b, aligned("M", M, *_names(G)), guide, K, alpha, mask)


def read_quadratic(
    a: Array, b: Array, C1: Array, C2: Array, G: Array, K: Array, alpha: float, mask: Array
) -> Problem:
    """The problem with the objective ``alpha * GW(P) + (1 - alpha) * <P, G>``."""
    alpha = read_fraction("alpha", alpha)
    guide = replace(read_cost("G", G), weight=1 - alpha)
    shape, structures = guide.cost.shape, []
    if not _on_gpu(C1, C2, G):
        require_solver(shape, quadratic=True, traced=any(map(is_traced, (C1, C2, G))))
    for name, C, size, names in zip(("C1", "C2"), (C1, C2), shape, _names(G), strict=True):
        names = named(names) or named(row_names(C)) or names or row_names(C)
        values = _read_in_place(name, aligned(name, C, names, names))
        if values.shape != (size, size):
            raise ValueError(
                f"{name} must have shape {(size, size)} to go with G of shape {shape}, got "
                f"{tuple(values.shape)}. C1 is square on G's rows, and C2 on its columns."
            )
        expected = "finite numbers (between a graph's components, twice the largest distance)"
        if not np.isfinite(extremes(name, values)).all():
            host = to_host(name, values)
            refuse_entries(name, host, ~np.isfinite(host), expected)
        structures.append(Term(name, C, DenseCost(values, name), weight=alpha))
    return read_problem(a, b, K, [guide], {"mask": mask}, structures)


def read_cost(
    name: str, given: Array, shape: tuple[int, int] | None = None, beside: Sequence[Array] = ()
) -> Term:
    """A dense cost. The memory check also counts the gradients of the arrays `beside` it."""
    if scipy.sparse.issparse(given) or has_missing_entries(name, given):
        raise ValueError(
            f"{name} is sparse, and a missing entry could mean a cost of 0 or a forbidden pair. "
            "Pass a dense array, with +inf on forbidden pairs."
        )
    stays = is_tensor(given) and "float" in str(given.dtype) and not is_sparse(given)
    values = given if stays else to_host(name, given)
    check_shape(name, tuple(values.shape), shape)
    traced = sum(is_traced(array) and array.ndim == 2 for array in (given, *beside))
    widened = float_bits(values) < 64 or not (stays or values.dtype == np.float64)
    if not _on_gpu(given, *beside):
        require_solver(values.shape, False, traced, more=2 * (shape is not None) + widened)
    if max(map(abs, extremes(name, values))) <= _LARGEST_COST:
        return Term(name, given, DenseCost(values, name))
    if is_torch(values):  # only the pattern of +inf goes to the host
        tensor = device_of(values).put(values)
        infinite = tensor.isposinf()
        finite = tensor.masked_fill(infinite, 0)
        if max(map(abs, extremes(name, finite))) <= _LARGEST_COST:
            return Term(name, given, DenseCost(finite, name), fetch(infinite))
    host = DenseCost(values, name).toarray()
    infinite = host == np.inf
    bad = ~((np.abs(host) <= _LARGEST_COST) | infinite)
    refuse_entries(name, host, bad, "costs within ±1e300, or +inf to forbid a pair")
    return Term(name, given, DenseCost(np.where(infinite, 0.0, host)), infinite)


def read_problem(
    a: Array,
    b: Array,
    K: Array,
    costs: list[Term],
    masks: dict[str, Array],
    structures: Sequence[Term] = (),
) -> Problem:
    """Check weights, keypoints and masks against the last of the costs."""
    last = costs[-1]
    shape, names = last.cost.shape, _names(last.given)
    weights, pairs = read_weight_pair(a, b, shape, names, last.name), read_pairs(K, shape)
    allowed = {name: read_mask(name, mask, shape, names) for name, mask in masks.items()}
    return state_problem(weights, pairs, costs, structures, allowed)


def _blended(
    a: Array, b: Array, M: Array, guide: Term, K: Array, alpha: float, mask: Array
) -> Problem:
    costs = blend(read_cost("M", M, guide.cost.shape, [guide.given]), guide, alpha)
    problem = read_problem(a, b, K, costs, {"mask": mask})
    forbidden = problem.forbidden
    if alpha != 0.5 or (forbidden is not None and forbidden.all()):
        return problem
    ranges = [_allowed_range(term, forbidden) for term in costs]
    if not 0 < _DROWNED * min(ranges) < max(ranges):
        return problem
    doubt = (
        f"M has a range of {ranges[0]:.3g} and G of {ranges[1]:.3g}, so at alpha=0.5 one of them "
        "drowns the other. Pass M / M.max() and G / G.max(), or choose alpha."
    )
    return replace(problem, doubts=(doubt,))


def _allowed_range(term: Term, forbidden: np.ndarray | None) -> float:
    device = device_of(term.given)
    device = device if device.has_float64 else HOST
    values = term.cost.on(device).toarray()
    low, high = extremes(term.name, values if forbidden is None else values[device.put(~forbidden)])
    return high - low


def _read_in_place(name: str, given: Array, shape: tuple[int, int] | None = None) -> Array:
    """As `read_matrix`, but a dense tensor of floats stays on its device."""
    if not (is_torch(given) and given.is_floating_point()) or is_sparse(given):
        return read_matrix(name, given, shape)
    check_shape(name, tuple(given.shape), shape)
    return given.detach()


def _on_gpu(*arrays: Array) -> bool:
    """Then the memory is counted once the method, and so the device, is known."""
    return any(device_of(array).is_gpu for array in arrays)


def _names(matrix: Array) -> tuple[Names, Names]:
    return row_names(matrix), feature_names(matrix)


def _is_binary(matrix: np.ndarray) -> bool:
    # The first row settles it for nearly every real cost.
    return all(((part == 0) | (part == 1)).all() for part in (matrix[0], matrix))
