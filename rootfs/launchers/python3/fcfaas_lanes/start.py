"""A lane's init, and the judgement of whether its function can be a thread."""

from __future__ import annotations

import _socket
import _thread
import os
import re
import signal
import sys
import threading
import time
import warnings

from awslambdaric import bootstrap
from awslambdaric.lambda_context import LambdaContext
from awslambdaric.lambda_runtime_log_utils import set_up_logging
from awslambdaric.lambda_runtime_marshaller import read_event
from fcfaas_launcher import background, known, native, watch
from fcfaas_launcher.lifecycle import Lifecycle
from fcfaas_launcher.rehearsal import sources

from . import library
from .lane import Lane

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from fcfaas_launcher.agent import Order

SCANNED_BYTES = 8 << 20
# These work only in a process's main thread or main interpreter, or would affect every lane.
NEEDS_A_PROCESS = re.compile(
    r"\b(signal\.signal|from signal import|add_signal_handler|os\.fork|multiprocessing"
    r"|ProcessPoolExecutor|preexec_fn|setlocale|tzset|setrlimit|gevent|eventlet)\b"
)


class ScriptedAgent:
    """Stands in for the agent, and gives the orders that come before a checkpoint."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.address = os.environ["AWS_LAMBDA_RUNTIME_API"]
        chores = ["flush", "rehearse"][: 1 + settings["rehearses"]]
        self._steps = iter([*chores, *[None] * settings["warmups"], "flush", "tidy"])

    def ask(self, request: str) -> Order:
        """The next chore or warm-up, and at last an event that only marks the end."""
        step = next(self._steps, "")
        return [step, step is None, False]


def _refuse_to_fork() -> int:
    raise OSError("a thread lane cannot fork; give the function FCFAAS_LANES=processes")


def _fail(error: Exception, _: str) -> NoReturn:
    raise error


def _adapt_to_a_thread() -> None:
    main: Any = threading.main_thread()
    active = threading._active  # type: ignore[attr-defined]
    main._ident, main._native_id = threading.get_ident(), threading.get_native_id()
    active.clear()
    active[main._ident] = main
    os.fork = _refuse_to_fork
    # Event loops set this whenever they start. A lane has no signal handler to be woken for.
    signal.set_wakeup_fd = lambda *_, **__: -1
    warnings.filterwarnings("ignore", "NumPy was imported from a Python sub-interpreter")
    _socket.setdefaulttimeout(None)
    # Python lists the threads of all interpreters.
    frames = sys._current_frames
    background._current_frames = lambda: {key: it for key, it in frames().items() if key in active}
    # Only the main thread can be told of a native draw at once, and so say which module asked
    # OpenSSL. That was judged in the function's own sandbox, and other draws are read at imports.
    native.library.on_note = watch.polls.append
    known.HARMLESS_OPENSSL_USERS += ("",)  # type: ignore[assignment]


def _initialise(settings: dict[str, Any], orders: int) -> Lane | str:
    """Returns the lane, or else why the function must keep its sandbox."""
    if found := NEEDS_A_PROCESS.search(sources.own_text(SCANNED_BYTES)):
        return f"its code has `{found[0]}`, which needs a process"
    _adapt_to_a_thread()
    stamp = set_up_logging()
    bootstrap.set_up_path()
    lifecycle = Lifecycle(ScriptedAgent(settings), _fail)  # type: ignore[arg-type]
    lifecycle.begin_init()
    handler = bootstrap.load_handler(os.environ["_HANDLER"])
    warmups = 0
    while lifecycle.next_event()[1]:
        warmups += 1
        stamp.request_id = f"warmup-{warmups}"
        deadline = int(time.time() * 1000) + settings["timeout_ms"]
        context = LambdaContext(stamp.request_id, None, None, deadline, settings["arn"])
        handler(read_event(settings["warmup"]), context)
    if _thread._count():
        return "its init leaves threads, which would run beside the other functions"
    if bootstrap.is_wrapped():
        return "it wraps or replaces a part of the runtime"
    if watch.has_drawn():
        return "its init, as a thread, draws a random value that cannot be shared"
    return Lane(handler, stamp, settings["arn"], orders)


def run(settings: dict[str, Any], orders: int, verdict: int) -> None:
    """Runs init, writes any reason against this lane to `verdict`, and then serves tasks."""
    try:
        lane = _initialise(settings, orders)
    except BaseException as error:
        lane = f"its init fails as a thread: {type(error).__name__}: {error}"
    library.leave()
    if isinstance(lane, str):
        os.write(verdict, lane[:300].encode(errors="replace"))
    os.close(verdict)
    threading.Event().wait() if isinstance(lane, str) else lane.serve()
