"""Records the actions of init that cannot be shared: random draws and sockets."""

from __future__ import annotations

import functools
import os
import sys
import threading

from . import imports, known, native, positions
from .positions import Position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_REPORTED = 32

is_on = False
# Called at every import. Each returns a generator's name if that generator has been used.
polls: list[Callable[[], str | None]] = []

_switches: list[Callable[[bool], None]] = []
# The earliest draw and its description. The description is `None` if only the agent saw it.
_draw: tuple[Position, str | None] | None = None
# The sockets that init opened: the position, descriptor and inode of each.
_sockets: list[tuple[Position, int, int]] = []
_peers: dict[str, None] = {}
_last_import = positions.BEFORE_LAUNCHER
_unseen_draws = 0


class Relay(functools.partial):  # type: ignore[type-arg]
    """Stands in for a built-in function. Whoever holds one follows it to a new target, in C."""

    def __get__(self, *_: object) -> Relay:
        return self

    def retarget(self, function: Callable[..., object]) -> None:
        """Passes calls to `function` from now on."""
        self.__setstate__((function, (), None, vars(self)))  # type: ignore[attr-defined]


def spy_on_function(owner: object, name: str, look: Callable[[], None]) -> None:
    """While init is watched, calls `look` before each call of a module's function."""
    real = getattr(owner, name)

    def spy(*args: object, **kwargs: object) -> object:
        look()
        return native.unwatched(real, *args, **kwargs)

    relay = Relay(real)
    functools.update_wrapper(relay, real, ("__module__", "__name__", "__doc__", "__self__"), ())
    setattr(owner, name, relay)
    _add_switch(lambda is_on: relay.retarget(spy if is_on else real))


def spy_on_method(owner: type, name: str, look: Callable[[Any], None]) -> None:
    """While init is watched, calls `look` with the object before each call of a method."""
    real, own = getattr(owner, name), vars(owner).get(name)

    @functools.wraps(real)
    def spy(self: object, /, *args: object, **kwargs: object) -> object:
        if is_on:
            look(self)
        return real(self, *args, **kwargs)

    def switch(is_on: bool) -> None:
        # A library may have wrapped the method since, and then keeps its wrapper.
        if is_on and vars(owner).get(name) is own:
            setattr(owner, name, spy)
        elif not is_on and vars(owner).get(name) is spy:
            setattr(owner, name, own) if own else delattr(owner, name)

    _add_switch(switch)


def _add_switch(switch: Callable[[bool], None]) -> None:
    _switches.append(switch)
    switch(is_on)


def note_draw(what: str | None, position: Position) -> None:
    """Notes a random value that may have been kept."""
    global _draw
    if _draw is None or position.order < _draw[0].order:
        _draw = position, what


def note_callers_draw(what: str = "random bytes", harmless: tuple[str, ...] = ()) -> None:
    """Notes a draw by the calling thread, unless the module that asks is known to keep none."""
    if _draw and positions.is_main_thread(threading.get_native_id()):
        return
    module = positions.asking_module()
    if not f"{module}.".startswith(known.HARMLESS_MODULES + harmless):
        note_draw(f"{module} drew {what}", positions.here())


def has_drawn() -> bool:
    """Whether init has made a draw that cannot be shared."""
    return _draw is not None


def _read_notes(position: Position | None = None) -> None:
    """Processes native code's draws and sockets, usually in the statement that made them."""
    for line in native.library.take_notes().splitlines():
        kind, thread, first, second, text = line.split(" ", 4)
        if kind == "connect":
            _peers[f"{text}:{second}"] = None
        elif is_on:
            _judge_note(kind, int(thread), int(first), int(second), text, position)


def _judge_note(
    kind: str, thread: int, first: int, second: int, library: str, position: Position | None
) -> None:
    name = "the interpreter" if library == "-" else os.path.basename(library)
    if kind == "socket":
        _sockets.append((position or positions.of_thread(thread), first, second))
    elif kind == "overflow":
        note_draw("native code drew more than could be followed", _last_import)
    elif kind == "draw":
        if not known.is_harmless_native_draw(library, first, second):
            note_draw(f"{name} drew random bytes", position or positions.of_thread(thread))
    elif position is None and positions.is_main_thread(thread):
        note_callers_draw("from OpenSSL", known.HARMLESS_OPENSSL_USERS)
    elif "ssl" not in sys.modules or not name.startswith("libcrypto.so"):
        # The calling module is unknown, and the draw is not from the interpreter's own TLS.
        note_draw(f"{name} drew from OpenSSL", position or positions.of_thread(thread))


def poll() -> None:
    """Checks for draws that no wrapper sees, and attributes them to the latest import."""
    global _unseen_draws
    since = _last_import
    if (count := native.library.unseen_draws()) != _unseen_draws:
        _unseen_draws = count
        note_draw(None, since)
    for used in filter(None, [ask() for ask in polls]):
        note_draw(f"it drew from {used}", since)


def _on_import() -> None:
    global _last_import
    if _draw is None and positions.is_main_thread(threading.get_native_id()):
        poll()
        _last_import = positions.here()
        _last_import.place = _last_import.place and f"{_last_import.place} or later"


def begin() -> None:
    """Starts to watch, after judging what came before the launcher."""
    global _last_import
    resume()
    _read_notes(positions.BEFORE_LAUNCHER)
    poll()
    _last_import = positions.AT_START
    native.library.on_note(_read_notes)
    spy_on_method(threading.Thread, "start", positions.note_start)
    for owner in os, sys.modules["posix"]:
        for name in {"urandom", "getrandom"} & vars(owner).keys():
            spy_on_function(owner, name, note_callers_draw)


def _switch(on: bool) -> None:
    global is_on
    is_on = on
    imports.finder.on_import = _on_import if on else None
    for switch in _switches:
        switch(on)


def resume() -> None:
    """Watches again, for a warm-up or a flush."""
    native.library.set_mode(native.NOTING)
    _switch(True)


def forget_peers() -> None:
    """Starts a new list of the peers that init connects to. Draws are no longer judged."""
    _peers.clear()
    native.library.set_mode(native.NOTING)


def _is_open(descriptor: int, inode: int) -> bool:
    try:
        return os.fstat(descriptor).st_ino == inode
    except OSError:
        return False


def report() -> dict[str, object]:
    """Stops watching, so that a checkpoint may come, and returns the report for the agent."""
    if not is_on:
        _read_notes()
        native.library.set_mode(native.OFF)
        return {"actions": [], "peers": list(_peers)[:MAX_REPORTED]}
    native.library.set_mode(native.EXPOSING)
    _read_notes()
    poll()
    _switch(False)
    _sockets[:] = [it for it in _sockets if _is_open(it[1], it[2])]
    acts: list[tuple[Position, dict[str, object]]]
    acts = [(position, {"socket": inode}) for position, _, inode in _sockets]
    if _draw:
        acts.append((_draw[0], {"what": _draw[1]}))
    acts.sort(key=lambda act: act[0].order)
    shown = [{**at.describe("socket" in act), **act} for at, act in acts[:MAX_REPORTED]]
    return {"actions": shown, "peers": []}
