# requires: opentelemetry-sdk==1.46.2
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

provider = TracerProvider(resource=Resource.create({"service.name": "orders"}))
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer(__name__)


def handler(event, context):
    with tracer.start_as_current_span("checkout") as span:
        span.set_attribute("order.id", 42)
        span.add_event("paid")
    provider.force_flush()
    ids = span.get_span_context()
    return {
        "same": [span.name, dict(span.attributes)],
        "fresh": [trace.format_trace_id(ids.trace_id), trace.format_span_id(ids.span_id)],
    }
