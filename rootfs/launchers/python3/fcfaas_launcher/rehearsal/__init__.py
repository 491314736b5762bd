"""Drives throwaway clients before the checkpoint, so that no request is a library's first.

A rewind undoes lazy imports, loaded models and specialised bytecode. No handler runs here, and
every call goes to a stub in this process.
"""

from __future__ import annotations

import contextlib
import importlib
import sys

from .. import heap
from . import late_imports, sources

LIBRARIES = ("boto3", "requests", "urllib.request")


def run(is_init_over: bool, is_audited: bool) -> str | None:
    """Call it once init has gone as far as it is shared. Returns why calls were left out."""
    text = sources.own_text()
    named = [it for it in LIBRARIES if sources.imports(text, it) and not sources.is_own_module(it)]
    # The rest of init imports in an order of its own, and so does one that steers its imports.
    if not is_init_over or any(word in text for word in ("sys.path", "gevent", "eventlet")):
        named = [name for name in named if name in sys.modules]
    makes_calls = bool(named or sys.modules.keys() & {"botocore.client", "requests"})
    if is_audited:
        # Such a hook can be neither stopped nor taken off.
        return "an audit hook would see it" if makes_calls else None
    before = heap.anonymous_bytes()
    _load(named)
    _load(late_imports.due(text))
    if not makes_calls:
        return None
    # Most of this package is loaded only by a function that gains from it.
    from . import stage

    return stage.rehearse(text, named, before)


def _load(names: list[str]) -> None:
    for name in names:
        # The handler then meets the same error, as it would have.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
