"""Tracks which top-level statement init is in, as a point before which it can be stopped."""

from __future__ import annotations

import itertools
import os
import sys
import threading

from . import LAUNCHER_FOLDER, clocks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

START = "start"
# Modules that only draw on behalf of their caller.
GO_BETWEENS = frozenset(["cryptography", "random", "secrets", "uuid"])

_orders = itertools.count(1)
_main_thread = threading.get_native_id()
_started_threads: list[tuple[threading.Thread, Position]] = []


class Position:
    """A moment in init.

    `point` is where init can be stopped, or `None` for code that ran before the launcher. `place`
    is the source location to show the owner.
    """

    def __init__(self, point: str | None, place: str | None = None) -> None:
        self.order = next(_orders)
        self.point = point
        self.place = place
        # The top-level statements that led here, outermost first.
        self.statements: list[tuple[CodeType, int]] = []

    def describe(self, is_connection: bool) -> dict[str, object]:
        """Describes this for the agent. If a clock was read earlier, that becomes the point."""
        if read := clocks.earlier_read(self.statements, is_connection):
            where = os.path.basename(read)
            return {"point": read, "place": f"{self.place}, after a clock is read at {where}"}
        return {"point": self.point, "place": self.place}


BEFORE_LAUNCHER = Position(None)
AT_START = Position(START)


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(("<", LAUNCHER_FOLDER)) and not file.endswith(
        "importlib/__init__.py"
    )


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """The stack from `frame` outwards, without the launcher and the import system."""
    frames = []
    while frame:
        if _is_users(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _place(frame: FrameType) -> str:
    root = os.environ.get("LAMBDA_TASK_ROOT", "")
    return f"{frame.f_code.co_filename.removeprefix(f'{root}/')}:{frame.f_lineno}"


def here() -> Position:
    """The position of the calling thread."""
    if (thread := threading.get_native_id()) != _main_thread:
        return of_thread(thread)
    frames = users_frames(sys._getframe())
    if not frames:
        return Position(START)
    modules = [frame for frame in frames if frame.f_code.co_name == "<module>"]
    if not modules:
        return Position(START, _place(frames[-1]))
    module = modules[0]
    place = _place(module)
    if module is not frames[-1]:
        place += f", from {_place(frames[-1])}"
    position = Position(f"{module.f_code.co_filename}:{module.f_lineno}", place)
    position.statements = [(frame.f_code, frame.f_lineno) for frame in reversed(modules)]
    return position


def of_thread(native_id: int) -> Position:
    """A thread's position, which is that of the statement that started it."""
    for thread, position in _started_threads:
        if thread.native_id == native_id:
            return position
    return here() if is_main_thread(threading.get_native_id()) else AT_START


def is_main_thread(native_id: int) -> bool:
    """Whether this thread runs init."""
    return native_id == _main_thread


def note_start(thread: threading.Thread) -> None:
    """Records the statement that starts a thread. Call it as the thread is started."""
    _started_threads.append((thread, here()))


def asking_module() -> str:
    """The name of the module on whose behalf the calling thread is drawing."""
    names = (str(it.f_globals.get("__name__")) for it in users_frames(sys._getframe()))
    asking = (name for name in names if name.partition(".")[0] not in GO_BETWEENS)
    return next(asking, "the interpreter")


def stop_at(point: str, stop: Callable[[], None]) -> None:
    """Calls `stop` once, when the main thread first comes to the line at `point`, or past it."""
    if point == START:
        return stop()
    file, _, line = point.rpartition(":")

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        return on_line if code.co_name == "<module>" and code.co_filename == file else None

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        # The line itself may be in a branch that does not run.
        if event != "line" or frame.f_lineno < int(line):
            return on_line
        sys.settrace(None)
        frame.f_trace = None
        return stop()

    sys.settrace(on_call)
