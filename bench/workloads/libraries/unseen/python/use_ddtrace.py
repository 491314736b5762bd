# requires: ddtrace==4.16.1
import os

os.environ.setdefault("DD_SERVICE", "orders")
os.environ.setdefault("DD_TRACE_AGENT_URL", "http://127.0.0.1:8126")

import ddtrace.auto  # noqa: F401
from ddtrace.propagation.http import HTTPPropagator
from ddtrace.trace import tracer


@tracer.wrap("total")
def total(prices):
    return sum(prices)


def handler(event, context):
    with tracer.trace("checkout", resource="POST /orders") as span:
        span.set_tag("order", "42")
        headers = {}
        HTTPPropagator.inject(span.context, headers)
        return {
            "same": [span.name, span.get_tag("order"), total([350, 120])],
            "fresh": [headers["x-datadog-trace-id"], headers["x-datadog-parent-id"]],
        }
