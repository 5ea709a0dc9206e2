"""Worker processes on the loopback address give the result of a single process."""

import asyncio
import os
import signal
import threading
import time
import warnings

import dask
import distributed
import numpy as np
import pytest
from cases import two_views
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg.costs import _cluster

DATA = two_views(900, 800)
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
IN_THREADS = {"processes": False, "protocol": "tcp://", "threads_per_worker": 1, **LOCAL}
QUICK = {"reg": 0.05, "tol": 1e-4}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def own(monkeypatch):
    """The client of a cluster in this process, for a test to ruin."""
    monkeypatch.setattr(_cluster, "_PATIENCE", 0.3)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        distributed.LocalCluster(n_workers=1, **IN_THREADS) as cluster,
        distributed.Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        yield cluster, client


def assert_nothing_stays(client):
    def on_scheduler(dask_scheduler):
        return [*dask_scheduler.worker_plugins, *dask_scheduler.tasks]

    def on_worker(dask_worker):
        return [*dask_worker.plugins, *dask_worker.state.tasks]

    for _ in range(100):  # tasks are released in the background
        held = client.run_on_scheduler(on_scheduler), client.run(on_worker, on_error="ignore")
        if "pot_kpg" not in str(held):
            return
        time.sleep(0.05)
    pytest.fail(f"The cluster still holds {held}.")


class LoseOneWorker(distributed.WorkerPlugin):
    """Ends its process in the middle of an iteration, once."""

    def __init__(self, marker):
        self.marker, self.tasks = marker, 0

    def transition(self, key, start, finish, **_):
        self.tasks += finish == "executing"
        if self.tasks == 8 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


def assert_same(result, **options):
    alone = kpg.solve_sample(*DATA.args, lazy=True, **options)
    assert result.converged
    rounding = 1e-6 if options == QUICK else 1e-8  # in float32 it depends on BLAS's threads
    assert np.abs(result.lazy_plan[:] - alone.lazy_plan[:]).sum() < rounding
    assert_allclose(result.value, alone.value, atol=rounding / 100)


@pytest.mark.parametrize(
    "options",
    [{"reg": 0.01}, {"reg": 0.01, "mass": 0.7}, {"reg": 0.01, "unbalanced": 0.1}, {}],
    ids=str,
)
def test_workers_do_the_work_and_keep_nothing(client, options):
    def executed():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = executed()
    assert_same(kpg.solve_sample(*DATA.args, client=client, **options), **options)
    assert executed() > before + 10
    assert_nothing_stays(client)


def test_a_lost_worker_changes_nothing(client, tmp_path):
    client.register_plugin(LoseOneWorker(tmp_path / "lost"))
    assert_same(kpg.solve_sample(*DATA.args, client=client, reg=0.01), reg=0.01)
    assert (tmp_path / "lost").exists()
    assert_nothing_stays(client)


@pytest.mark.parametrize("stage", ["plugin-add", "plugin-remove"])
def test_a_worker_may_be_lost_while_the_cost_comes_or_goes(own, stage):
    cluster, client = own
    worker = cluster.workers[0]

    async def end(comm, **_):
        comm.abort()
        await worker.close()

    cluster.scale(2)
    client.wait_for_workers(2)
    worker.handlers[stage] = end
    assert_same(kpg.solve_sample(*DATA.args, client=client, **QUICK), **QUICK)
    assert worker.address not in client.nthreads()
    assert_nothing_stays(client)


def test_nothing_stays_after_an_error_on_a_worker(own, monkeypatch):
    monkeypatch.setattr(_cluster.Pass, "over", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kpg.solve_sample(*DATA.args, client=own[1], **QUICK)
    assert_nothing_stays(own[1])


@pytest.mark.parametrize("stage", ["plugin-add", "pass"])
def test_nothing_stays_after_ctrl_c(own, stage, monkeypatch):
    (cluster, client), first = own, threading.Lock()
    handlers, arrived = cluster.workers[0].handlers, threading.Event()
    add, over = handlers["plugin-add"], _cluster.Pass.over

    def interrupt():
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    async def add_slowly(**message):
        if stage == "plugin-add":
            interrupt()
            await asyncio.sleep(0.3)
        answer = await add(**message)
        arrived.set()
        return answer

    def interrupted_pass(*args, **options):
        if threading.current_thread() is not threading.main_thread():
            interrupt()
        return over(*args, **options)

    handlers["plugin-add"] = add_slowly
    monkeypatch.setattr(_cluster.Pass, "over", interrupted_pass)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            kpg.solve_sample(*DATA.args, client=client, **QUICK)
    finally:
        signal.signal(signal.SIGINT, before)
    assert arrived.wait(5)
    assert_nothing_stays(client)


def solve_without_workers(cluster, client, react):
    """`react` is called when the solver says that it waits."""

    def show(message, *_):
        if "has no workers" in str(message):
            react()

    cluster.scale(0)
    while client.nthreads():
        time.sleep(0.05)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show
        return kpg.solve_sample(*DATA.args, client=client, **QUICK)


def test_waiting_for_workers_is_announced_and_ends_when_one_joins(own):
    assert_same(solve_without_workers(*own, lambda: own[0].scale(1)), **QUICK)
    assert_nothing_stays(own[1])


def test_a_closed_client_is_named_and_leaves_nothing(own):
    cluster, client = own
    with pytest.raises(RuntimeError, match="client was closed"):
        solve_without_workers(cluster, client, client.close)
    with distributed.Client(cluster, set_as_default=False) as other:
        assert_nothing_stays(other)
    with pytest.raises(ValueError, match="client is closed"):
        kpg.solve_sample(*DATA.args, client=client)


def test_an_asynchronous_client_is_refused(own):
    async def solve():
        options = {"asynchronous": True, "set_as_default": False}
        async with distributed.Client(own[0].scheduler_address, **options) as client:
            with pytest.raises(ValueError, match="client is asynchronous"):
                kpg.solve_sample(*DATA.args, client=client)

    asyncio.run(solve())
