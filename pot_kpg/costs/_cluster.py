"""The same passes on the workers of a Dask cluster."""

import contextlib
import functools
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import distributed

from ..base._errors import warn
from ..base._indices import slices
from ._cost import Cost
from ._scanner import Pass, Scanner, Tally

_PATIENCE = 2.0  # seconds without an answer, after which the cluster is looked at
_ATTEMPTS, _PAUSE = 6, 0.2  # of a message to all workers; the scheduler drops a lost one meanwhile


class ClusterScanner(Scanner):
    """Sends the cost out once, and then only each pass's vectors.

    The cost travels as a plugin: the scheduler hands that to workers that join later, whereas
    scattered data can be lost with a worker. A lost worker's blocks are then simply run again.
    """

    def __init__(self, cost: Cost, title: str | None, client: distributed.Client) -> None:
        super().__init__(cost, title)
        self._client, self._name = client, _key("cost")
        self._address = getattr(client.scheduler, "address", None)  # a closed client forgets it
        self._sending: Future | None = None
        self._announced = False

    def run(self, job: Pass) -> Tally:
        try:
            self._send_cost()
            return self._run_tasks(job)
        except Exception as error:
            if self._connected:
                raise
            raise RuntimeError(
                "The Dask client was closed, or lost its scheduler, before the solver had finished."
            ) from error

    def close(self) -> None:
        if self._sending is None:
            return
        wait([self._sending], None if self._connected else _PATIENCE)
        self._sending = None
        if self._connected:
            _remove_cost(self._client, self._name)
        elif self._address:  # the cluster may outlive the client
            options = {"security": self._client.security, "set_as_default": False}
            with (
                contextlib.suppress(OSError),
                distributed.Client(self._address, timeout=_PATIENCE, **options) as client,
            ):
                _remove_cost(client, self._name)

    @property
    def _connected(self) -> bool:
        return self._client.status == "running"

    def _send_cost(self) -> None:
        """In a thread that Ctrl-C does not stop, or the removal could overtake the cost."""
        if self._sending is None:
            send = functools.partial(self._client.register_plugin, _HeldCost(self.cost), self._name)
            pool = ThreadPoolExecutor(1)
            self._sending = pool.submit(_to_all_workers, send)
            pool.shutdown(wait=False)
        self._result(self._sending)

    def _run_tasks(self, job: Pass) -> Tally:
        client = self._client
        futures: list[Any] = []
        # Left to itself, Dask would run all parts in turn on the worker that holds the job.
        places: list = [
            [name] for name, count in client.nthreads().items() for _ in range(count)
        ] or [None]
        try:
            # As a task's result, the job goes from worker to worker, and can be made again.
            futures.append(client.submit(functools.partial(_same, job), key=_key("pass")))
            parts = slices(len(self.blocks), -(-len(self.blocks) // len(places)))
            for part, place in zip(parts, places, strict=False):
                task = functools.partial(_run, self._name, self.blocks[part])
                where = {"workers": place, "allow_other_workers": bool(place)}
                futures.append(client.submit(task, futures[0], key=_key("rows"), **where))
            return self._collect(map(self._result, futures[1:]), len(futures) - 1)
        finally:
            if self._connected:
                client.cancel(futures)

    def _result(self, future: Any) -> Any:
        """Wait for a future, and say so if there is no worker to wait for."""
        timeout = _PATIENCE
        while True:
            try:
                return future.result(timeout)
            except TimeoutError:
                if not self._connected or (future.done() and future.exception()):
                    raise
            if future.done():  # it is the download that takes long
                timeout *= 2
            if not self._announced and not self._client.nthreads():
                self._announced = True
                warn("The Dask cluster has no workers. Waiting for one to join; Ctrl-C stops.")


class _HeldCost(distributed.WorkerPlugin):
    def __init__(self, cost: Cost | None) -> None:
        self.cost = cost


def _to_all_workers(send: Callable[[], Any]) -> None:
    """Dask gives up on a message to all workers when one of them is lost, so it is sent again."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(OSError, KeyError):  # the second: a new worker lacks the plugin
            send()
            return
        time.sleep(_PAUSE)
    send()


def _remove_cost(client: distributed.Client, name: str) -> None:
    def remove_again() -> None:
        client.register_plugin(_HeldCost(None), name)  # the scheduler removes only what it knows
        client.unregister_worker_plugin(name)

    try:
        client.unregister_worker_plugin(name)
    except (OSError, KeyError, ValueError):
        try:
            _to_all_workers(remove_again)
        except (OSError, KeyError) as error:  # which is no reason to lose the result
            with contextlib.suppress(OSError, KeyError, ValueError):
                client.unregister_worker_plugin(name)
            warn(f"A Dask worker that does not answer may still hold the plugin {name}: {error}")


def _key(kind: str) -> str:
    return f"pot_kpg-{kind}-{uuid.uuid4().hex}"


def _same(job: Pass) -> Pass:
    return job


def _run(name: str, blocks: list[slice], job: Pass) -> Tally:
    held: Any = distributed.get_worker().plugins[name]
    return Tally.merge(job.over(held.cost, blocks, threads=1))
