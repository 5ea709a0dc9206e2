"""Chooses where a cost's passes run."""

import contextlib
from collections.abc import Iterator

from ..problem._factors import Cost, Factors
from ..problem._options import Options
from ._scanner import Scanner


@contextlib.contextmanager
def scanning(cost: Cost, options: Options, title: str) -> Iterator[Scanner]:
    shown = title if options.verbose else None
    if options.client is None or not isinstance(cost, Factors):
        yield Scanner(cost, shown)
        return
    from ._cluster import ClusterScanner  # loads Dask

    with contextlib.closing(ClusterScanner(cost, shown, options.client)) as scanner:
        yield scanner
