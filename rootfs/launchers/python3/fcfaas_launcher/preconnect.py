"""Opens the warm-up's keep-alive connections again after a rewind, before the next request.

Under plain reuse a request would find these connections open. Only the warm-up decides which they
are, so nothing is learnt from a caller's request.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_CONNECTIONS = 8

# The `http.client` connections that the last warm-up left idle, each with its socket's time-out.
_latest: dict[int, tuple[Any, float | None]] = {}
# The idle connections of the warm-up before that. One that the handler makes is never in both.
_earlier: dict[int, tuple[Any, float | None]] = {}
_opened: list[Any] = []


def begin_warmup() -> None:
    """Starts a new list of idle connections. Call it before each run of the warm-up."""
    global _earlier, _latest
    _earlier, _latest = _latest, {}


def note_idle(connection: Any) -> None:
    """Remembers an idle connection. Call it before that is closed for the checkpoint."""
    # Skip proxied connections: their pool sets up the tunnel, and `connect` would bypass it.
    if not (getattr(connection, "_tunnel_host", None) or getattr(connection, "proxy", None)):
        _latest[id(connection)] = connection, connection.sock.gettimeout()


def is_wanted() -> bool:
    """Whether the warm-up has shown a connection that requests use."""
    # Not with other threads: one may own a connection, and its timers would start to run early.
    return len(sys._current_frames()) == 1 and not _latest.keys().isdisjoint(_earlier)


def open_all() -> None:
    """Opens the connections. The agent undoes an attempt that takes too long."""
    lasting = [entry for key, entry in _latest.items() if key in _earlier]
    for connection, timeout in lasting[:MAX_CONNECTIONS]:
        try:
            connection.connect()
            connection.sock.settimeout(timeout)
            _opened.append(connection)
        except Exception:
            # The request then meets the same error, if it needs the connection.
            connection.close()


def drop_broken() -> None:
    """Closes the opened connections whose servers have hung up. Call it just before the request.

    The read also consumes TLS session tickets, which urllib3 would mistake for a hang-up.
    """
    while _opened:
        connection = _opened.pop()
        socket = connection.sock
        timeout = socket.gettimeout()
        socket.settimeout(0)
        try:
            socket.recv(1)
        except OSError as error:
            if type(error).__name__ in ("BlockingIOError", "SSLWantReadError"):
                socket.settimeout(timeout)
                continue
        connection.close()
