"""Lambda's two formats for the logging module."""

from __future__ import annotations

import json
import logging
import os
import sys
import time
import traceback

from fcfaas_launcher.output import flush_output

IS_JSON = os.environ.get("AWS_LAMBDA_LOG_FORMAT", "").upper() == "JSON"
JSON_TIME = "%Y-%m-%dT%H:%M:%SZ"
STAMPED_FIELDS = ("aws_request_id", "tenant_id", "message")


class RequestFilter(logging.Filter):
    """Stamps log records with the running request."""

    request_id = ""
    tenant_id: str | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        """Lets every record through."""
        record.aws_request_id = self.request_id
        record.tenant_id = self.tenant_id
        return True


class JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object, with whatever was passed as `extra`."""

    def __init__(self) -> None:
        super().__init__()
        self._standard_fields = {*vars(logging.makeLogRecord({})), *STAMPED_FIELDS}

    def format(self, record: logging.LogRecord) -> str:
        """A level between the standard ones counts as the one below."""
        fields: dict[str, object] = {
            "timestamp": time.strftime(JSON_TIME, time.gmtime(record.created)),
            "level": logging.getLevelName(min(max(record.levelno, 0), 50) // 10 * 10),
            "message": record.getMessage(),
            "logger": record.name,
        }
        kind, error, stack = record.exc_info or (None, None, None)
        if kind:
            fields["stackTrace"] = traceback.format_tb(stack)
            fields["errorType"] = kind.__name__
            fields["errorMessage"] = str(error)
        fields["requestId"] = getattr(record, "aws_request_id", None)
        if kind:
            fields["location"] = f"{record.pathname}:{record.funcName}:{record.lineno}"
        fields["tenantId"] = getattr(record, "tenant_id", None)
        for name, value in vars(record).items():
            if name not in self._standard_fields:
                fields.setdefault(name, value)
        given = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(given, ensure_ascii=False, default=str)


def set_up_logging() -> RequestFilter:
    """Gives the root logger Lambda's format and the function's level."""
    # Whole lines leave at once, so that a crash or a time-out loses none.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    logging.Formatter.converter = time.gmtime
    text = logging.Formatter(
        "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s",
        "%Y-%m-%dT%H:%M:%S",
    )
    stamp = RequestFilter()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter() if IS_JSON else text)
    handler.addFilter(stamp)
    logging.root.addHandler(handler)
    level = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "").upper().replace("TRACE", "DEBUG")
    if isinstance(logging.getLevelName(level), int):
        logging.root.setLevel(level)
    return stamp


def log_error(error: dict[str, object]) -> None:
    """Logs Lambda's error JSON."""
    if IS_JSON:
        head = {"timestamp": time.strftime(JSON_TIME, time.gmtime()), "log_level": "ERROR"}
        flush_output(json.dumps({**head, **error}) + "\n")
        return
    text = f"[ERROR] {error['errorType']}: {error['errorMessage']}\n"
    if isinstance(stack := error["stackTrace"], list) and stack:
        text += "Traceback (most recent call last):\n" + "".join(stack)
    flush_output(text)
