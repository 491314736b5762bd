"""Runs a Python Lambda handler against the Lambda Runtime API.

Every page that a request writes has to be rewound, so the path from one event to
the next is short: one send, one receive, and no HTTP library.
"""

from __future__ import annotations

import _socket
import importlib
import json
import logging
import os
import sys
import time
import traceback

TYPE_CHECKING = False  # Importing typing would cost every function time and memory.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")
    Handler = Callable[[Any, "LambdaContext"], object]

NEXT = b"GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\nHost: lambda\r\n\r\n"
POST = b"POST /2018-06-01/runtime/%b HTTP/1.1\r\nHost: lambda\r\n%bContent-Length: %d\r\n\r\n%b%b"
RECEIVE_BYTES = 16 * 1024
CO_COROUTINE = 0x80


class LauncherError(Exception):
    """A failure that Lambda reports under a name of its own."""

    def __init__(self, name: str, message: str, stack: list[str] | None = None) -> None:
        super().__init__(message)
        self.error_type = f"Runtime.{name}"
        self.stack = stack or []


class RuntimeApi:
    """One keep-alive connection to the agent."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self._socket = _socket.socket()
        self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._socket.connect((host.encode(), int(port)))
        self._unread = b""

    def ask_for_event(self) -> None:
        """Says that init is over."""
        self._socket.sendall(NEXT)

    def post(self, route: str, body: bytes, headers: bytes = b"", then: bytes = b"") -> None:
        """Posts a result, with a further request in the same write."""
        self._socket.sendall(POST % (route.encode(), headers, len(body), body, then))

    def receive(self) -> tuple[bool, dict[str, str], bytes]:
        """Reads one answer: whether it is an event, its headers and its body."""
        data = self._unread
        while (head_end := data.find(b"\r\n\r\n")) < 0:
            data += self._read(RECEIVE_BYTES)
        status, *lines = data[:head_end].decode().split("\r\n")
        headers = dict([line.split(": ", 1) for line in lines])
        start = head_end + 4
        end = start + int(headers["Content-Length"])
        while len(data) < end:
            data += self._read(end - len(data), _socket.MSG_WAITALL)
        self._unread = data[end:]
        return status == "HTTP/1.1 200 OK", headers, data[start:end]

    def _read(self, size: int, flags: int = 0) -> bytes:
        data = self._socket.recv(size, flags)
        if not data:
            sys.exit("the Runtime API hung up")
        return data


class CognitoIdentity:
    """The caller's Cognito identity, which this host never has."""

    cognito_identity_id = None
    cognito_identity_pool_id = None


class Client:
    """The application that a client context describes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.installation_id = fields.get("installation_id")
        self.app_title = fields.get("app_title")
        self.app_version_name = fields.get("app_version_name")
        self.app_version_code = fields.get("app_version_code")
        self.app_package_name = fields.get("app_package_name")


class ClientContext:
    """What the caller sent as `X-Amz-Client-Context`."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        client = fields.get("client")
        self.client = Client(client) if client else None
        self.custom = fields.get("custom")
        self.env = fields.get("env")


class LambdaContext:
    """The handler's second argument."""

    function_name = os.environ.get("AWS_LAMBDA_FUNCTION_NAME")
    function_version = os.environ.get("AWS_LAMBDA_FUNCTION_VERSION")
    memory_limit_in_mb = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")
    log_group_name = os.environ.get("AWS_LAMBDA_LOG_GROUP_NAME")
    log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME")
    identity = CognitoIdentity()

    def __init__(self, headers: dict[str, str]) -> None:
        self.aws_request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        self.invoked_function_arn = headers["Lambda-Runtime-Invoked-Function-Arn"]
        self.tenant_id = headers.get("Lambda-Runtime-Aws-Tenant-Id")
        client_context = headers.get("Lambda-Runtime-Client-Context")
        self.client_context = ClientContext(client_context) if client_context else None
        self._deadline_ms = int(headers["Lambda-Runtime-Deadline-Ms"])

    def get_remaining_time_in_millis(self) -> int:
        """The time left before the request times out."""
        return max(self._deadline_ms - time.time_ns() // 1_000_000, 0)

    def log(self, message: object) -> None:
        """Writes to the function's log."""
        sys.stdout.write(str(message))


class RequestIdFilter(logging.Filter):
    """Stamps log records with the id of the running request."""

    request_id = ""

    def filter(self, record: logging.LogRecord) -> bool:
        """Lets every record through."""
        record.aws_request_id = self.request_id
        return True


def set_up_logging() -> RequestIdFilter:
    """Gives the root logger Lambda's format."""
    # Whole lines leave at once, so that a crash or a time-out loses none.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    formatter = logging.Formatter(
        "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s",
        "%Y-%m-%dT%H:%M:%S",
    )
    formatter.converter = time.gmtime
    stamp = RequestIdFilter()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(formatter)
    handler.addFilter(stamp)
    logging.root.addHandler(handler)
    level = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "").upper()
    if isinstance(logging.getLevelName(level), int):
        logging.root.setLevel(level)
    return stamp


