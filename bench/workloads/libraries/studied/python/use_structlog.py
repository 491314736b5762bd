# requires: structlog==26.1.0
import structlog
from structlog.contextvars import bind_contextvars, clear_contextvars, merge_contextvars

structlog.configure(
    processors=[
        merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ],
    cache_logger_on_first_use=True,
)
logger = structlog.get_logger(service="orders")


def handler(event, context):
    clear_contextvars()
    bind_contextvars(request_id=context.aws_request_id)
    log = logger.bind(order_id=42)
    log.info("order_paid", total=470)
    return {"same": structlog.get_context(log)}
