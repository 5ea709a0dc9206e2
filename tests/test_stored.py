"""What a release stored opens, and gives the answers that it gave then."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stored.samples import answers

FILES = sorted((Path(__file__).parent / "stored").glob("format*/*.pickle"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}-{p.stem}")
pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot read NumPy 2's pickles"),
]


def assert_same_answers(path, stored):
    with np.load(path.with_suffix(".npz")) as expected:
        found = answers(path.stem, stored)
        assert set(found) == set(expected)
        for key, value in expected.items():
            if value.dtype.kind == "f":
                assert_allclose(found[key], value, atol=1e-9, err_msg=key)
            else:
                assert_array_equal(found[key], value, err_msg=key)


@every_file
def test_a_stored_object_gives_its_answers(path):
    assert_same_answers(path, pickle.loads(path.read_bytes()))
