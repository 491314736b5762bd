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
    """Rehearses, once the shared part of init has run. Returns why any calls were left out."""
    text = sources.own_text()
    named = [it for it in LIBRARIES if sources.imports(text, it) and not sources.is_own_module(it)]
    # Import nothing new if init is unfinished, or controls its imports: the order may matter.
    if not is_init_over or any(word in text for word in ("sys.path", "gevent", "eventlet")):
        named = [name for name in named if name in sys.modules]
    makes_calls = bool(named or sys.modules.keys() & {"botocore.client", "requests"})
    if is_audited:
        # An audit hook can be neither suspended nor removed.
        return "an audit hook would see it" if makes_calls else None
    before = heap.anonymous_bytes()
    _load(named)
    _load(late_imports.due(text))
    if not makes_calls:
        return None
    # Imported late, so that only a function that gains from a rehearsal loads it.
    from . import stage

    return stage.rehearse(text, named, before)


def _load(names: list[str]) -> None:
    for name in names:
        # The handler will meet the same error, as it would without a rehearsal.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