def set_up_path() -> None:
    """Puts the package and then the layers first, in place of the launcher's folder."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    layers = [f"/opt/python/lib/{version}/site-packages", "/opt/python"]
    rest = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    sys.path[:] = [os.environ["LAMBDA_TASK_ROOT"], *layers, *rest]


def user_stack(error: BaseException) -> list[str]:
    """The traceback, without the frames of the launcher and of the import system."""
    hidden = (__file__, importlib.__file__, "<frozen importlib")
    frames = traceback.extract_tb(error.__traceback__)
    return traceback.format_list([f for f in frames if not f.filename.startswith(hidden)])


def report(error: Exception, request_id: str) -> bytes:
    """Logs an error, and returns it as Lambda's JSON."""
    if isinstance(error, LauncherError):
        error_type, stack = error.error_type, error.stack
    else:
        error_type, stack = type(error).__name__, user_stack(error)
    try:
        message = str(error)
    except Exception:
        message = "<the exception cannot be printed>"
    text = f"[ERROR] {error_type}: {message}\n"
    if stack:
        text += "Traceback (most recent call last):\n" + "".join(stack)
    flush_output(text)
    fields = {"errorMessage": message, "errorType": error_type, "requestId": request_id}
    return json.dumps({**fields, "stackTrace": stack}).encode()


def flush_output(last_words: str = "") -> None:
    """Gets a request's output out before its response, if the streams still work."""
    try:
        sys.stdout.flush()
        if last_words:
            sys.stderr.write(last_words)
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass


def as_identifier(name: str) -> str:
    """The name that Python gives a function whose source spells it so."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFKC", name)


def load_handler(name: str) -> Handler:
    """Imports `package.module.function`, or `folder/module.function`."""
    dotted = name.replace("\\", "/").removeprefix("./").replace("/", ".")
    module_name, _, function_name = dotted.rpartition(".")
    if not module_name or not function_name or module_name.startswith("."):
        raise LauncherError("MalformedHandlerName", f"Bad handler '{name}': use MODULE.FUNCTION")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        message = f"Unable to import module '{module_name}': {error}"
        raise LauncherError("ImportModuleError", message, user_stack(error)) from None
    except SyntaxError as error:
        message = f"Syntax error in module '{module_name}': {error}"
        stack = user_stack(error) + traceback.format_exception_only(error)[:-1]
        raise LauncherError("UserCodeSyntaxError", message, stack) from None
    handler: Handler | None = getattr(module, as_identifier(function_name), None)
    if not callable(handler):
        message = f"Handler '{function_name}' missing on module '{module_name}'"
        raise LauncherError("HandlerNotFound", message)
    before_request = getattr(module, "fcfaas_before_request", None)
    if before_request is None:
        return handler
    if getattr(getattr(before_request, "__code__", None), "co_flags", 0) & CO_COROUTINE:
        raise TypeError("fcfaas_before_request cannot be async")

    def with_hook(event: object, context: LambdaContext) -> object:
        before_request()
        return handler(event, context)

    return with_hook


def imports_header(known: int) -> bytes:
    """Names a module for each of a few packages, of those that follow the first `known`."""
    # A module moves to the end once its own imports are done, so the user's are last.
    latest = {str(name).partition(".")[0]: str(name) for name in list(sys.modules)[known:]}
    public = [name for name in reversed(latest.values()) if name[:1] != "_"]
    names = [name for name in public if name.isprintable()]
    return f"Lambda-Runtime-Fcfaas-Imported: {', '.join(names[:3])}\r\n".encode() if names else b""


def close_idle_http_connections() -> None:
    """Has http.client, and all that builds on it, connect afresh instead of finding a cut."""
    if not (client := sys.modules.get("http.client")):
        return
    import gc

    for found in gc.get_objects():
        # Unlike isinstance, this runs no code of a proxy object's.
        if issubclass(type(found), client.HTTPConnection):
            fields = vars(found)
            response = fields.get("_HTTPConnection__response")
            is_idle = fields.get("_HTTPConnection__state") == "Idle"
            is_read = response is None or response.isclosed()
            if fields.get("sock") and found.auto_open and is_idle and is_read:
                found.close()


# `RAND_add` of each copy of OpenSSL that a wheel or a layer has brought, by its path.
bundled_generators: dict[bytes, Callable[[bytes], object]] = {}


def find_bundled_generators() -> None:
    """Finds the copies of OpenSSL that the ssl module does not reach, such as psycopg's."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {line[line.find(b"/") : -1] for line in maps if b"/libcrypto" in line}
    for path in paths - bundled_generators.keys():
        if path.startswith((b"/var/task/", b"/opt/")):
            add_bundled_generator(path)


