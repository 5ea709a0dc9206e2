"""Where and how the passes over a cost run."""

from dataclasses import dataclass
from typing import Any

from ..base._devices import HOST, Device
from ._cost import Cost
from ._scanner import Scanner


@dataclass(frozen=True)
class Passes:
    client: Any = None  # of Dask; None is this process
    verbose: bool = False
    sampled: bool = False  # whether a maximum may come from likely entries, and not from all
    device: Device = HOST

    def scanner(self, cost: Cost, title: str) -> Scanner:
        """The caller closes it."""
        shown = title if self.verbose else None
        if self.client is None:
            return Scanner(cost, shown, self.device)
        from ._cluster import ClusterScanner  # loads Dask

        return ClusterScanner(cost, shown, self.client)


def read_client(client: Any) -> Any:
    if client is None:
        return None
    if not hasattr(client, "register_plugin"):
        raise ValueError(f"client must be a distributed.Client, got {type(client).__name__}.")
    if client.asynchronous:
        raise ValueError(
            "client is asynchronous, but the solver waits for each pass. Pass a Client made with "
            "asynchronous=False."
        )
    if client.status in ("closing", "closed"):
        raise ValueError("client is closed. Pass a Client that is connected to a scheduler.")
    return client
