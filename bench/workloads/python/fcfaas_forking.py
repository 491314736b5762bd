"""Turns the Python launcher into a server that forks for each request.

The child is forked before its event arrives and posts its own response, so that, as
with a rewind, the cost falls between requests.
"""

import os
import sys
from typing import Any


def install(warmups: int) -> None:
    """Hooks the launcher's wait for an event. The parent runs the warm-ups."""
    lifecycle_class = sys.modules["fcfaas_launcher.lifecycle"].Lifecycle
    next_event = lifecycle_class.next_event
    served = 0

    def next_event_in_a_child(lifecycle: Any) -> object:
        nonlocal served
        if served >= warmups:
            # Send the last result, which is still queued.
            lifecycle._agent.send()
            if served > warmups:
                os._exit(0)
            # Without this, each child would prepare for a checkpoint.
            lifecycle._report(is_end_of_init=True)
            while os.fork():
                if os.wait()[1]:
                    os._exit(1)
        served += 1
        return next_event(lifecycle)

    lifecycle_class.next_event = next_event_in_a_child