def add_bundled_generator(path: bytes) -> None:
    """Notes how to reseed a library that is loaded, if it is indeed OpenSSL."""
    import ctypes

    try:
        add = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).RAND_add
    except (AttributeError, OSError):
        return
    add.argtypes, add.restype = [ctypes.c_char_p, ctypes.c_int, ctypes.c_double], None
    bundled_generators[path] = lambda seed: add(seed, len(seed), len(seed))


def prepare_for_checkpoint() -> None:
    """Runs wherever the checkpoint may come, so that no request pays for it."""
    close_idle_http_connections()
    find_bundled_generators()


def reseed() -> None:
    """Gives fresh seeds to the generators that a rewind or a clone would repeat.

    One that is not imported yet seeds itself when it is.
    """
    modules = sys.modules
    if random := modules.get("random"):
        random.seed(int.from_bytes(os.urandom(32), "big"))
    if numpy_random := modules.get("numpy.random"):
        numpy_random.seed(memoryview(os.urandom(32)).cast("I").tolist())
    if tempfile := modules.get("tempfile"):
        vars(tempfile)["_name_sequence"] = None
    if ssl := modules.get("_ssl"):
        ssl.RAND_add(os.urandom(48), 48)
    for add_seed in bundled_generators.values():
        add_seed(os.urandom(48))


def encode_decimal(value: object) -> float:
    """Lets a Decimal, which is what DynamoDB returns, pass as a JSON number."""
    decimal = sys.modules.get("decimal")
    if decimal and isinstance(value, decimal.Decimal):
        whole = value.is_finite() and value.as_tuple().exponent >= 0
        return int(value) if whole else float(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


encode_json = json.JSONEncoder(default=encode_decimal).encode


def with_long_integers(convert: Callable[[Any], T], value: object) -> T:
    """Converts to or from JSON without the limit on digits, which the user's code keeps."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        return convert(value)
    finally:
        sys.set_int_max_str_digits(limit)


def invoke(handler: Handler, headers: dict[str, str], payload: bytes) -> bytes:
    """Calls the handler, and returns its encoded result."""
    try:
        event = with_long_integers(json.loads, payload) if payload else {}
        context = LambdaContext(headers)
    except Exception as error:
        raise LauncherError("UnmarshalError", f"Unable to unmarshal input: {error}") from None
    result = handler(event, context)
    if isinstance(result, bytes):
        return result
    try:
        return with_long_integers(encode_json, result).encode()
    except Exception as error:
        raise LauncherError("MarshalError", f"Unable to marshal response: {error}") from None


def serve(api: RuntimeApi, handler: Handler, stamp: RequestIdFilter) -> None:
    """Answers events for as long as the process lives."""
    traced = False
    prepare_for_checkpoint()
    api.ask_for_event()
    while True:
        is_event, headers, payload = api.receive()
        if not is_event:
            continue
        stamp.request_id = request_id = headers["Lambda-Runtime-Aws-Request-Id"]
        if trace_id := headers.get("Lambda-Runtime-Trace-Id"):
            os.environ["_X_AMZN_TRACE_ID"] = trace_id
        elif traced:
            os.environ.pop("_X_AMZN_TRACE_ID", None)
        traced = bool(trace_id)
        known = len(sys.modules)
        try:
            if "Lambda-Runtime-Fcfaas-Reseed" in headers:
                reseed()
            kind, body = "response", invoke(handler, headers, payload)
        except Exception as error:
            kind, body = "error", report(error, request_id)
        flush_output()
        imported = imports_header(known) if len(sys.modules) > known else b""
        if request_id.startswith("warmup-"):
            prepare_for_checkpoint()
        api.post(f"invocation/{request_id}/{kind}", body, imported, then=NEXT)


def main() -> None:
    """Runs init, and then the requests."""
    api = RuntimeApi(os.environ["AWS_LAMBDA_RUNTIME_API"])
    stamp = set_up_logging()
    set_up_path()
    try:
        handler = load_handler(os.environ["_HANDLER"])
    except Exception as error:
        api.post("init/error", report(error, ""))
        api.receive()
        sys.exit(1)
    flush_output()
    serve(api, handler, stamp)


if __name__ == "__main__":
    main()
