"""Runs a rehearsal's acts, within bounds of time and memory."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import sys
import time

from . import guard
from .stub import Stub

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    Act = Callable[[], object]

# CPython specialises a function's bytecode within this many calls.
ROUNDS = 10
# A first call gains the most, so on a slow host those go on after the repeats have ended.
REPEATING_SECONDS, PATIENCE_SECONDS = 5, 30
# The agent allows half as much again, for the act that passes this.
MAX_GROWTH_BYTES = 32 << 20


def _anonymous_bytes() -> int:
    with open("/proc/self/statm", "rb") as counts:
        _, resident, shared, *_ = map(int, counts.read().split())
    return (resident - shared) * 4096


def _acts(text: str, libraries: list[str], stub: Stub) -> Generator[Act, None, None]:
    if "botocore.client" in sys.modules:
        from .aws import Sdk

        with contextlib.closing(Sdk(text, stub)) as sdk:
            yield from sdk.acts()
    stub.reply = b"{}"
    if requests := sys.modules.get("requests"):
        direct = {"http": "", "all": ""}
        yield lambda: requests.post(stub.url, json={}, proxies=direct, timeout=5).json()
    if "urllib.request" in libraries:
        urllib = sys.modules["urllib.request"]
        opener = functools.partial(urllib.build_opener, urllib.ProxyHandler({}))
        yield lambda: opener().open(stub.url, b"{}", timeout=5).read()


def _perform(acts: Iterator[Act], memory_limit: int) -> None:
    began = time.monotonic()
    for act in acts:
        # A made-up request may be refused, and what came before that is rehearsed all the same.
        with contextlib.suppress(Exception, guard.ForeignCode):
            guard.checked(act)
            # These take the same path, and CPython specialises nothing under a profiler.
            for _ in range(ROUNDS):
                if time.monotonic() < began + REPEATING_SECONDS:
                    act()
        if time.monotonic() > began + PATIENCE_SECONDS or _anonymous_bytes() > memory_limit:
            return


def rehearse(text: str, libraries: list[str]) -> None:
    """`libraries` are those that the function's source `text` imports, perhaps in its handler."""
    memory_limit = _anonymous_bytes() + MAX_GROWTH_BYTES
    for name in libraries:
        # The handler then meets the same error, as it would have.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    # An unknown version of a library may lack what is asked of it here.
    with (
        contextlib.suppress(AttributeError, ImportError),
        contextlib.closing(Stub()) as stub,
        guard.unobserved(),
        contextlib.closing(_acts(text, libraries, stub)) as acts,
    ):
        _perform(acts, memory_limit)
    # A collection that was nearly due would be due in every request.
    if gc.isenabled():
        gc.collect()
