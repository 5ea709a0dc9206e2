"""A small draw of the survey in benchmarks/: untidy problems of many kinds, scored as a whole."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:The match is not reliable")
FAMILIES = "bits", "heavy_tails", "sheet", "blocks", "citations", "geometric"
CASES = (1, "wrong"), (0.6, "wild"), (0.4, "")


def test_match_beats_a_few_lines_of_scipy_and_does_not_mislead(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import survey

    rng = np.random.default_rng(0)
    tasks = [
        survey.problem(survey.FAMILIES[f], *case, rng, 200) for f in FAMILIES for case in CASES
    ]
    means = dict(zip(survey.SCORES, np.nanmean(list(map(survey.scores, tasks)), 0), strict=True))
    assert means["top-1"] > max(70, means["peer"] + 20) and means["sure"] > 50
    assert max(means["misled"], means["behind"], means["alarm"]) < 10  # one problem of the 18
    assert max(means["calibration"], means["overlap"], means["trust"]) < 8
