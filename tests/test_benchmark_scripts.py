"""The retrieval benchmark runs on a user's region features and captions."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
SCENES, REGIONS, WORDS = 20, 3, 30


@pytest.fixture
def retrieval(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import retrieval

    return retrieval


@pytest.fixture
def data(tmp_path, rng):
    """Each region is one of 30 things, and each of an image's two captions names them all."""
    for split, count in (("train", 10 * SCENES), ("dev", SCENES), ("test", SCENES)):
        things = rng.random((count, WORDS)).argsort(1)[:, :REGIONS]
        np.save(tmp_path / f"{split}_ims.npy", np.eye(WORDS, dtype=np.float32)[things])
        lines = [" ".join(f"w{t}" for t in row) + end for row in things for end in ("\n", " .\n")]
        (tmp_path / f"{split}_caps.txt").write_text("".join(lines))
    return tmp_path


def test_retrieval_learns_from_region_features(data, torch_in_children):
    options = ["--jobs=1", "--steps=20", "--width=16", "--rate=0.03", "--weights=0.1"]
    command = [sys.executable, FOLDER / "retrieval.py", data, "--seeds=2", *options]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = [line.split("±") for line in run.stdout.splitlines() if "±" in line]
    rsums = {cells[0][:16].strip(): float(cells[-3].split()[-1]) for cells in rows}
    assert list(rsums) == ["SCAN", "+WD", "+GWD", "+GOT shared", "+GOT separate"]
    assert min(rsums.values()) > 300  # chance is about 150


def test_images_that_repeat_for_each_caption_count_once(retrieval, data):
    images = np.load(data / "dev_ims.npy")
    np.save(data / "dev_ims.npy", images.repeat(2, axis=0))
    assert np.array_equal(retrieval.read_regions(data, "dev", 2 * SCENES), images)


def test_captions_that_do_not_fit_the_images_are_refused(retrieval, data):
    with pytest.raises(SystemExit, match="equally many captions"):
        retrieval.read_regions(data, "dev", 2 * SCENES + 1)
