"""An HTTP server on loopback that gives one answer to everything."""

from __future__ import annotations

import _socket
import _thread
import contextlib
import os
import re

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT"
LENGTH = re.compile(rb"\r\ncontent-length: (\d+)", re.IGNORECASE)


class Stub:
    """The server. It uses nothing that a tracer or gevent replaces."""

    def __init__(self) -> None:
        self.reply = b""
        self._listener = _socket.socket()
        self._listener.settimeout(None)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        # Use a host name, so that name lookups are rehearsed too.
        self.url = f"http://localhost:{self._listener.getsockname()[1]}"
        self._running = _thread.allocate_lock()
        self._running.acquire()
        _thread.start_new_thread(self._serve, ())

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener._accept()  # type: ignore[attr-defined]
                with contextlib.suppress(OSError):
                    self._answer(client)
                os.close(client)
        self._running.release()

    def _answer(self, client: int) -> None:
        request = b""
        while b"\r\n\r\n" not in request and (more := os.read(client, 65536)):
            request += more
        head, _, body = request.partition(b"\r\n\r\n")
        if b"100-continue" in head:
            os.write(client, b"HTTP/1.1 100 Continue\r\n\r\n")
        length = int(found[1]) if (found := LENGTH.search(head)) else 0
        while len(body) < length and (more := os.read(client, 65536)):
            body += more
        ending = b"\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(self.reply)
        os.write(client, HEAD + ending + self.reply)

    def close(self) -> None:
        """Stops the server, and waits for its thread."""
        self._listener.shutdown(_socket.SHUT_RDWR)
        self._running.acquire()
        self._listener.close()
