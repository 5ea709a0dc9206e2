"""Worker processes on the loopback address give the result of a single process."""

import os

import distributed
import numpy as np
import pytest
from cases import two_views
from numpy.testing import assert_allclose

import pot_kpg as kpg

DATA = two_views(900, 800)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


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
    assert np.abs(result.lazy_plan[:] - alone.lazy_plan[:]).sum() < 1e-8
    assert_allclose(result.value, alone.value, atol=1e-10)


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
    for plugins in client.run(lambda dask_worker: list(dask_worker.plugins)).values():
        assert not any("pot_kpg" in name for name in plugins)


def test_a_lost_worker_changes_nothing(client, tmp_path):
    client.register_plugin(LoseOneWorker(tmp_path / "lost"))
    assert_same(kpg.solve_sample(*DATA.args, client=client, reg=0.01), reg=0.01)
    assert (tmp_path / "lost").exists()
