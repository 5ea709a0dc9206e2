"""Refuses a call that cannot fit in memory, before it starts."""

import os
from pathlib import Path

import psutil

from ._checks import read_positive

_VARIABLE = "POT_KPG_MAX_MEMORY"
_TRIVIAL = 2**25  # bytes that are not worth asking the system about
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
SOLVER_COPIES = 5  # of the cost, beside the caller's own
_GW_COPIES, _STRUCTURE_COPIES = 12, 3
LAZY_CALL = "Use solve_sample(Xs, Xt, K, lazy=True), which builds no m x n array."


class TooLargeError(MemoryError, ValueError):
    """A call would need more memory than it may use. The message says how much."""

    __module__ = "pot_kpg"


def require_dense(
    what: str, shape: tuple[int, ...], copies: float, remedy: str = LAZY_CALL
) -> None:
    """Require room for some float64 copies of a matrix."""
    m, n = shape
    require_memory(f"{what} on {m:,} x {n:,} points", 8 * copies * m * n, remedy)


def require_gromov(shape: tuple[int, ...]) -> None:
    m, n = shape
    copies = _GW_COPIES + _STRUCTURE_COPIES * (m / n + n / m)
    require_dense("Gromov-Wasserstein", shape, copies, f"Subsample, or leave GW out. {LAZY_CALL}")


def require_memory(what: str, needed: float, remedy: str) -> None:
    if needed > _TRIVIAL and needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} needs about {needed / 2**30:,.2f} GiB of memory, and the limit is "
            f"{limit / 2**30:,.2f} GiB. {remedy} The limit is the free memory, unless the "
            f"environment variable {_VARIABLE} gives another in GiB."
        )


def memory_limit() -> float:
    """The bytes that a call may take."""
    if text := os.environ.get(_VARIABLE):
        try:
            return 2**30 * read_positive(_VARIABLE, float(text))
        except ValueError:
            raise ValueError(
                f"{_VARIABLE} must be a number of GiB above 0, got {text!r}."
            ) from None
    process = psutil.Process()
    held, limits = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - held.vms)
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text) - held.rss)
    return max(min(limits), 0)
