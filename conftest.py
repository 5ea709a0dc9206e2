import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _numpy_in_doctests(doctest_namespace):
    """The docstrings' examples assume it, as docs/api.md says."""
    doctest_namespace["np"] = np
