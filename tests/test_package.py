import importlib
import inspect
import pickle
import re
import runpy
import subprocess
import sys

import numpy as np
import ot
import pytest
from numpy.testing import assert_array_equal

import pot_kpg as kpg
from pot_kpg.__main__ import main


def test_it_is_ot_kpg():
    from ot.kpg import kpg_rl
    from ot.kpg.reference import cross_check

    assert ot.kpg is kpg and kpg_rl is kpg.kpg_rl and cross_check is kpg.reference.cross_check
    assert importlib.import_module("ot.kpg.datasets") is kpg.datasets
    assert kpg.datasets.__spec__.name == "pot_kpg.datasets"
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("ot.kpg.nothing")


def test_importing_is_light_and_a_submodule_loads_once():
    script = """
import sys, pot_kpg
assert not {"cvxpy", "matplotlib", "dask"} & set(sys.modules)
import ot.kpg.reference
assert ot.kpg.reference is pot_kpg.reference is sys.modules["pot_kpg.reference"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", kpg.__all__)
def test_public_objects_pickle_and_have_docs(name):
    public = getattr(kpg, name)
    assert pickle.loads(pickle.dumps(public)) is public and inspect.getdoc(public)


def test_the_demo_beats_plain_gromov_wasserstein(capsys):
    main()
    plain, *guided, matched = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert matched > 90 and matched > max(guided) > plain


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "usage: python -m pot_kpg"),
        (["--version"], 0, kpg.__version__),
        (["old.npy", "-o", "out.csv"], 2, "got old.npy -o out.csv. For your own data, call"),
    ],
)
def test_the_demo_answers_its_arguments_and_does_not_run(
    arguments, status, text, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["pot_kpg", *arguments])
    monkeypatch.delitem(sys.modules, "pot_kpg.__main__")
    with pytest.raises(SystemExit) as stopped:
        runpy.run_module("pot_kpg", run_name="__main__")
    shown = "".join(capsys.readouterr())
    assert stopped.value.code == status and text in shown and "partners found" not in shown


@pytest.mark.parametrize("name", kpg.datasets.__all__)
def test_datasets_are_seeded_shuffled_and_paired_by_class(name):
    data, again = (getattr(kpg.datasets, name)(random_state=3) for _ in range(2))
    assert_array_equal(data.Xt, again.Xt)
    assert_array_equal(data.ys[data.K[:, 0]], np.unique(data.yt))
    assert_array_equal(data.yt[data.K[:, 1]], np.unique(data.yt))
    assert (np.diff(data.yt) < 0).any()


@pytest.mark.parametrize("seed", range(3))
def test_keypoints_solve_the_toy_problems(seed):
    data = kpg.datasets.make_blobs(random_state=seed)
    plain = ot.emd([], [], ot.dist(data.Xs, data.Xt))
    guided = kpg.solve_sample(data.Xs, data.Xt, data.K).plan
    assert (data.yt[plain.argmax(1)] == data.ys).mean() < 0.1
    assert (data.yt[guided.argmax(1)] == data.ys).mean() > 0.95

    data = kpg.datasets.make_partial_blobs(random_state=seed)
    a, b = np.full(30, 1 / 30), np.full(20, 1 / 30)
    plain = ot.partial.partial_wasserstein(a, b, ot.dist(data.Xs, data.Xt), m=b.sum())
    guided = kpg.solve_sample(data.Xs, data.Xt, data.K, a, b, mass=2 / 3).plan
    assert guided[data.ys == 2].sum() < 0.1 and plain[data.ys == 2].sum() > 0.3
