"""Made-up requests and responses for an operation of any service."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEPTH = 4
# At most this many members of a structure are filled in.
MAX_MEMBERS = 12


def _sample(shape: Any, depth: int, is_request: bool) -> object:
    kind, least = shape.type_name, shape.metadata.get("min", 1)
    if kind == "structure":
        # A DynamoDB attribute is a union, though its model does not say so.
        is_union = shape.is_tagged_union or shape.name == "AttributeValue"
        names = list(shape.members)[: 1 if is_union else MAX_MEMBERS]
        if is_request and not is_union:
            names = shape.required_members
        # Only required members go deeper than the limit. None of those is recursive.
        if depth <= 0 and (is_union or not is_request):
            return {}
        return {name: _sample(shape.members[name], depth - 1, is_request) for name in names}
    if kind == "list":
        return [_sample(shape.member, depth - 1, is_request)]
    if kind == "map":
        return {"rehearsal": _sample(shape.value, depth - 1, is_request)}
    if kind in ("string", "blob"):
        return "rehearse".ljust(least, "r")
    return kind == "boolean" or least


def request(operation: Any) -> Any:
    """The smallest request that the operation accepts."""
    return _sample(operation.input_shape, DEPTH, True) if operation.input_shape else {}


def response(operation: Any) -> bytes:
    """A response body that the parser of the operation's protocol accepts."""
    shape, service = operation.output_shape, operation.service_model
    protocol = getattr(service, "resolved_protocol", service.protocol)
    # For any protocol, this has the model resolve the shapes that the parser will ask for.
    fields = _sample(shape, DEPTH, False) if shape else {}
    if protocol.endswith("json"):
        return json.dumps(fields).encode()
    if protocol.endswith("cbor"):
        return b""
    return f"<Response><{operation.name}Result/><RequestId>1</RequestId></Response>".encode()
