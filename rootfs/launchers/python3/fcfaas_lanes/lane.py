"""Runs one function's tasks, in its own thread and interpreter."""

from __future__ import annotations

import _socket
import json
import os
import sys

from awslambdaric import bootstrap
from awslambdaric.lambda_context import LambdaContext
from awslambdaric.lambda_runtime_marshaller import IS_ASCII, event_text, read_event, write_result
from fcfaas_launcher import background, generators
from fcfaas_launcher.output import flush_output

from . import FILE_OF_TEXT, OBJECT, RAISED, RESTED, RETURNED, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from awslambdaric.bootstrap import Handler
    from awslambdaric.lambda_runtime_log_utils import RequestFilter

_enter, _leave, _has_strays = library.enter, library.leave, library.has_strays
_get_timeout, _set_timeout = _socket.getdefaulttimeout, _socket.setdefaulttimeout


def _read_file(descriptor: int) -> bytes:
    try:
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0)
    finally:
        os.close(descriptor)


def _exit_as_python_would(error: BaseException) -> NoReturn:
    code = error.code if isinstance(error, SystemExit) else 1
    if not isinstance(error, SystemExit):
        sys.excepthook(type(error), error, error.__traceback__)
    flush_output("" if code is None or isinstance(code, int) else f"{code}\n")
    os._exit(code & 0xFF if isinstance(code, int) else int(code is not None))


def _open_event(task: list[Any]) -> object:
    """Takes the event out of the task, so that its JSON is freed once it is read."""
    if task[4] == OBJECT:
        return task.pop()
    is_file = task[4] == FILE_OF_TEXT
    return read_event(event_text(_read_file(task.pop()) if is_file else task.pop()))


class Lane:
    """The state of one lane, all of which a rewind takes back."""

    def __init__(self, handler: Handler, stamp: RequestFilter, arn: str, orders: int) -> None:
        self._handler, self._stamp, self._arn, self._orders = handler, stamp, arn, orders
        # Some versions of Python have one default time-out for the sockets of all interpreters.
        self._timeout = _get_timeout()
        self._is_reseeded = False

    def serve(self) -> NoReturn:
        """Follows orders for as long as the process lives."""
        try:
            while True:
                if task := library.next_order(self._orders):
                    self._run(task)
                else:
                    background.flush()
                    library.reply(RESTED, self._finish(), b"")
        except BaseException as error:
            _exit_as_python_would(error)

    def _run(self, task: list[Any]) -> None:
        """`task` has the request id, deadline, trace id, client context, event's form and event."""
        _enter()
        _set_timeout(self._timeout)
        request_id = self._stamp.request_id = task[0]
        if not self._is_reseeded:
            self._is_reseeded = True
            generators.reseed()
            if task[2]:
                os.environb[bootstrap.TRACE_VARIABLE] = task[2]
        try:
            given = bootstrap.parse_client_context(task[3]) if task[3] else None
            context = LambdaContext(request_id, given, None, task[1], self._arn)
            result = self._handler(_open_event(task), context)
            if not library.reply_by_reference(result, IS_ASCII, self._finish()):
                text = write_result(result)
                library.reply(RETURNED, self._finish(), text)
        except Exception as error:
            text = json.dumps(bootstrap.report(error, request_id))
            library.reply(RAISED, self._finish(), text)

    def _finish(self) -> bool:
        """Readies the process for another lane, and returns whether this one has left work."""
        flush_output()
        self._timeout = _get_timeout()
        _leave()
        return background.has_work() or bool(_has_strays())
