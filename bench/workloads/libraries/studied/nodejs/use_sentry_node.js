// requires: @sentry/node@11.27.0
const Sentry = require("@sentry/node");

Sentry.init({
  dsn: "http://public@127.0.0.1:9000/1",
  tracesSampleRate: 1.0,
  // There is no Sentry server to send to.
  transport: (options) => Sentry.createTransport(options, async () => ({ statusCode: 200 })),
});

function checkout(span) {
  const eventId = Sentry.captureException(new Error("Card declined"));
  const { traceId, spanId } = span.spanContext();
  return { same: { recording: span.isRecording() }, fresh: [eventId, traceId, spanId] };
}

exports.handler = async () => {
  const result = Sentry.startNewTrace(() => Sentry.startSpan({ name: "checkout" }, checkout));
  await Sentry.flush(2000);
  return result;
};
