"""The process of the lanes, which the agent runs as it runs any function.

Its init starts the lanes. One request lasts for a whole execution, whose tasks come straight to the
lanes, and the rewind after that request undoes them all.
"""

from __future__ import annotations

import json
import os
import sys
import threading

from fcfaas_launcher import LAUNCHER_FOLDER, native

from . import OPENED, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A lane's `__main__`, in which monitoring agents look for `bootstrap`. Its interpreter was made
# outside its root folder, and so has yet to see the function's code.
SOURCE = f"""\
import os, site, sys
sys.set_int_max_str_digits({sys.get_int_max_str_digits()})
sys.path_importer_cache.clear()
sys.path.insert(0, {LAUNCHER_FOLDER!r})
sys.argv[:] = [{LAUNCHER_FOLDER!r} + "/bootstrap.py"]
from fcfaas_lanes import extensions
extensions.keep_apart(%d)
if "PYTHONPATH" in os.environ:
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()
from awslambdaric import bootstrap
from fcfaas_lanes import start
start.run(%a, %d, %d)
"""


class Refused(Exception):
    """Some functions cannot be lanes. The message is JSON, with a reason or null for each lane."""


def _start(number: int, settings: dict[str, Any], orders: int) -> str | None:
    """Runs one lane's init, and returns why it cannot be a lane, if it cannot."""
    variables = {**settings.pop("variables"), "_FCFAAS_LAUNCH": "-1 watch"}
    lines = [os.fsencode(f"{name}={value}") for name, value in variables.items()]
    verdict, verdict_writer = os.pipe()
    native.library.set_mode(native.NOTING)
    source = SOURCE % (number, settings, orders, verdict_writer)
    library.start(f"/var/task/{number}", lines, source)
    with open(verdict, encoding="utf-8") as file:
        return file.read() or None


def handler(event: object, context: object) -> None:
    """Says that the lanes may run, and waits for the rewind."""
    library.reply(OPENED, False, b"")
    threading.Event().wait()


_plan, _output, _replies, *_orders = map(int, os.environ["_FCFAAS_LANES"].split())
for _fd in 1, 2:
    os.dup2(_output, _fd)
for _fd in _replies, *_orders:
    os.set_inheritable(_fd, False)
for _fd in _orders:
    os.set_blocking(_fd, True)
library.set_pipe(_replies)
_all_settings = json.loads(os.pread(_plan, os.fstat(_plan).st_size, 0))
os.close(_plan)
os.close(_output)
_refusals = list(map(_start, range(len(_orders)), _all_settings, _orders))
library.finish_starting()
if any(_refusals):
    raise Refused(json.dumps(_refusals))
