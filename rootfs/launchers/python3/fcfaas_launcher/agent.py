"""A keep-alive connection to the agent's Runtime API."""

from __future__ import annotations

import _socket
import sys

GET = b"GET /2018-06-01/runtime/%b HTTP/1.1\r\nHost: lambda\r\n%b\r\n"
POST = b"POST /2018-06-01/runtime/%b HTTP/1.1\r\nHost: lambda\r\n%bContent-Length: %d\r\n\r\n%b"
RECEIVE_BYTES = 16 * 1024


def get(route: str, headers: bytes = b"") -> bytes:
    """A request with no body. `headers` are whole lines."""
    return GET % (route.encode(), headers)


def post(route: str, body: bytes, headers: bytes = b"") -> bytes:
    """A request with a body. `headers` are whole lines."""
    return POST % (route.encode(), headers, len(body), body)


class Agent:
    """Sends requests, several in one write where it can."""

    def __init__(self, address: str) -> None:
        self.address = address
        host, _, port = address.rpartition(":")
        self._socket = _socket.socket()
        # The function may have set a default time-out.
        self._socket.settimeout(None)
        self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._socket.connect((host.encode(), int(port)))
        self._unsent = self._unread = b""

    def queue(self, request: bytes) -> None:
        """Holds a request back until the next is sent."""
        self._unsent += request

    def send(self, request: bytes = b"") -> None:
        """Sends what is queued, and then `request`."""
        unsent, self._unsent = self._unsent, b""
        self._socket.sendall(unsent + request)

    def call(self, request: bytes) -> bytes | None:
        """Returns the body of the answer, if that is a 200. No other answer may be due."""
        self.send(request)
        is_ok, _, body = self._receive()
        return body if is_ok else None

    def wait_for_order(self) -> tuple[dict[str, str], bytes]:
        """Returns the headers and the body of the next 200, passing over the answers to posts."""
        while True:
            is_ok, headers, body = self._receive()
            if is_ok:
                return headers, body

    def close(self) -> None:
        """Hangs up."""
        self._socket.close()

    def _receive(self) -> tuple[bool, dict[str, str], bytes]:
        data = self._unread
        while (head_end := data.find(b"\r\n\r\n")) < 0:
            data += self._read(RECEIVE_BYTES)
        status, *lines = data[:head_end].decode().split("\r\n")
        headers = dict([line.split(": ", 1) for line in lines])
        start = head_end + 4
        end = start + int(headers["Content-Length"])
        while len(data) < end:
            data += self._read(end - len(data), _socket.MSG_WAITALL)
        self._unread = data[end:]
        return status == "HTTP/1.1 200 OK", headers, data[start:end]

    def _read(self, size: int, flags: int = 0) -> bytes:
        data = self._socket.recv(size, flags)
        if not data:
            sys.exit("the Runtime API hung up")
        return data
