"""Load Pyro4's modules a second time, for the transport alone.

Pyro4 keeps its settings and serializers in module variables. With a copy of those, a program that
uses Pyro4 itself keeps its own, whichever is imported first, and none of them bears on ours.
"""

import builtins
import logging
import threading
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

_loaded: dict[str, ModuleType] = {}
_loading = threading.RLock()
# It has no parent, so a program's logging hears nothing of our calls.
_SILENT = logging.Logger("Pyro4", logging.CRITICAL + 1)


def load(name: str) -> Any:
    """Return our copy of a module, such as `Pyro4.util`."""
    with _loading:
        if name in _loaded:
            return _loaded[name]
        parent = name.rpartition(".")[0]
        spec = PathFinder.find_spec(name, load(parent).__path__) if parent else find_spec(name)
        if not (spec and spec.loader):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        module = module_from_spec(spec)
        # A package's own code is not run: it would set up the logging of the whole process.
        if spec.submodule_search_locations is None:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
            spec.loader.exec_module(module)
        _loaded[name] = module
        return module


def _import(
    name: str,
    scope: Any = None,
    local: Any = None,
    wanted: Sequence[str] | None = None,
    level: int = 0,
) -> Any:
    """Carry out an import statement of the copy's. Pyro4 imports itself only with `from`."""
    if name == "os" and scope["__name__"] == "Pyro4.configuration":
        return SimpleNamespace(environ={})  # PYRO_JSON_MODULE would import any module by name.
    if name == "logging":
        return SimpleNamespace(getLogger=lambda name: _SILENT, DEBUG=logging.DEBUG)
    if name == "Pyro4":
        return SimpleNamespace(**{each: load(f"Pyro4.{each}") for each in wanted or ()})
    if name.startswith("Pyro4."):
        return load(name)
    return builtins.__import__(name, scope, local, wanted or (), level)
