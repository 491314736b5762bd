"""Finishes the tasks that a request leaves in asyncio's loops."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import weakref

from . import imports, sleepers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# If tasks wait for I/O this long and none ends, they are taken to be waiting indefinitely.
STILL_SECONDS = 1.0
# The longest chain of timers that is run, where each timer starts the next.
ROUNDS = 4

_loops: weakref.WeakSet[Any] | None = None


def _adapt(module: Any) -> None:
    global _loops
    loops = _loops = weakref.WeakSet()
    real_init = module.BaseEventLoop.__init__

    @functools.wraps(real_init)
    def init(loop: object) -> None:
        real_init(loop)
        loops.add(loop)

    module.BaseEventLoop.__init__ = init


def install() -> None:
    """Starts tracking event loops. Call it before the function's code runs."""
    imports.adapt("asyncio.base_events", _adapt)


def _tasks(loop: Any) -> set[object]:
    return set() if loop.is_closed() else set(sys.modules["asyncio"].all_tasks(loop))


def has_work() -> bool:
    """Whether a loop has a task."""
    return _loops is not None and any(map(_tasks, list(_loops)))


def _turn(loop: Any) -> None:
    """Lets a loop run briefly, whether it runs in another thread or is stopped."""
    if not loop.is_running():
        loop.call_soon(loop.stop)
        loop.run_forever()
    if not loop._ready or loop.is_running():
        sleepers.pause(0.0005)


def _settle(loop: Any, deadline: float) -> None:
    tasks, moved = _tasks(loop), time.monotonic()
    while tasks and time.monotonic() < min(deadline, moved + STILL_SECONDS):
        _turn(loop)
        # The loop always watches a socket of its own.
        if not loop._ready and len(loop._selector.get_map()) <= 1:
            return
        if (now := _tasks(loop)) != tasks:
            tasks, moved = now, time.monotonic()


def _run_timer(timer: Any) -> None:
    if not timer.cancelled():
        timer._loop.call_soon(timer._callback, *timer._args, context=timer._context)
        timer.cancel()


def _run_timers(loop: Any, deadline: float, soon_seconds: float) -> None:
    """Runs timers in order of a simulated clock, so no time-out fires before the work it guards."""
    # By timer id: its due time, its depth in a chain, and the timer itself, so the id is not
    # reused.
    plan: dict[int, tuple[float, int, Any]] = {}
    clock, depth = 0.0, 0
    while time.monotonic() < deadline:
        timers = [it for it in list(loop._scheduled) if not it.cancelled()]
        left = ((it, it.when() - loop.time()) for it in timers)
        steps = [plan.setdefault(id(it), (clock + wait, depth, it)) for it, wait in left]
        if not (due := [it for it in steps if it[0] <= soon_seconds and it[1] < ROUNDS]):
            return
        clock, depth, timer = min(due, key=lambda it: it[0])
        depth += 1
        loop.call_soon_threadsafe(_run_timer, timer)
        _turn(loop)
        _settle(loop, deadline)


def flush(deadline: float, soon_seconds: float) -> None:
    """Lets the tasks finish their I/O, and runs each timer that is due soon."""
    for loop in filter(_tasks, list(_loops or ())):
        # Another thread may close the loop in the meantime.
        with contextlib.suppress(AttributeError, RuntimeError):
            _settle(loop, deadline)
            _run_timers(loop, deadline, soon_seconds)
