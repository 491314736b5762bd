"""Events and results as JSON.

AWS encodes with simplejson, which takes more than the standard library does: bytes as text, a
Decimal with all of its digits, and a named tuple as an object.
"""

from __future__ import annotations

import gc
import json
import json.encoder
import sys

from .lambda_runtime_exception import FaultException

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

PLAIN_TYPES = frozenset([dict, list, tuple, str, int, float, bool, type(None)])

IS_ASCII = sys.version_info < (3, 12)

_encode_plain = json.JSONEncoder(ensure_ascii=IS_ASCII).encode
# Call the C code behind `json` directly: its Python wrappers would dominate a small request.
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_parents: dict[int, object] = {}
_escape = json.encoder.encode_basestring_ascii if IS_ASCII else json.encoder.encode_basestring
_encode_in_c = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    _parents, json.JSONEncoder().default, _escape, None, ": ", ", ", False, False, True
)


def _is_plain(value: object) -> bool:
    """Whether a value without cycles holds only built-in types. The inner loops run in C."""
    level = [value]
    while level:
        if not PLAIN_TYPES.issuperset(map(type, level)):
            return False
        level = gc.get_referents(*level)
    return True


def _is_decimal(value: object) -> bool:
    decimal = sys.modules.get("decimal")
    return decimal is not None and isinstance(value, decimal.Decimal)


def _encode_key(key: Any) -> str:
    if isinstance(key, bytes):
        key = key.decode()
    elif key is None or isinstance(key, (int, float)):
        key = _encode_plain(key)
    elif not isinstance(key, str):
        raise TypeError(f"keys must be str, int, float, bool or None, not {type(key).__name__}")
    return _encode_plain(key)


def _encode_any(value: Any, parents: set[int]) -> str:
    if value is None or isinstance(value, (str, int, float)):
        return _encode_plain(value)
    if isinstance(value, bytes):
        return _encode_plain(value.decode())
    if _is_decimal(value):
        return "NaN" if value.is_nan() else str(value)
    if id(value) in parents:
        raise ValueError("Circular reference detected")
    parents.add(id(value))
    fields = value._asdict() if callable(getattr(value, "_asdict", None)) else value
    if isinstance(fields, dict):
        pairs = (f"{_encode_key(key)}: {_encode_any(it, parents)}" for key, it in fields.items())
        text = "{" + ", ".join(pairs) + "}"
    elif isinstance(value, (list, tuple)):
        text = "[" + ", ".join([_encode_any(item, parents) for item in value]) + "]"
    else:
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    parents.remove(id(value))
    return text


def to_json(value: object) -> str:
    """Encodes as Lambda does."""
    try:
        text = _encode_plain(value)
    except TypeError:
        return _encode_any(value, set())
    # The standard library encodes a named tuple as a list, but Lambda encodes it as an object.
    return text if "[" not in text or _is_plain(value) else _encode_any(value, set())


def _with_long_integers(convert: Callable[[Any], T], value: object) -> T:
    """Converts to or from JSON without the limit on digits, which the user's code keeps."""
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        return convert(value)
    finally:
        sys.set_int_max_str_digits(limit)


def read_event(text: str) -> Any:
    """Decodes an event."""
    try:
        event, end = _scan(text, 0)
        if end == len(text):
            return event
    except (RecursionError, StopIteration, ValueError):
        pass
    try:
        return _with_long_integers(json.loads, text) if text else {}
    except Exception as error:
        raise _unmarshal_fault(error) from None


def event_text(body: bytes | bytearray) -> str:
    """Decodes an event's bytes as UTF-8."""
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        raise _unmarshal_fault(error) from None


def _unmarshal_fault(error: Exception) -> FaultException:
    return FaultException(FaultException.UNMARSHAL_ERROR, f"Unable to unmarshal input: {error}")


def write_result(result: object) -> bytes | str:
    """Encodes a result. Text that it returns is ASCII."""
    if isinstance(result, bytes):
        return result
    try:
        try:
            text = "".join(_encode_in_c(result, 0))
        except (RecursionError, TypeError, ValueError):
            _parents.clear()
            text = _with_long_integers(to_json, result)
        else:
            # The standard library encodes a named tuple as a list, but Lambda encodes it as an
            # object.
            if "[" in text and not _is_plain(result):
                text = _with_long_integers(to_json, result)
        return text if text.isascii() else text.encode()
    except Exception as error:
        message = f"Unable to marshal response: {error}"
        raise FaultException(FaultException.MARSHAL_ERROR, message) from None


class LambdaMarshaller:
    """The default marshaller. A function may put its own in `LambdaRuntimeClient.marshaller`."""

    def unmarshal_request(self, request: bytes, content_type: str = "application/json") -> Any:
        """Decodes an event."""
        return read_event(event_text(request))

    def marshal_response(self, response: object) -> tuple[bytes | str, str]:
        """Encodes a result, and gives its content type."""
        is_json = not isinstance(response, bytes)
        return write_result(response), "application/json" if is_json else "application/unknown"
