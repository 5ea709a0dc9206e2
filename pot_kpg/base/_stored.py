"""Pickles that carry a format version, name no private module, and open in later releases."""

import sys
import types
from collections.abc import Callable
from typing import Any

CLASSES: dict[str, type] = {}  # by the names that pickles know them by
FORMAT = 3
# Steps that need the code of a later folder, by the class that they bring from format 2 to 3.
FROM_FORMAT_2: dict[str, Callable[[dict[str, Any]], None]] = {}

# Format 1 (release 0.1.0) named each class by the private module that held it.
_FORMAT_1_CLASSES = {
    "blocks._plan": ["Gibbs", "LazyPlan"],
    "da._classifiers": ["KeypointClassifier", "OpenSetKeypointClassifier"],
    "da._transport": ["KeypointTransport"],
    "graph._got": ["GraphResult"],
    "guide._embedding": ["Embedding"],
    "guide._graph": ["NeighbourGraph"],
    "models._outcome": ["Log"],
    "models._result": ["Result"],
    "problem._factors": ["Factors"],
}
_RENAMED = {"Factors": "FactoredCost"}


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


def upgrade(kinds: list[str], state: dict[str, Any], version: int) -> None:
    """Bring an object's attributes up to date. `kinds` names its class and that class's bases."""
    if version < 2:
        _from_format_1(kinds, state)
    if version < 3:
        for kind in FROM_FORMAT_2.keys() & kinds:
            FROM_FORMAT_2[kind](state)


def _from_format_1(kinds: list[str], state: dict[str, Any]) -> None:
    if "LazyPlan" in kinds:
        state["core_negentropy"] = state.pop("negentropy")
    if "NeighbourGraph" in kinds:
        del state["_index"]  # scikit-learn's, which is now built when it is needed
        state["_search"] = None
    if "Result" in kinds:
        state.pop("sparse_plan", None)  # a cache, which was dense for tensors
        state["_names"] = None, None
    if "KeypointTransport" in kinds and "coupling_" in state:
        state["_names"] = None, None
    if "OpenSetKeypointClassifier" in kinds:
        state.update(relation="diffusion", classifier=None, reg="auto", rho=0.1, divergence="js")
        state["sort_classes"] = False
        if "classes_" in state:
            state.update(classifier_=None, _unknown_column=len(state["classes_"]) - 1)
    if "_Transductive" in kinds and "classes_" in state:
        state["_spans"] = None  # so that no new row is out of reach, as then


def register_format_1(classes: dict[str, type]) -> None:
    """Put the classes where the pickles of format 1 look for them."""
    for path, names in _FORMAT_1_CLASSES.items():
        for name in (f"pot_kpg.{path.partition('.')[0]}", f"pot_kpg.{path}"):
            module = sys.modules.setdefault(name, types.ModuleType(name))
        vars(module).update({name: classes[_RENAMED.get(name, name)] for name in names})
