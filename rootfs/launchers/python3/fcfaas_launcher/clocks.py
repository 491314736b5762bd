"""Finds where the function's own top-level code first reads a clock.

The code may be timing a connection or setting a deadline for it. If the checkpoint came after the
read, the checkpoint's age would count as elapsed time.
"""

from __future__ import annotations

import itertools
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

CLOCKS = frozenset(
    [
        "monotonic",
        "monotonic_ns",
        "now",
        "perf_counter",
        "perf_counter_ns",
        "time",
        "time_ns",
        "utcnow",
    ]
)
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def earlier_read(statements: list[tuple[CodeType, int]], is_connection: bool) -> str | None:
    """The point of a clock read before `statements`, which are a chain of nested imports."""
    root = os.environ.get("LAMBDA_TASK_ROOT")
    for depth, (code, line) in enumerate(statements):
        # Libraries often note their load time but seldom connect then, so only a connection counts.
        counts = is_connection or depth == 0 or os.path.dirname(code.co_filename) == root
        if counts and (read := _first_read(code)) and read < line:
            return f"{code.co_filename}:{read}"
    return None


def _first_read(code: CodeType) -> int | None:
    if CLOCKS.isdisjoint(code.co_names):
        return None
    import dis

    names, starts, line = set(CLOCKS), dict(dis.findlinestarts(code)), None
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        line = starts.get(step.offset, line)
        if step.opname == "IMPORT_FROM" and step.argval in CLOCKS:
            names.add(following.argval)
        is_load = step.opname in ("LOAD_NAME", *ATTRIBUTE_LOADS)
        # In `time.sleep`, `time` names the module and not the clock function.
        if is_load and step.argval in names and following.opname not in ATTRIBUTE_LOADS:
            return line
    return None
