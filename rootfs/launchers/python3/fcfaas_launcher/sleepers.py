"""The background threads that are asleep, and a way to end their time-outs early."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
import time

from .watch import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_real_sleep = time.sleep
_real_wait = threading.Condition.wait
_main_thread = _thread.get_ident()
_get_ident, _allocate_lock = _thread.get_ident, _thread.allocate_lock


class Sleeper:
    """One wait of one thread."""

    def __init__(self, seconds: float | None, condition: Any = None) -> None:
        self.seconds = seconds
        self.is_expired = False
        self._began = time.monotonic()
        self._condition = condition
        self.lock = _allocate_lock()
        self.lock.acquire()

    def sleep(self) -> bool:
        """Waits, and returns whether the wait ended with a notification."""
        asleep[_get_ident()] = self
        try:
            is_released = self.lock.acquire(True, -1 if self.seconds is None else self.seconds)
        finally:
            del asleep[_get_ident()]
        return is_released and not self.is_expired

    def time_left(self) -> float:
        """The seconds left. A rewind restarts a sleep, so an overdue one has its whole time."""
        left = (self.seconds or 0) - (time.monotonic() - self._began)
        return left if left > 0 else self.seconds or 0

    def is_woken(self) -> bool:
        """Whether the thread has been notified or timed out, and so is about to run."""
        is_notified = self._condition is not None and self.lock not in self._condition._waiters
        return is_notified or self.is_expired

    def expire(self) -> None:
        """Ends the wait as its time-out would."""
        self.is_expired = True
        with contextlib.suppress(RuntimeError):
            self.lock.release()


# The current wait of each sleeping thread, by thread id.
asleep: dict[int, Sleeper] = {}


def _sleep(seconds: float, /) -> None:
    if _get_ident() == _main_thread or not isinstance(seconds, (int, float)) or not seconds > 0:
        return _real_sleep(seconds)
    Sleeper(seconds).sleep()


def _wait(self: Any, timeout: float | None = None) -> bool:
    if _get_ident() == _main_thread or not self._is_owned() or not (timeout is None or timeout > 0):
        return _real_wait(self, timeout)
    sleeper = Sleeper(timeout, self)
    self._waiters.append(sleeper.lock)
    held = self._release_save()
    try:
        is_notified = sleeper.sleep()
    finally:
        self._acquire_restore(held)
        with contextlib.suppress(ValueError):
            self._waiters.remove(sleeper.lock)
    # `Queue.get` would see that its time is not up and wait again, so raise its time-out here.
    if sleeper.is_expired and (queue := sys.modules.get("queue")):
        caller = sys._getframe(1)
        is_get = caller.f_globals is vars(queue) and caller.f_code.co_name == "get"
        if is_get and not caller.f_locals["self"]._qsize():
            raise queue.Empty
    return is_notified


def pause(seconds: float) -> None:
    """Lets the other threads run."""
    _real_sleep(seconds)


def install() -> None:
    """Wraps `time.sleep` and `Condition.wait`. Call it before the function's code runs."""
    relay = Relay(_sleep)
    vars(relay).update(__name__="sleep", __module__="time", __doc__=_real_sleep.__doc__)
    time.sleep = relay
    threading.Condition.wait = _wait  # type: ignore[method-assign]
