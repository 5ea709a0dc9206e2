"""Lets a loss with a state give the same value when activation checkpointing runs it again.

Checkpointing repeats a call during the backward pass, by when the state has moved on, and torch
does not say which call it repeats. So each call leaves its state here, and is found again by its
batch. Calls on equal batches are told apart by their place in autograd's sequence of nodes, for
which torch has only private names.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..base._arrays import to_host

# More calls allow more forward passes before a backward pass, and each holds a copy of the state.
_FEWEST_CALLS, _MOST_CALLS, _KEPT_BYTES = 16, 256, 2**26
_SAMPLED = 32  # entries of each tensor, by which a batch is recognised
_NOISE = 0.03  # what kernels that are not deterministic may change in them, relative to their size


@dataclass
class _Call:
    batch: np.ndarray
    state: Tensor
    position: int  # the number of the next node that autograd made
    made_by: tuple[int, int] | None  # the backward pass and the node in it, if there was one
    repeated_by: tuple[int, int] | None = None  # likewise


# Beside the modules and not in them, so that copies and pickles go without.
_CALLS: weakref.WeakKeyDictionary[torch.nn.Module, list[_Call]] = weakref.WeakKeyDictionary()


def fingerprint(tensors: Sequence[Tensor]) -> np.ndarray:
    """A few numbers that stand for a batch. It refuses the tensors of ``torch.func`` by name."""
    parts = []
    for flat in (tensor.detach().flatten() for tensor in tensors):
        places = torch.arange(_SAMPLED, device=flat.device) * (len(flat) - 1) // (_SAMPLED - 1)
        parts += [flat[places], flat.mean()[None]]
    return to_host("The batch", torch.cat(parts)).astype(np.float64)


def remember(module: torch.nn.Module, batch: np.ndarray, state: Tensor) -> None:
    calls = _CALLS.setdefault(module, [])
    calls.append(_Call(batch, state, torch.autograd._get_sequence_nr(), _repeater()))
    del calls[: -int(np.clip(_KEPT_BYTES // (state.nbytes or 1), _FEWEST_CALLS, _MOST_CALLS))]


def recall(module: torch.nn.Module, batch: np.ndarray) -> Tensor | None:
    """The state of the call that is being repeated, or None if this call is a new one."""
    calls, repeater = _CALLS.get(module, []), _repeater()
    # A module that the checkpointed function builds is built again, with no earlier calls.
    if repeater is None or all(call.made_by == repeater for call in calls):
        return None
    node: Any = torch._C._current_autograd_node()
    position = node._sequence_nr()
    # The calls of one checkpoint are repeated in their order.
    done = [k for k, call in enumerate(calls) if call.repeated_by == repeater]
    calls = calls[max(done, default=-1) + 1 :]
    distances = [float(np.linalg.norm(call.batch - batch)) for call in calls]
    nearest = min(distances, default=np.inf)
    if nearest > _NOISE * np.linalg.norm(batch):
        raise RuntimeError(
            f"{type(module).__name__} cannot tell which call activation checkpointing repeats. "
            f"The batch has changed, or came twice in one checkpoint, or over {_FEWEST_CALLS} "
            "calls have followed it. Call the loss outside the checkpointed function."
        )
    equal = [call for call, distance in zip(calls, distances, strict=True) if distance == nearest]
    if "Checkpoint" in node.name():  # reentrant: the node was made just before its calls
        call = next((call for call in equal if call.position > position), equal[-1])
    else:
        call = next((call for call in equal[::-1] if call.position <= position), equal[0])
    call.repeated_by = repeater
    return call.state


def _repeater() -> tuple[int, int] | None:
    """The backward pass that is running, and the node in it."""
    node: Any = torch._C._current_autograd_node()
    return None if node is None else (torch._C._current_graph_task_id(), node._sequence_nr())
