"""The calls of the Runtime API."""

from __future__ import annotations

import json
import sys

from fcfaas_launcher.agent import Agent
from fcfaas_launcher.output import flush_output

from .lambda_runtime_marshaller import LambdaMarshaller


class LambdaRuntimeClient:
    """Posts results."""

    marshaller = LambdaMarshaller()

    def __init__(self, lambda_runtime_address: str) -> None:
        self.agent = Agent(lambda_runtime_address)
        # The number of loaded modules when the running request began.
        self.module_count = 0

    def post_init_error(
        self, error_response_data: dict[str, object], error_type_override: str | None = None
    ) -> None:
        """Says that init has failed."""
        if error_type_override:
            error_response_data = {**error_response_data, "errorType": error_type_override}
        self.agent.call("init/error", json.dumps(error_response_data))

    def post_invocation_result(
        self, invoke_id: str, result_data: bytes | str, content_type: str = "application/json"
    ) -> None:
        """Answers a request."""
        self.queue(f"invocation/{invoke_id}/response", result_data)
        self.agent.send()

    def post_invocation_error(
        self, invoke_id: str, error_response_data: bytes | str, xray_fault: object = None
    ) -> None:
        """Fails a request."""
        self.queue(f"invocation/{invoke_id}/error", error_response_data)
        self.agent.send()

    def queue(self, route: str, body: bytes | str) -> None:
        """Queues an answer, to be sent with the next request to the agent."""
        flush_output()
        has_imported = len(sys.modules) > self.module_count
        imported = _imports_header(self.module_count) if has_imported else ""
        if not isinstance(body, str):
            body = bytes(body)
        elif not body.isascii():
            body = body.encode()
        self.agent.queue(route, body, imported)


def _imports_header(known: int) -> str:
    """A header that names a few of the modules loaded after the first `known`, one per package."""
    # A module moves to the end once its own imports are done, so the user's are last.
    latest = {str(name).partition(".")[0]: str(name) for name in list(sys.modules)[known:]}
    public = [name for name in reversed(latest.values()) if name[:1] != "_"]
    names = [name for name in public if name.isprintable()]
    return f"Lambda-Runtime-Fcfaas-Imported: {', '.join(names[:3])}\r\n" if names else ""
