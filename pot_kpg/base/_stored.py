"""Pickles that carry a format version, and name no private module."""

from typing import Any

from ._migration import FORMAT, upgrade

CLASSES: dict[str, type] = {}  # by the names that pickles know them by


class Stored:
    """A class that users may pickle. Its name and its attributes are part of the format."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("pot_kpg."):
            CLASSES[cls.__name__] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced: Any = super().__reduce_ex__(2)
        _, _, state, *items = reduced
        cls = type(self)
        kind = cls.__name__ if CLASSES.get(cls.__name__) is cls else cls  # or a user's subclass
        return _restore, (kind, FORMAT), {**(state or {}), _VERSION: FORMAT}, *items

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION, 1)
        upgrade([cls.__name__ for cls in type(self).__mro__], state, version)
        getattr(super(), "__setstate__", vars(self).update)(state)


_VERSION = "_format_version"


def _restore(kind: str | type, version: int) -> Any:
    """An empty object for a pickle to fill. Pickles call it as ``pot_kpg._restore``."""
    if version > FORMAT:
        raise ValueError(
            f"This object was stored in format {version}, and this release of pot_kpg reads up to "
            f"{FORMAT}. Upgrade pot_kpg."
        )
    cls: Any = CLASSES[kind] if isinstance(kind, str) else kind
    return cls.__new__(cls)


_restore.__module__ = "pot_kpg"
