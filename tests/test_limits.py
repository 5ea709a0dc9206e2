"""What cannot fit is refused before it starts, and a long run can be watched and stopped."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import lines_after_ctrl_c, two_views

import pot_kpg as kpg

ZEROS = np.broadcast_to(0.0, (10**5, 10**5))  # takes no memory
K = [(0, 0), (1, 1)]
DENSE_CALLS = {
    "solve_sample": lambda X: kpg.solve_sample(X, X, K),
    "solve_sample gw": lambda X: kpg.solve_sample(X, X, K, model="gw"),
    "guiding_matrix": lambda X: kpg.guiding_matrix(X, X, K),
    "keypoint_mask": lambda X: kpg.keypoint_mask(X[:, 0] ** 2, X[:, 0] ** 2, K),
    "kpg_rl": lambda _: kpg.kpg_rl([], [], None, ZEROS, K),
    "kpg_rl_kp": lambda _: kpg.kpg_rl_kp([], [], ZEROS, ZEROS, K),
    "kpg_rl_gw": lambda _: kpg.kpg_rl_gw([], [], ZEROS, ZEROS, ZEROS, K),
    "partial": lambda _: kpg.partial_kpg_rl([], [], None, ZEROS, K, 0.5),
    "unbalanced": lambda _: kpg.unbalanced_kpg_rl([], [], None, ZEROS, K, reg_m=1),
}


def python(code, **options):
    command = [sys.executable, "-u", "-c", f"import cases, pot_kpg as kpg\n{code}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parent, **pipes, **options)


@pytest.mark.parametrize("call", DENSE_CALLS)
def test_a_dense_call_is_refused_with_its_size_and_the_lazy_call(call, rng, monkeypatch):
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "4")
    with pytest.raises(kpg.TooLargeError, match=r"GiB of memory.* 4\.00 GiB.*lazy=True"):
        DENSE_CALLS[call](rng.random((10**5, 2)))


def test_the_limit_can_be_changed(monkeypatch):
    args = two_views(1000, 1000).args
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.02")
    with pytest.raises(kpg.TooLargeError):
        kpg.solve_sample(*args)
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "1")
    assert kpg.solve_sample(*args).converged
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "1 GB")
    with pytest.raises(ValueError, match="POT_KPG_MAX_MEMORY must be a number"):
        kpg.solve_sample(*args)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_under_a_memory_cap_dense_calls_are_refused_and_the_lazy_one_runs():
    code = """
import resource, numpy, psutil, pytest, pot_kpg.reference
args = cases.two_views(6000, 6000).args
kpg.solve_sample(*cases.two_views(900, 900).args, reg=0.05, lazy=True)  # starts the threads
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
with pytest.raises(kpg.TooLargeError, match="lazy=True"):
    kpg.solve_sample(*args, reg=0.05)
with pytest.raises(kpg.TooLargeError, match="cvxpy.* the limit is 0"):
    kpg.reference.cross_check([], [], None, numpy.ones((490, 490)), [], reg=0.05)
assert kpg.solve_sample(*args, reg=0.05, tol=1e-4, lazy=True).converged
"""
    with python(code) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors


def test_progress_is_shown_only_on_request(capsys):
    args = two_views(700, 700).args
    kpg.solve_sample(*args, reg=0.05, lazy=True)
    assert capsys.readouterr() == ("", "")
    kpg.solve_sample(*args, reg=0.05, lazy=True, verbose=True)
    shown = capsys.readouterr()
    assert "error" in shown.out and "%|" in shown.err


@pytest.mark.parametrize("lazy", [False, True])
def test_ctrl_c_stops_the_iteration_that_it_meets(lazy):
    args, options = two_views(900, 900).args, {"reg": 1e-5, "lazy": lazy, "verbose": True}
    assert lines_after_ctrl_c(lambda: kpg.solve_sample(*args, **options)) <= 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_long_run():
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
kpg.solve_sample(*cases.two_views(9000, 9000).args, reg=1e-5, lazy=True, verbose=True)
"""
    with python(code) as process:
        assert "iteration" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == -signal.SIGINT and "KeyboardInterrupt" in errors
