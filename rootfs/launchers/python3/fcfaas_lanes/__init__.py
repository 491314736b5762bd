"""Thread lanes: a workflow's functions as threads of one process, each with its own interpreter.

`docs/internals/lanes.md` explains the design.
"""

from __future__ import annotations

import _imp
import os
from importlib.machinery import ModuleSpec

from fcfaas_launcher import LAUNCHER_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The kinds of reply, and the forms of an event, as in `rootfs/native/lanes/orders.c`.
OPENED, RETURNED, RAISED, WRITTEN, RESTED = range(5)
OBJECT, TEXT, FILE_OF_TEXT = range(3)

_PATH = os.path.join(os.path.dirname(LAUNCHER_FOLDER), "fcfaas_lanes.so")

library: Any = _imp.create_dynamic(ModuleSpec("fcfaas_lanes_native", None, origin=_PATH))
