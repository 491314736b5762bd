"""Inspects and tidies the process's heap."""

from __future__ import annotations

import gc

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def instances_of(kind: type | tuple[type, ...]) -> list[Any]:
    """Finds all instances of a type. It scans every object, so use it only during init."""
    # Unlike isinstance, this runs no code of a proxy object's.
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]


def anonymous_bytes() -> int:
    """The bytes of resident memory that no file backs."""
    with open("/proc/self/statm", "rb") as counts:
        _, resident, shared, *_ = map(int, counts.read().split())
    return (resident - shared) * 4096


def tidy() -> None:
    """Tidies the heap so that requests write fewer pages. Call it just before the checkpoint."""
    # A collection that was nearly due would be due in every request.
    if gc.isenabled():
        gc.collect()
    native.library.plug_holes()
    # Until glibc has freed a block this large, it shrinks its heap a page at a time.
    bytes(1 << 20)
