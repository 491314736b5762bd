// requires: @opentelemetry/sdk-trace-node@2.12.2 @opentelemetry/api@1.9.1
const { trace } = require("@opentelemetry/api");
const {
  BatchSpanProcessor,
  ConsoleSpanExporter,
  NodeTracerProvider,
} = require("@opentelemetry/sdk-trace-node");

const provider = new NodeTracerProvider({
  spanProcessors: [new BatchSpanProcessor(new ConsoleSpanExporter())],
});
provider.register();
const tracer = trace.getTracer("orders");

exports.handler = async () => {
  const result = tracer.startActiveSpan("checkout", (span) => {
    span.setAttribute("order.id", 42);
    span.end();
    const { traceId, spanId } = span.spanContext();
    return { same: [span.name, span.attributes], fresh: [traceId, spanId] };
  });
  await provider.forceFlush();
  return result;
};
