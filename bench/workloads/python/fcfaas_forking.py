"""Turns the Python launcher into a server that forks for each request.

The child is forked before its event arrives and posts its own response, so that, as
with a rewind, the cost falls between requests.
"""

import os
from typing import Any


def install(runtime_api: Any, warmups: int) -> None:
    """Hooks the launcher's client of the Runtime API. The parent runs the warm-ups."""
    post = runtime_api.post
    posted = 0

    def post_and_fork(*arguments: object, **keywords: object) -> None:
        nonlocal posted
        post(*arguments, **keywords)
        posted += 1
        if posted > warmups:
            os._exit(0)
        while posted == warmups and os.fork():
            if os.wait()[1]:
                os._exit(1)

    runtime_api.post = post_and_fork
