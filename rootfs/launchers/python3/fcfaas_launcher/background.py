"""Finishes the work that a request leaves to threads, timers and buffers.

Lambda freezes such work, and resumes it in the next request. A rewind would lose it. So each
timer that is due soon runs once, as it would if the next request came a minute later.
"""

from __future__ import annotations

import _thread
import contextlib
import logging
import sys
import threading
import time

from . import event_loops, imports, positions, sleepers, watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# The most time that is spent finishing one request's background work.
PATIENCE_SECONDS = 2.0
# A thread at one instruction for this long counts as idle, unless it awaits an HTTP response.
STILL_SECONDS = 0.25
HTTP_CLIENTS = ("http.client", "httpcore", "urllib3")
# A longer sleep is not ended early, unless it is in one of the `EXPORTERS`.
SOON_SECONDS = 60
EXPORTERS = ("ddtrace", "elasticapm", "newrelic", "opentelemetry", "sentry_sdk", "watchtower")
# Packages whose timers, if they only make read requests, just refresh a cache.
POLLERS = ("UnleashClient", "configcatclient", "flagsmith", "ldclient", "splitio")
# A thread whose innermost frame is in one of these is waiting for something to do.
WAITING_MODULES = frozenset(["concurrent.futures.thread", "selectors", "threading"])
# The longest chain of sleeps that are ended early, each at a different line.
ROUNDS = 4
PLAIN_FLUSHES = (logging.Handler.flush, logging.StreamHandler.flush)

_current_frames = sys._current_frames
_get_ident = _thread.get_ident
# Weak references to all logging handlers, and a copy of that list from when none had a buffer.
_handlers: list[Any] = logging._handlerList  # type: ignore[attr-defined]
_plain_handlers: list[Any] = []
# The instructions at which threads were found to wait indefinitely, and so count as idle.
_listening: set[object] = set()
# For each timer that ran before the checkpoint and made HTTP calls: whether those were all reads.
_only_reads: dict[object, bool] = {}


def _other_threads() -> dict[int, FrameType]:
    frames = _current_frames()
    del frames[_get_ident()]
    return frames


def _is_within(frame: FrameType, packages: tuple[str, ...]) -> bool:
    names = (str(it.f_globals.get("__name__")) for it in positions.users_frames(frame))
    return any(name.startswith(packages) for name in names)


def _site(frame: FrameType) -> object:
    return tuple((it.f_code, it.f_lasti) for it in positions.users_frames(frame))


def _timer_of(thread: int) -> object:
    """Identifies a timer: a `threading.Timer` by its function, as each round has a new thread."""
    function = getattr(threading._active.get(thread), "function", None)  # type: ignore[attr-defined]
    return getattr(function, "__code__", thread)


def _is_due(thread: int, frame: FrameType) -> bool:
    sleeper = sleepers.asleep.get(thread)
    if sleeper is None or sleeper.seconds is None:
        return False
    is_soon = sleeper.seconds <= SOON_SECONDS and not _only_reads.get(_timer_of(thread))
    return is_soon or _is_within(frame, EXPORTERS)


def _is_surely_idle(thread: int, frame: FrameType) -> bool:
    if sleeper := sleepers.asleep.get(thread):
        return not sleeper.is_woken()
    is_worker = frame.f_globals.get("__name__") == "concurrent.futures.thread"
    queue = frame.f_locals.get("work_queue") if is_worker else None
    return queue is not None and "work_item" not in frame.f_locals and bool(queue.empty())


def _buffering_handlers() -> list[logging.Handler]:
    handlers = (reference() for reference in _handlers)
    return [it for it in handlers if it and type(it).flush not in PLAIN_FLUSHES]


def has_work() -> bool:
    """Whether `flush` may find something to do. It is quick where there is nothing."""
    if _handlers != _plain_handlers:
        if _buffering_handlers():
            return True
        _plain_handlers[:] = _handlers
    if _thread._count():
        for thread, frame in _other_threads().items():
            if not _is_surely_idle(thread, frame) or _is_due(thread, frame):
                return True
    return event_loops.has_work()


def _is_running(thread: int) -> bool:
    native_id = getattr(threading._active.get(thread), "native_id", None)  # type: ignore[attr-defined]
    try:
        with open(f"/proc/self/task/{native_id}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2][:1] in b"RDt"
    except OSError:
        return False


def settle(deadline: float) -> None:
    """Waits until every other thread is waiting for something to do."""
    # For each thread that may be busy: where it is, and since when.
    seen: dict[int, tuple[object, float]] = {}
    began = now = time.monotonic()
    while _thread._count() and now < deadline:
        is_settled = True
        for thread, frame in _other_threads().items():
            if _is_surely_idle(thread, frame):
                continue
            site = _site(frame)
            if thread not in seen or seen[thread][0] != site or _is_running(thread):
                seen[thread], is_settled = (site, now), False
            elif site not in _listening and frame.f_globals.get("__name__") not in WAITING_MODULES:
                is_settled = False
                if now - seen[thread][1] > STILL_SECONDS and not _is_within(frame, HTTP_CLIENTS):
                    _listening.add(site)
        if is_settled:
            return
        sleepers.pause(min(0.0002 + (now - began) / 8, 0.005))
        now = time.monotonic()


def flush() -> None:
    """Lets what is under way finish, and runs each timer that is due soon."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    event_loops.flush(deadline, SOON_SECONDS)
    settle(deadline)
    for handler in _buffering_handlers():
        with contextlib.suppress(Exception):
            handler.flush()
    _wake_sleepers(deadline)


def _wake_sleepers(deadline: float) -> None:
    """Ends sleeps in order of a simulated clock, so no time-out fires before the work it guards."""
    # For each sleep: when it ends, and the places of the earlier sleeps that led to it.
    plan: dict[sleepers.Sleeper, tuple[float, tuple[object, ...]]] = {}
    last: tuple[float, tuple[object, ...]] = 0.0, ()
    while time.monotonic() < deadline:
        due = []
        for thread, frame in _other_threads().items():
            if (sleeper := sleepers.asleep.get(thread)) and _is_due(thread, frame):
                end, origins = plan.setdefault(sleeper, (last[0] + sleeper.time_left(), last[1]))
                place = _timer_of(thread), _site(frame)
                if place not in origins and len(origins) < ROUNDS and not sleeper.is_woken():
                    due.append((end, (*origins, place), sleeper))
        if not due:
            return
        end, origins, sleeper = min(due, key=lambda it: it[0])
        last = end, origins
        sleeper.expire()
        settle(deadline)


def _adapt_http_client(client: Any) -> None:
    """Notes which timers only poll with reads. A rewind would undo their refresh anyway."""

    def note_request(connection: Any) -> None:
        # The request line and the headers, which are about to be sent.
        head = b"\n".join(connection._buffer).lower()
        is_read = head.startswith((b"get ", b"head ")) and _is_within(sys._getframe(), POLLERS)
        timer = _timer_of(_get_ident())
        _only_reads[timer] = _only_reads.get(timer, True) and is_read

    watch.spy_on_method(client.HTTPConnection, "endheaders", note_request)


def install() -> None:
    """Starts tracking background work. Call it before the function's code runs."""
    sleepers.install()
    event_loops.install()
    imports.adapt("http.client", _adapt_http_client)
