"""Closes idle connections that their clients reopen automatically."""

from __future__ import annotations

import sys

from . import preconnect
from .heap import instances_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _close_http_client(connection: Any) -> None:
    fields = vars(connection)
    response = fields.get("_HTTPConnection__response")
    is_idle = fields.get("_HTTPConnection__state") == "Idle"
    is_read = response is None or response.isclosed()
    if fields.get("sock") and connection.auto_open and is_idle and is_read:
        preconnect.note_idle(connection)
        connection.close()


def _close_httpcore(connection: Any) -> None:
    if connection.is_idle():
        connection.close()


# boto3, requests and urllib3 use `http.client`, and httpx uses `httpcore`.
CLOSERS = [
    ("http.client", "HTTPConnection", _close_http_client),
    ("httpcore", "HTTP11Connection", _close_httpcore),
]


def close_idle() -> None:
    """Closes idle HTTP connections, which carry no session."""
    for module, name, close in CLOSERS:
        if kind := getattr(sys.modules.get(module), name, None):
            for found in instances_of(kind):
                close(found)
