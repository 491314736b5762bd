"""Keeps a rehearsal from running any code but the libraries' own.

A tracer that saw a rehearsed call would report it. So tracers' wrappers are removed during the
rehearsal, and any other foreign code is stopped before its first statement.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import logging
import os
import sys
import warnings
from types import FunctionType

from .. import LAUNCHER_FOLDER
from ..heap import instances_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

# The rehearsed libraries, and what they depend on.
SDK = ("awscrt", "boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six")
LIBRARIES = frozenset([*SDK, "certifi", "charset_normalizer", "idna", "requests", "urllib3"])
# The modules of the standard library that tracers wrap.
STANDARD_MODULES = frozenset(["http.client", "socket", "ssl", "urllib.request"])
OWN_FOLDERS = (os.path.dirname(os.path.normpath(os.__file__)), LAUNCHER_FOLDER, "<frozen")


class ForeignCode(BaseException):
    """Stops foreign code. It is not an `Exception`, so no library catches it and retries."""


def _is_trusted(file: str, module: object) -> bool:
    if str(module).partition(".")[0] in LIBRARIES:
        return True
    # A named tuple's methods are generated.
    is_generated = file == "<string>" and str(module).startswith("namedtuple_")
    # Python 3.10 gives its first modules a path with `..`, through its program's folder.
    file = os.path.normpath(file) if "/../" in file else file
    return is_generated or (file.startswith(OWN_FOLDERS) and "-packages/" not in file)


def _is_foreign(value: object) -> bool:
    if type(value) is FunctionType:
        return not _is_trusted(value.__code__.co_filename, value.__globals__.get("__name__"))
    # The wrapt library gives its wrappers such type names.
    return type(value).__name__.endswith("FunctionWrapper")


def _wrapped() -> Iterator[tuple[object, str, tuple[str, str]]]:
    """Each owner and name of a foreign function, with the full name of what it replaced."""
    for module_name, module in list(sys.modules.items()):
        if module_name in STANDARD_MODULES or module_name.partition(".")[0] in LIBRARIES:
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if _is_foreign(value):
                    yield module, name, (module_name, name)
                elif issubclass(type(value), type) and value.__module__ == module_name:
                    for method in [it for it, code in vars(value).items() if _is_foreign(code)]:
                        yield value, method, (module_name, f"{value.__qualname__}.{method}")


def _originals() -> dict[tuple[str, str], FunctionType]:
    """Finds the original functions on the heap, where their wrappers keep them alive."""
    own = [it for it in instances_of(FunctionType) if not _is_foreign(it)]
    decorated = {id(vars(it).get("__wrapped__")) for it in own if hasattr(it, "__wrapped__")}
    return {(it.__module__, it.__qualname__): it for it in own if id(it) not in decorated}


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    present = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, present)


def _plain_settings() -> Iterator[tuple[object, str, object]]:
    """The libraries' own debugging and hook settings, each with the value that turns it off."""
    if client := sys.modules.get("http.client"):
        yield client.HTTPConnection, "debuglevel", 0
    if hasattr(botocore := sys.modules.get("botocore"), "_INITIALIZERS"):
        yield botocore, "_INITIALIZERS", []
    if handlers := sys.modules.get("botocore.handlers"):
        own = [it for it in handlers.BUILTIN_HANDLERS if not _is_foreign(it[1])]
        yield handlers, "BUILTIN_HANDLERS", own


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Within the block, tracers' wrappers are off, and this thread neither logs nor warns."""
    thread, real_log = _thread.get_ident(), logging.Logger._log

    def log(*args: Any, **kwargs: Any) -> None:
        if _thread.get_ident() != thread:
            real_log(*args, **kwargs)

    with contextlib.ExitStack() as undo:
        if wrapped := list(_wrapped()):
            originals = _originals()
            for owner, name, full_name in wrapped:
                if full_name in originals:
                    undo.enter_context(_replaced(owner, name, originals[full_name]))
        for setting in *_plain_settings(), (logging.Logger, "_log", log):
            undo.enter_context(_replaced(*setting))
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not checked.__code__:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
        frame = frame.f_back
    return False


def checked(act: Callable[[], object]) -> None:
    """Calls `act`, or raises `ForeignCode`. Import hooks may run, as they would in a request."""

    def check(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            is_trusted = _is_trusted(frame.f_code.co_filename, frame.f_globals.get("__name__"))
            if not (is_trusted or _is_importing(frame)):
                raise ForeignCode(frame.f_code.co_filename)

    profiler, was_collecting = sys.getprofile(), gc.isenabled()
    # A collection would run the function's finalisers, which the check would then stop.
    gc.disable()
    sys.setprofile(check)
    try:
        act()
    finally:
        sys.setprofile(profiler)
        if was_collecting:
            gc.enable()
