"""Drives throwaway clients before the checkpoint, so that no request is a library's first.

A rewind undoes lazy imports, loaded models and specialised bytecode. No handler runs here, and
every call goes to a stub in this process.
"""

from __future__ import annotations

import sys

from . import sources

LIBRARIES = ("boto3", "requests", "urllib.request")


def run(is_init_over: bool) -> None:
    """Call it once init has gone as far as it is shared."""
    text = sources.own_text()
    named = [it for it in LIBRARIES if sources.imports(text, it) and not sources.is_own_module(it)]
    # The rest of init imports in an order of its own, and so does one that steers its imports.
    if not is_init_over or any(word in text for word in ("sys.path", "gevent", "eventlet")):
        named = [name for name in named if name in sys.modules]
    if named or sys.modules.keys() & {"botocore.client", "requests"}:
        # Most of this package is loaded only by a function that gains from it.
        from . import stage

        stage.rehearse(text, named)
