"""Loads the handler, and calls it for each event.

Every page that a request writes has to be rewound, and Python writes to each object that it names.
So the path from one event to the next is short, unless an agent has wrapped a part of it.
"""

from __future__ import annotations

import importlib
import json
import os
import site
import sys
import traceback

from fcfaas_launcher import LAUNCHER_FOLDER
from fcfaas_launcher.lifecycle import Lifecycle

from .lambda_context import LambdaContext
from .lambda_runtime_client import LambdaRuntimeClient
from .lambda_runtime_exception import FaultException
from .lambda_runtime_log_utils import RequestFilter, log_error, set_up_logging
from .lambda_runtime_marshaller import LambdaMarshaller, event_text, read_event, write_result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    Handler = Callable[[Any, LambdaContext], object]

CO_COROUTINE = 0x80
TRACE_VARIABLE = b"_X_AMZN_TRACE_ID"


def own_folders() -> list[str]:
    """The folders of the package and of the layers, in the order in which they are searched."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    layers = [f"/opt/python/lib/{version}/site-packages", "/opt/python"]
    return [os.environ["LAMBDA_TASK_ROOT"], *layers]


def set_up_path() -> None:
    """Puts the function's own folders first, and the launcher's folder last."""
    rest = [folder for folder in sys.path if folder != LAUNCHER_FOLDER]
    # AWS's base images keep boto3 in /var/runtime.
    sys.path[:] = [*own_folders(), *rest, LAUNCHER_FOLDER, "/var/runtime"]


def user_stack(error: BaseException) -> list[str]:
    """The traceback, without the frames of the launcher and of the import system."""
    hidden = (LAUNCHER_FOLDER, importlib.__file__, "<frozen importlib")
    frames = traceback.extract_tb(error.__traceback__)
    return traceback.format_list([f for f in frames if not f.filename.startswith(hidden)])


def report(error: Exception, request_id: str) -> dict[str, object]:
    """Logs an error, and returns it as Lambda's JSON."""
    if isinstance(error, FaultException):
        error_type, stack = error.exception_type, error.trace or []
    else:
        error_type, stack = type(error).__name__, user_stack(error)
    try:
        message = str(error)
    except Exception:
        message = "<the exception cannot be printed>"
    fields = {"errorMessage": message, "errorType": error_type, "requestId": request_id}
    described: dict[str, object] = {**fields, "stackTrace": stack}
    log_error(described)
    return described


