"""Runs code as modules are imported."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_adapters: dict[str, Callable[[Any], None]] = {}


class Finder:
    """An import hook that observes each import, and leaves the search to the other finders."""

    on_import: Callable[[], None] | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Makes the loader call the module's adapter, if one is registered."""
        if self.on_import:
            self.on_import()
        # Remove the adapter during the search, as another finder may call all finders again.
        if not (adapt := _adapters.pop(name, None)):
            return None
        try:
            others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
            spec = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        finally:
            _adapters[name] = adapt
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            _adapt_after_load(spec.loader, name)
        return spec


def _adapt_after_load(loader: Any, name: str) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        if module.__name__ == name:
            vars(loader).pop("exec_module", None)
            _adapt(name, module)

    loader.exec_module = exec_module


def _adapt(name: str, module: object) -> None:
    if adapt := _adapters.pop(name, None):
        try:
            adapt(module)
        except AttributeError:
            # This is the function's own module of that name, or an unknown version of the library.
            # Its draws are then detected like those of any other module.
            return


def adapt(name: str, adapter: Callable[[Any], None]) -> None:
    """Calls `adapter` with a module once that has been imported, which may be now."""
    _adapters[name] = adapter
    if module := sys.modules.get(name):
        _adapt(name, module)


def adapt_stragglers() -> None:
    """Adapts the modules that were imported without passing the finder."""
    for name in _adapters.keys() & sys.modules.keys():
        if not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False):
            _adapt(name, sys.modules[name])


finder = Finder()
sys.meta_path.insert(0, finder)
