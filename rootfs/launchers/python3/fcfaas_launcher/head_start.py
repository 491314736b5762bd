"""Starts before the function is known, so that a tenant's functions share this much of memory."""

from __future__ import annotations

import os

from . import heap
from .agent import Agent

# The agent overwrites this variable with the function's, in `/proc/self/environ`.
ROOM = b"_FCFAAS_ROOM"


def await_function(address: str) -> None:
    """Returns once the function's code is mounted and its variables are set."""
    # Nearly every function would load this next.
    from . import rehearsal  # noqa: F401

    del os.environb[ROOM]
    agent = Agent(address)
    heap.tidy()
    agent.call("restore/next")
    agent.close()
    with open("/proc/self/environ", "rb") as variables:
        for variable in variables.read().split(b"\0")[:-1]:
            name, _, value = variable.partition(b"=")
            if name != ROOM:
                os.environb.setdefault(name, value)
    # The working directory is still the empty folder under the new mount.
    os.chdir(os.environ["LAMBDA_TASK_ROOT"])
