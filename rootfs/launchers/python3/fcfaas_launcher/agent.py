"""A keep-alive connection to the agent's Runtime API."""

from __future__ import annotations

import _socket

from .native import library, unwatched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The agent's answer, as a list: a chore or None; whether it is a warm-up; whether to reseed;
    # and then an event's request id, deadline, function ARN, trace id, tenant id, client context
    # and body.
    Order = list[Any]

GET = "GET /2018-06-01/runtime/%s HTTP/1.1\r\nHost: lambda\r\n%s\r\n"
POST = "POST /2018-06-01/runtime/%s HTTP/1.1\r\nHost: lambda\r\n%sContent-Length: %d\r\n\r\n"

_send, _receive_order = library.send, library.receive_order


class Agent:
    """A client that sends a result and the request for the next event in one write."""

    def __init__(self, address: str) -> None:
        self.address = address
        host, _, port = address.rpartition(":")
        self._socket = unwatched(_socket.socket)
        # The function may have set a default time-out.
        self._socket.settimeout(None)
        self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        unwatched(self._socket.connect, (host.encode(), int(port)))
        self._fd = self._socket.fileno()
        self._head: str = ""
        self._body: bytes | str = ""

    def divert(self, fd: int) -> int:
        """Talks over another descriptor from now on, and returns the last one."""
        last, self._fd = self._fd, fd
        return last

    def queue(self, route: str, body: bytes | str, headers: str = "") -> None:
        """Queues one post for the next send. Text must be ASCII; `headers` are whole lines."""
        self._head, self._body = POST % (route, headers, len(body)), body

    def send(self, request: str = "") -> None:
        """Sends what is queued, and then `request`."""
        head, body = self._head, self._body
        self._head = self._body = ""
        _send(self._fd, head, body, request)

    def ask(self, request: str) -> Order:
        """Sends `request`, and returns the next answer with status 200, skipping others."""
        self.send(request)
        order: Order = _receive_order(self._fd)
        return order

    def call(self, route: str, body: bytes | str | None = None) -> bytes | None:
        """Gets or posts, and returns the body of a 200. No other answer may be pending."""
        if body is not None:
            self.queue(route, body)
        self.send(GET % (route, "") if body is None else "")
        answer = library.receive_answer(self._fd)
        return None if answer is None else bytes(answer)

    def close(self) -> None:
        """Closes the connection."""
        self._socket.close()
