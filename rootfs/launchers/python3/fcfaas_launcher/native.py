"""The native library, which `rootfs/native/watch.h` describes."""

from __future__ import annotations

import _imp
import os
from importlib.machinery import ModuleSpec

from . import LAUNCHER_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

NOTING, EXPOSING, OFF = range(3)
PATH = os.path.join(os.path.dirname(LAUNCHER_FOLDER), "fcfaas_native.so")

library: Any = _imp.create_dynamic(ModuleSpec("fcfaas_native", None, origin=PATH))


def unwatched(function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    """Calls a function without noting its draws and sockets."""
    library.ignore_thread(1)
    try:
        return function(*args, **kwargs)
    finally:
        library.ignore_thread(0)
