"""Gives each lane its own instance of every native module.

Most native modules keep Python objects in C variables, so two interpreters cannot share one.
"""

from __future__ import annotations

import _imp
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

from . import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# For each file that this lane has loaded, the name by which the loader knows it.
_names: dict[str, str] = {}


def _create(spec: ModuleSpec, path: str) -> ModuleType:
    if sys.version_info < (3, 13):
        module = _imp.create_dynamic(ModuleSpec(spec.name, spec.loader, origin=path))
    else:
        # Python would run the module's init in the main interpreter, which has none of its package.
        short = spec.name.rpartition(".")[2]
        flags = sys.getdlopenflags()
        module = library.create_module(os.fsencode(path), flags, f"PyInit_{short}", spec)
        module.__name__ = spec.name
        for member in vars(module).values():
            if type(member) is type(len) and member.__module__ == short:
                member.__module__ = spec.name
    module.__file__ = spec.origin
    module.__spec__ = spec
    return module


def _create_from_copy(spec: ModuleSpec, origin: str, folder: str) -> ModuleType:
    """The libraries that the copy needs are found, as the original has loaded them."""
    # The original's folders stay in the path, as the launcher knows OpenSSL by them.
    path = _names[origin] = folder + origin
    os.makedirs(os.path.dirname(path))
    try:
        with open(origin, "rb") as original, open(path, "wb") as copy:
            os.sendfile(copy.fileno(), original.fileno(), 0, os.path.getsize(origin))
        return _create(spec, path)
    finally:
        os.remove(path)
        os.removedirs(os.path.dirname(path))


def _is_shareable(origin: str) -> bool:
    """From 3.13 on, the standard library's modules keep their state in each interpreter."""
    return sys.version_info >= (3, 13) and "/lib-dynload/" in origin


def keep_apart(lane: int) -> None:
    """Takes over the loading of this interpreter's native modules."""

    def create_module(self: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        origin = os.path.abspath(spec.origin or "")
        if origin not in _names:
            # Python, too, takes equal paths for one file.
            _names[origin] = "/." * (lane + 1) + origin
            if not _is_shareable(origin) and library.is_loaded(os.fsencode(_names[origin])):
                return _create_from_copy(spec, origin, f"/tmp/.lane-{lane}-{len(_names)}")
        return _create(spec, _names[origin])

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign]
