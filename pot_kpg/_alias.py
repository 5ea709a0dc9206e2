"""Makes the package, with its submodules, importable as ``ot.kpg``."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import ot

_ALIAS = "ot.kpg"


def _real_name(alias: str) -> str:
    return "pot_kpg" + alias.removeprefix(_ALIAS)


class _AliasImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Without this, ``import ot.kpg.reference`` would load a second copy of the module."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_ALIAS + ".") and importlib.util.find_spec(_real_name(name)):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


def register() -> None:
    ot.kpg = sys.modules[_ALIAS] = sys.modules["pot_kpg"]
    sys.meta_path.insert(0, _AliasImporter())
