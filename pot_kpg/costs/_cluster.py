"""The same passes on the workers of a Dask cluster."""

import functools
import uuid
from typing import Any

import distributed

from ..base._indices import slices
from ._cost import Cost
from ._scanner import Pass, Scanner, Tally


class ClusterScanner(Scanner):
    """Sends the cost out once, and then only each pass's vectors.

    The cost travels as a plugin: the scheduler hands that to workers that join later, whereas
    scattered data can be lost with a worker. A lost worker's blocks are then simply run again.
    """

    def __init__(self, cost: Cost, title: str | None, client: distributed.Client) -> None:
        super().__init__(cost, title)
        self._client, self._name = client, f"pot_kpg-cost-{uuid.uuid4().hex}"
        client.register_plugin(_HeldCost(cost), self._name)

    def run(self, job: Pass) -> Tally:
        threads = max(sum(self._client.nthreads().values()), 1)
        parts = [self.blocks[s] for s in slices(len(self.blocks), -(-len(self.blocks) // threads))]
        # As a task's result, the job goes from worker to worker, and can be made again.
        shared = self._client.submit(functools.partial(_same, job), key=_key("pass"))
        futures = [
            self._client.submit(functools.partial(_run, self._name, part), shared, key=_key("rows"))
            for part in parts
        ]
        try:
            return self._collect((future.result() for future in futures), len(futures))
        finally:
            self._client.cancel([shared, *futures])

    def close(self) -> None:
        self._client.unregister_worker_plugin(self._name)


class _HeldCost(distributed.WorkerPlugin):
    def __init__(self, cost: Cost) -> None:
        self.cost = cost


def _key(kind: str) -> str:
    return f"pot_kpg-{kind}-{uuid.uuid4().hex}"


def _same(job: Pass) -> Pass:
    return job


def _run(name: str, blocks: list[slice], job: Pass) -> Tally:
    held: Any = distributed.get_worker().plugins[name]
    return Tally.merge(job.over(held.cost, blocks, threads=1))