def as_identifier(name: str) -> str:
    """Normalises a name as Python does for identifiers in source code."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFKC", name)


def load_handler(name: str) -> Handler:
    """Imports `package.module.function`, or `folder/module.function`."""
    dotted = name.replace("\\", "/").removeprefix("./").replace("/", ".")
    module_name, _, function_name = dotted.rpartition(".")
    if not module_name or not function_name or module_name.startswith("."):
        message = f"Bad handler '{name}': use MODULE.FUNCTION"
        raise FaultException(FaultException.MALFORMED_HANDLER_NAME, message)
    if module_name.partition(".")[0] in sys.builtin_module_names:
        message = f"Cannot use built-in module {module_name} as a handler module"
        raise FaultException(FaultException.BUILT_IN_MODULE_CONFLICT, message)
    # As on Lambda, `.pth` files add folders and run code, as namespace packages and agents need.
    for folder in own_folders():
        site.addsitedir(folder)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        message = f"Unable to import module '{module_name}': {error}"
        stack = user_stack(error)
        raise FaultException(FaultException.IMPORT_MODULE_ERROR, message, stack) from None
    except SyntaxError as error:
        message = f"Syntax error in module '{module_name}': {error}"
        stack = user_stack(error) + traceback.format_exception_only(type(error), error)[:-1]
        raise FaultException(FaultException.USER_CODE_SYNTAX_ERROR, message, stack) from None
    handler: Handler | None = getattr(module, as_identifier(function_name), None)
    if not callable(handler):
        message = f"Handler '{function_name}' missing on module '{module_name}'"
        raise FaultException(FaultException.HANDLER_NOT_FOUND, message)
    before_request = getattr(module, "fcfaas_before_request", None)
    if before_request is None:
        return handler
    if getattr(getattr(before_request, "__code__", None), "co_flags", 0) & CO_COROUTINE:
        raise TypeError("fcfaas_before_request cannot be async")

    def with_hook(event: object, context: LambdaContext) -> object:
        before_request()
        return handler(event, context)

    return with_hook


def parse_client_context(text: str | None) -> dict[str, Any] | None:
    """Parses the client context header."""
    if not text:
        return None
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        message = f"Unable to parse Client Context JSON: {error}"
        raise FaultException(FaultException.LAMBDA_CONTEXT_UNMARSHAL_ERROR, message) from None


def handle_event_request(
    lambda_runtime_client: LambdaRuntimeClient,
    request_handler: Handler,
    invoke_id: str,
    event_body: bytes,
    content_type: str,
    client_context_json: str | None,
    cognito_identity_json: None,
    invoked_function_arn: str,
    epoch_deadline_time_in_ms: int,
    tenant_id: str | None,
    log_sink: None,
) -> None:
    """Calls the handler, and posts its result or its error."""
    marshaller = lambda_runtime_client.marshaller
    try:
        client_context = parse_client_context(client_context_json)
        deadline, arn = epoch_deadline_time_in_ms, invoked_function_arn
        context = LambdaContext(invoke_id, client_context, None, deadline, arn, tenant_id)
        event = marshaller.unmarshal_request(event_body, content_type)
        result, result_type = marshaller.marshal_response(request_handler(event, context))
    except Exception as error:
        body = json.dumps(report(error, invoke_id))
        lambda_runtime_client.post_invocation_error(invoke_id, body, "{}")
    else:
        lambda_runtime_client.post_invocation_result(invoke_id, result, result_type)


# The originals of the parts that monitoring agents wrap or replace, to detect when they have.
OWN_ENVIRON = os.environ
OWN_HANDLING = handle_event_request
OWN_POSTING = LambdaRuntimeClient.post_invocation_result
OWN_MARSHALLER = LambdaRuntimeClient.marshaller
MARSHALLERS_FIELDS = vars(OWN_MARSHALLER)
OWN_READING, OWN_WRITING = LambdaMarshaller.unmarshal_request, LambdaMarshaller.marshal_response


def is_wrapped() -> bool:
    """Whether the function has wrapped or replaced any of those parts."""
    return not (
        handle_event_request is OWN_HANDLING
        and LambdaRuntimeClient.post_invocation_result is OWN_POSTING
        and LambdaRuntimeClient.marshaller is OWN_MARSHALLER
        and not MARSHALLERS_FIELDS
        and LambdaMarshaller.unmarshal_request is OWN_READING
        and LambdaMarshaller.marshal_response is OWN_WRITING
    )


def serve(
    client: LambdaRuntimeClient, lifecycle: Lifecycle, handler: Handler, stamp: RequestFilter
) -> NoReturn:
    """Answers events for as long as the process lives."""
    modules, variables = sys.modules, OWN_ENVIRON._data  # type: ignore[attr-defined]
    while True:
        order = lifecycle.next_event()
        request_id, deadline, arn, trace_id, tenant, client_context = order[3:9]
        stamp.request_id, stamp.tenant_id = request_id, tenant
        if trace_id and os.environ is OWN_ENVIRON:
            # Set the dict directly: the native library has set libc's copy, and `os.environ` is
            # slow.
            variables[TRACE_VARIABLE] = trace_id
        elif trace_id:
            os.environ[TRACE_VARIABLE.decode()] = trace_id.decode()
        else:
            os.environ.pop(TRACE_VARIABLE.decode(), None)
        client.module_count = len(modules)
        if client_context or is_wrapped():
            details = "application/json", client_context, None, arn, deadline, tenant, None
            handle_event_request(client, handler, request_id, bytes(order.pop()), *details)
            continue
        # A fast equivalent of `handle_event_request`. It answers in one write, and frees each form
        # of a large payload as soon as the next form is made.
        try:
            context = LambdaContext(request_id, None, None, deadline, arn, tenant)
            route = f"invocation/{request_id}/response"
            client.queue(route, write_result(handler(read_event(event_text(order.pop())), context)))
        except Exception as error:
            client.post_invocation_error(request_id, json.dumps(report(error, request_id)))


def run(handler_name: str, address: str) -> NoReturn:
    """Runs init, and then the requests."""
    client = LambdaRuntimeClient(address)

    def fail_init(error: Exception, error_type: str | None = None) -> NoReturn:
        client.post_init_error(report(error, ""), error_type)
        sys.exit(1)

    stamp = set_up_logging()
    set_up_path()
    lifecycle = Lifecycle(client.agent, fail_init)
    # A monitoring agent's own main script would report the made-up events.
    if not is_wrapped():
        lifecycle.practise(lambda echo: serve(client, lifecycle, echo, RequestFilter()))
    try:
        lifecycle.begin_init()
        handler = load_handler(handler_name)
    except Exception as error:
        fail_init(error)
    serve(client, lifecycle, handler, stamp)
