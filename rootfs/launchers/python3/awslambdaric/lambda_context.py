"""The handler's second argument."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # Importing typing would cost every function time and memory.
if TYPE_CHECKING:
    from typing import Any

W3C_FIELDS = ("traceparent", "tracestate", "baggage")


class _Shown:
    def __repr__(self) -> str:
        fields = ",".join(f"{name}={it}" for name, it in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}([{fields}])"


class CognitoIdentity(_Shown):
    """The caller's Cognito identity, which this host never has."""

    def __init__(self) -> None:
        self.cognito_identity_id = None
        self.cognito_identity_pool_id = None


class Client(_Shown):
    """The application that a client context describes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.installation_id = fields.get("installation_id")
        self.app_title = fields.get("app_title")
        self.app_version_name = fields.get("app_version_name")
        self.app_version_code = fields.get("app_version_code")
        self.app_package_name = fields.get("app_package_name")


class ClientContext(_Shown):
    """The data that the caller sent as `X-Amz-Client-Context`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        client = fields.get("client")
        self.custom = fields.get("custom")
        self.env = fields.get("env")
        self.client = Client(client) if isinstance(client, dict) else None


_FACTS: list[str | None] = []


def read_variables() -> None:
    """Notes the facts about the function, before its code can change the variables."""
    names = "LOG_GROUP_NAME LOG_STREAM_NAME FUNCTION_NAME FUNCTION_MEMORY_SIZE FUNCTION_VERSION"
    _FACTS[:] = [os.environ.get(f"AWS_LAMBDA_{name}") for name in names.split()]


read_variables()
_IDENTITY = CognitoIdentity()


class LambdaContext(_Shown):
    """The facts about a request and its function that the handler receives."""

    def __init__(
        self,
        invoke_id: str,
        client_context: dict[str, Any] | None,
        cognito_identity: object,
        epoch_deadline_time_in_ms: int,
        invoked_function_arn: str | None = None,
        tenant_id: str | None = None,
    ) -> None:
        self.aws_request_id = invoke_id
        (
            self.log_group_name,
            self.log_stream_name,
            self.function_name,
            self.memory_limit_in_mb,
            self.function_version,
        ) = _FACTS
        self.identity = _IDENTITY
        self.invoked_function_arn = invoked_function_arn
        self.tenant_id = tenant_id
        self.client_context = None if client_context is None else ClientContext(client_context)
        self._w3c = client_context and client_context.get("w3c")
        self._epoch_deadline_time_in_ms = epoch_deadline_time_in_ms

    def get_remaining_time_in_millis(self) -> int:
        """The time left before the request times out."""
        return max(self._epoch_deadline_time_in_ms - time.time_ns() // 1_000_000, 0)

    def w3c(self) -> dict[str, str]:
        """The W3C trace context that came in the client context."""
        fields = self._w3c if isinstance(self._w3c, dict) else {}
        return {name: fields[name] for name in W3C_FIELDS if isinstance(fields.get(name), str)}

    def log(self, msg: object) -> None:
        """Writes to the function's log."""
        sys.stdout.write(str(msg))
