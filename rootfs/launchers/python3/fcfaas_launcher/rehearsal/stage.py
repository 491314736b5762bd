"""Runs a rehearsal's steps, within bounds of time and memory."""

from __future__ import annotations

import contextlib
import functools
import sys
import time

from ..heap import anonymous_bytes
from . import guard
from .stub import Stub

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    Act = Callable[[], object]

# CPython specialises a function's bytecode within this many calls.
ROUNDS = 10
# Time limits. A first call gains the most, so on a slow host repeats end before first calls do.
REPEATING_SECONDS, PATIENCE_SECONDS = 5, 30
# The limit on memory growth. The agent allows 50% more, for the step that crosses this limit.
MAX_GROWTH_BYTES = 32 << 20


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


def _perform(acts: Iterator[Act], memory_limit: int) -> str | None:
    began, hindrance = time.monotonic(), None
    for act in acts:
        try:
            guard.checked(act)
            # Repeat unchecked: the path is the same, and a profiler prevents specialisation.
            for _ in range(ROUNDS):
                if time.monotonic() < began + REPEATING_SECONDS:
                    act()
        except guard.ForeignCode as foreign:
            hindrance = f"{foreign} would see it"
        except Exception:
            # A made-up request may be refused. The code before the refusal is still rehearsed.
            pass
        if time.monotonic() > began + PATIENCE_SECONDS or anonymous_bytes() > memory_limit:
            break
    return hindrance


def rehearse(text: str, libraries: list[str], bytes_before: int) -> str | None:
    """Rehearses the `libraries` that `text` imports. Returns why any calls were left out."""
    # An unknown version of a library may lack the internals that are used here.
    with (
        contextlib.suppress(AttributeError, ImportError),
        contextlib.closing(Stub()) as stub,
        guard.unobserved(),
        contextlib.closing(_acts(text, libraries, stub)) as acts,
    ):
        return _perform(acts, bytes_before + MAX_GROWTH_BYTES)
    return None
