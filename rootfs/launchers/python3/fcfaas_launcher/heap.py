"""The objects of the whole process."""

from __future__ import annotations

import gc

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def instances_of(kind: type | tuple[type, ...]) -> list[Any]:
    """It goes through every object, so it is for init alone."""
    # Unlike isinstance, this runs no code of a proxy object's.
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]


def anonymous_bytes() -> int:
    """The memory that no file backs."""
    with open("/proc/self/statm", "rb") as counts:
        _, resident, shared, *_ = map(int, counts.read().split())
    return (resident - shared) * 4096


def tidy() -> None:
    """Spares every request some work. Call it once, just before the checkpoint."""
    # A collection that was nearly due would be due in every request.
    if gc.isenabled():
        gc.collect()
    native.library.plug_holes()
    # Until it has freed a block this large, glibc shrinks its heap a page at a time.
    bytes(1 << 20)
