"""Runs the launcher's own loop on made-up events, before any of the function's code is loaded.

Python rewrites bytecode as it gets hot. In a process that is rewound, code that was cold at the
checkpoint stays cold, and each request writes to its pages again.
"""

from __future__ import annotations

import _socket
import os
import sys

from .native import unwatched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .agent import Agent

    Loop = Callable[[Callable[[object, object], object]], object]

# Python 3.11 specialises code after its eighth run, and later versions sooner.
ROUNDS = 12
OWN_PACKAGES = {"__main__", "awslambdaric", "fcfaas_launcher", "fcfaas_native"}
EVENT = (
    b"HTTP/1.1 200 OK\r\nLambda-Runtime-Aws-Request-Id: practice\r\n"
    b'Lambda-Runtime-Trace-Id: practice\r\nContent-Length: 8\r\n\r\n{"a": 1}'
)


class _Over(BaseException):
    """Ends the loop, which would answer an `Exception` as an error and go on."""


def is_unobserved() -> bool:
    """Whether no other code, such as a `sitecustomize`, could take the events for real ones."""
    loaded = {name.partition(".")[0] for name in sys.modules}
    return loaded - sys.stdlib_module_names <= OWN_PACKAGES


def run(agent: Agent, loop: Loop) -> None:
    """Calls `loop` with a handler that echoes. The real agent hears nothing of it."""
    ours, stand_in = unwatched(_socket.socketpair)
    # A round that fails before `echo` leaves no next event, which must not be waited for.
    ours.setblocking(False)
    rounds = iter(range(ROUNDS))

    def echo(event: object, context: object) -> object:
        if next(rounds, None) is None:
            raise _Over
        stand_in.recv(4096)
        stand_in.send(EVENT)
        return event

    real = agent.divert(ours.fileno())
    stand_in.send(EVENT)
    try:
        loop(echo)
    except (_Over, BlockingIOError):
        del os.environ["_X_AMZN_TRACE_ID"]
    finally:
        agent.divert(real)
        ours.close()
        stand_in.close()
