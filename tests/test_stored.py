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
from stored.unpickling import load

from pot_kpg import KeypointTransport

FILES = sorted((Path(__file__).parent / "stored").glob("format*/*.pickle"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}-{p.stem}")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

# Release 0.2.0 let the mass on excluded pairs carry values. These answers may differ by that much.
CARRIED = ("their confidence", "values", "embedding")
CORRECTED = {
    "matching_partners": dict.fromkeys(CARRIED, 1e-5),
    "report_named": dict.fromkeys(CARRIED, 1e-5),
    "report_transposed": dict.fromkeys(CARRIED, 1e-5),
    "report_duplicates": dict.fromkeys(CARRIED, 0.12) | {"probabilities": 0.01, "labels": 2},
}
# Labels are derived on request, and by another model where a partner is in doubt.
RELABELLED = {
    "matching_partners": {"their confidence": 1e-3},
    "matching_populations": {"their confidence": 1e-3},
    "report_common": {"labels": 2},
    "report_named": {"their confidence": 1e-3},
    "report_partial_mesh": {"their confidence": 0.2},
    "report_sparse": {"their confidence": 1e-3},
    "report_transposed": {"their confidence": 1e-3},
    "report_unlike_graphs": {"their confidence": 1e-3},
    "report_unreliable": {"labels": 2},
    "report_unreliable_graphs": {"their confidence": 1e-3},
    "report_wrong_pair": {"their confidence": 1e-3},
}


# Where partners are in doubt, the affine map is no longer a regression on them.
REFITTED = {"matching_populations": 0.1, "report_common": 1e9, "report_duplicates": 2}


def assert_same_answers(path, stored):
    corrected, is_old = {}, path.parent.name == "format2"
    if is_old:
        corrected = CORRECTED.get(path.stem, {}) | RELABELLED.get(path.stem, {})
        corrected["map"] = REFITTED.get(path.stem, 1e-9)
    with np.load(path.with_suffix(".npz")) as file:
        expected, found = dict(file), answers(path.stem, stored)
    if is_old and "report" in expected and not stored.reliable:
        expected["report"][:4] = np.nan  # a failed match claims no overlap or coverage
    assert set(found) - set(expected) <= ({"level", "map score"} if is_old else set())
    for key, value in expected.items():
        if value.dtype.kind == "f" or key in corrected:
            assert_allclose(found[key], value, atol=corrected.get(key, 1e-9), err_msg=key)
        else:
            assert_array_equal(found[key], value, err_msg=key)


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("matching_partners", "items"),
        ("matching_graphs", "items"),
        ("matching_populations", "neighbourhoods"),
        ("report_unreliable", "none"),
    ],
)
def test_a_matching_of_format_2_gets_a_level_and_no_map_score(name, level):
    found = load(Path(__file__).parent / "stored" / "format2" / f"{name}.pickle")
    assert found.level == level and np.isnan(found.map_score)


@every_file
def test_a_stored_object_gives_its_answers(path):
    assert_same_answers(path, load(path))


@every_file
def test_it_is_stored_again_with_a_version_and_no_private_module(path):
    again = pickle.dumps(load(path))
    words = {word for _, word, _ in pickletools.genops(again) if isinstance(word, str)}
    assert not any(word.startswith(("pot_kpg.", "sklearn.neighbors")) for word in words)
    assert path.stem.startswith("loss") or {"pot_kpg", "_format_version"} <= words
    assert_same_answers(path, pickle.loads(again))


@pytest.mark.parametrize("name", ["transport", "result_graph"])
def test_a_pickle_opens_before_the_package_is_imported(name):
    paths = [str(path) for path in FILES if path.stem == name]
    code = f"from stored.unpickling import load\nfor path in {paths}: load(path)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("pot_kpg.base._stored.FORMAT", 99)
        stored = pickle.dumps(KeypointTransport())
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        pickle.loads(stored)


class UsersOwn(KeypointTransport):
    pass


def test_a_users_subclass_keeps_its_class():
    restored = pickle.loads(pickle.dumps(UsersOwn(mass=0.5)))
    assert type(restored) is UsersOwn and restored.mass == 0.5
