"""How the package stays out of the way of the caller's other threads."""

import contextlib
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

# scikit-learn and threadpoolctl save the process's warning filters or thread limits, change them,
# and put them back. Two threads that do so at once leave them changed, so such calls take turns.
GLOBAL_STATE = threading.RLock()


class _InThisThread(threading.local):
    """Stands in a warning filter for the pattern of the message."""

    match: Callable[[str], bool] = ().__contains__
    pattern = "(?!)"  # matches nothing; scikit-learn copies the filters to its workers

    def __reduce__(self) -> tuple:
        return re.compile, (self.pattern,)


@contextlib.contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Ignore this thread's warnings. ``warnings.catch_warnings`` would hide those of all."""
    pattern = _InThisThread()
    pattern.match = bool
    entry = ("ignore", pattern, category, None, 0)
    with GLOBAL_STATE:
        filters: Any = warnings.filters
        filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.match = ().__contains__
        with GLOBAL_STATE, contextlib.suppress(ValueError):  # the caller may have reset them
            filters.remove(entry)
