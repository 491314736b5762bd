#!/usr/bin/python3
"""A runtime whose event is a Python script, which posts the response step by step."""

import os
import socket
import time
from pathlib import Path
from urllib.request import urlopen

ROUTE = "/2018-06-01/runtime/invocation"
STREAMING = "Lambda-Runtime-Function-Response-Mode: streaming\r\nContent-Type: text/plain"
address = os.environ["AWS_LAMBDA_RUNTIME_API"]


class Post:
    """One chunked response."""

    def __init__(self, headers: str = STREAMING) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        start = f"POST {ROUTE}/{request_id}/response HTTP/1.1\r\nTransfer-Encoding: chunked"
        self.socket.sendall(f"{start}\r\n{headers}\r\n\r\n".encode())

    def send(self, piece: bytes, times: int = 1) -> "Post":
        """Sends a chunk."""
        for _ in range(times):
            self.socket.sendall(b"%x\r\n%b\r\n" % (len(piece), piece))
        return self

    def wait_for(self, file: str) -> "Post":
        """Waits until the package has this file."""
        while not Path(file).exists():
            time.sleep(0.005)
        return self

    def end(self, trailers: str = "") -> None:
        """Sends the last chunk. The trailers are whole lines."""
        with self.socket:
            self.socket.sendall(f"0\r\n{trailers}\r\n".encode())
            self.socket.recv(1024)


while True:
    with urlopen(f"http://{address}{ROUTE}/next") as event:
        request_id, script = event.headers["Lambda-Runtime-Aws-Request-Id"], event.read()
    exec(script)
