"""Refuses a call that cannot fit in memory, before it starts."""

import contextlib
import math
import os
from pathlib import Path

import psutil

from ._devices import HOST, Device

_VARIABLE, _PAIRS_VARIABLE = "POT_KPG_MAX_MEMORY", "POT_KPG_MAX_REFERENCE_PAIRS"
_PROGRAM_PAIRS, _PROGRAM_BYTES = 250_000, 4000  # the bytes are those of a pair, with entropy
_TRIVIAL = 2**25  # bytes that are not worth asking the system about
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
SOLVER_COPIES = 5  # of the cost, beside the caller's own
AUTOGRAD_COPIES = 5  # more for each matrix that gets a gradient, the backward pass included
_GW_COPIES, _STRUCTURE_COPIES = 12, 3
_ENTRY_BYTES = 40  # of a sparse matrix, while it is built
LAZY_CALL = "Use solve_sample(Xs, Xt, K, lazy=True), which builds no m x n array."


class TooLargeError(MemoryError, ValueError):
    """A call would need more memory than it may use. The message says how much."""

    __module__ = "pot_kpg"


def require_dense(
    what: str, shape: tuple[int, ...], copies: float, remedy: str = LAZY_CALL, device: Device = HOST
) -> None:
    """Require room for some float64 copies of a matrix."""
    m, n = shape
    require_memory(f"{what} on {m:,} x {n:,} points", 8 * copies * m * n, remedy, device)


def require_dense_copy(name: str, shape: tuple[int, ...]) -> None:
    what = f"{name} as a dense float64 array of shape {tuple(shape)}"
    remedy = "Use fewer rows, or fewer features (as from scikit-learn's TruncatedSVD)."
    require_memory(what, 8 * math.prod(shape), remedy)


def require_sparse(entries: float, remedy: str) -> None:
    require_memory(f"A sparse plan of {entries:,.0f} entries", _ENTRY_BYTES * entries, remedy)


def require_solver(
    shape: tuple[int, ...], quadratic: bool, traced: int, more: float = 0, device: Device = HOST
) -> None:
    """For a dense solver, with `traced` matrices that get a gradient and `more` copies beside."""
    (m, n), gradients = shape, AUTOGRAD_COPIES * (bool(traced) if quadratic else traced)
    if not quadratic:
        require_dense("A dense solver", shape, SOLVER_COPIES + gradients + more, device=device)
        return
    copies = _GW_COPIES + gradients + more + (_STRUCTURE_COPIES + gradients) * (m / n + n / m)
    remedy = 'Subsample, or use solve_sample(Xs, Xt, K, model="gw", lazy=True).'
    require_dense("Gromov-Wasserstein", shape, copies, remedy, device)


def has_room(needed: float, device: Device = HOST) -> bool:
    return needed <= _TRIVIAL or needed <= _memory_limit(device)


def require_memory(what: str, needed: float, remedy: str, device: Device = HOST) -> None:
    if not has_room(needed, device):
        where = f" on {device.place}" if device.is_gpu else ""
        raise TooLargeError(
            f"{what} needs about {needed / 2**30:,.2f} GiB of memory{where}, and the limit is "
            f"{_memory_limit(device) / 2**30:,.2f} GiB. {remedy} The limit is the free memory, "
            f"unless the environment variable {_VARIABLE} gives another in GiB."
        )


def require_program(shape: tuple[int, ...]) -> None:
    """Require that cvxpy can solve a problem, in its memory and within minutes."""
    (m, n), limit = shape, _setting(_PAIRS_VARIABLE, "pairs") or _PROGRAM_PAIRS
    what, remedy = f"The cvxpy reference on {m:,} x {n:,} points", "Check a subsample."
    if m * n > limit:
        raise TooLargeError(
            f"{what} needs {m * n:,} variables and about {_PROGRAM_BYTES * m * n / 2**30:,.2f} GiB "
            f"of memory, but it is limited to {limit:,.0f} pairs. {remedy} The environment "
            f"variable {_PAIRS_VARIABLE} gives another limit."
        )
    require_memory(what, _PROGRAM_BYTES * m * n, remedy)


def _setting(variable: str, unit: str) -> float | None:
    if not (text := os.environ.get(variable)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"{variable} must be a number of {unit} above 0, got {text!r}.")


def _memory_limit(device: Device = HOST) -> float:
    """The bytes that a call may take."""
    if chosen := _setting(_VARIABLE, "GiB"):
        return 2**30 * chosen
    if device.is_gpu:  # torch hands out again what it holds in its cache
        cuda, place = device.xp.cuda, device.place
        cached = cuda.memory_reserved(place) - cuda.memory_allocated(place)
        return cuda.mem_get_info(place)[0] + cached
    process = psutil.Process()
    held, limits = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - held.vms)
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (size := path.read_text().strip()).isdigit():
            limits.append(int(size) - held.rss)
    return max(min(limits), 0)
