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

from . import library, wire
from .wire import MAX_PAYLOAD_BYTES, ORDER, REPLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from awslambdaric.bootstrap import Handler
    from awslambdaric.lambda_runtime_log_utils import RequestFilter

# So little JSON costs less than the question for it would, and so goes with the result.
SHORT_BYTES = 1024
ONE_DESCRIPTOR = _socket.CMSG_SPACE(4)

_enter, _leave, _has_strays = library.enter, library.leave, library.has_strays
_get_timeout, _set_timeout = _socket.getdefaulttimeout, _socket.setdefaulttimeout


def _has_work() -> bool:
    return background.has_work() or bool(_has_strays())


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


class Lane:
    """The state of one lane, all of which a rewind takes back."""

    def __init__(
        self, handler: Handler, stamp: RequestFilter, arn: str, orders: int, replies: int
    ) -> None:
        self._handler, self._stamp, self._arn, self._replies = handler, stamp, arn, replies
        self._orders = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, orders)
        self._orders.settimeout(None)
        # Some versions of Python have one default time-out for the sockets of all interpreters.
        self._timeout = _get_timeout()
        self._is_reseeded = False

    def serve(self) -> NoReturn:
        """Follows orders for as long as the process lives."""
        buffer = memoryview(bytearray(wire.ORDER_BYTES))
        buffers, receive, unpack = [buffer], self._orders.recvmsg_into, ORDER.unpack_from
        try:
            while True:
                attached = receive(buffers, ONE_DESCRIPTOR)[1]
                kind, released, extras, text, handle, deadline, request_id = unpack(buffer)
                if kind == wire.WRITE:
                    head = REPLY.pack(wire.WRITTEN, 0, handle, text, text)
                    library.write_json(self._replies, head, handle)
                    continue
                if kind == wire.REST:
                    background.flush()
                    flush_output()
                    self._leave()
                    self._reply(wire.RESTED, _has_work(), 0, 0, b"")
                    continue
                at = ORDER.size + released
                for spent in buffer[ORDER.size : at].cast("Q"):
                    library.release(spent)
                event = [handle or bytes(buffer[at + extras : at + extras + text])]
                if attached:
                    event = [_read_file(int.from_bytes(attached[0][2], "little"))]
                self._run(request_id.decode(), deadline, bytes(buffer[at : at + extras]), event)
        except BaseException as error:
            _exit_as_python_would(error)

    def _run(self, request_id: str, deadline: int, extras: bytes, event: list[Any]) -> None:
        """`event` holds a handle or JSON, in a list so that the JSON is freed once it is read."""
        _enter()
        _set_timeout(self._timeout)
        self._stamp.request_id = request_id
        trace_id, _, client_context = extras.partition(b"\n")
        if not self._is_reseeded:
            self._is_reseeded = True
            generators.reseed()
            if trace_id:
                os.environb[bootstrap.TRACE_VARIABLE] = trace_id
        kind, handle, text = wire.RETURNED, 0, None
        try:
            given = bootstrap.parse_client_context(client_context.decode())
            context = LambdaContext(request_id, given, None, deadline, self._arn)
            result = self._handler(self._open(event), context)
            handle, length = library.hold(result, IS_ASCII, MAX_PAYLOAD_BYTES)
            if not handle:
                text = write_result(result)
            del result
        except Exception as error:
            kind, text = wire.RAISED, json.dumps(bootstrap.report(error, request_id))
        flush_output()
        has_work = _has_work()
        self._leave()
        if text is not None:
            body = text.encode() if isinstance(text, str) else text
            self._reply(kind, has_work, 0, len(body), body * (len(body) <= MAX_PAYLOAD_BYTES))
        elif length <= SHORT_BYTES:
            head = REPLY.pack(kind, has_work, handle, length, length)
            library.write_json(self._replies, head, handle)
        else:
            self._reply(kind, has_work, handle, length, b"")

    @staticmethod
    def _open(event: list[Any]) -> object:
        if isinstance(event[0], int):
            return library.rebuild(event[0])
        return read_event(event_text(event.pop()))

    def _leave(self) -> None:
        self._timeout = _get_timeout()
        _leave()

    def _reply(self, kind: int, has_work: bool, handle: int, length: int, text: bytes) -> None:
        for piece in REPLY.pack(kind, has_work, handle, length, len(text)), text:
            rest = memoryview(piece)
            while rest:
                rest = rest[os.write(self._replies, rest) :]
