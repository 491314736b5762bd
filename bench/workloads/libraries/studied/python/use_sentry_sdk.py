# requires: sentry-sdk==3.1.0
import sentry_sdk
from sentry_sdk.integrations.aws_lambda import AwsLambdaIntegration
from sentry_sdk.transport import Transport


class Discard(Transport):
    # There is no Sentry server to send to.
    def capture_envelope(self, envelope):
        envelope.serialize()


sentry_sdk.init(
    dsn="http://public@127.0.0.1:9000/1",
    integrations=[AwsLambdaIntegration()],
    traces_sample_rate=1.0,
    transport=Discard,
)


def handler(event, context):
    sentry_sdk.new_trace()
    with sentry_sdk.start_span(name="checkout") as span:
        try:
            int("two")
        except ValueError as error:
            event_id = sentry_sdk.capture_exception(error)
    return {"same": [span.name, span.sampled], "fresh": [event_id, span.trace_id, span.span_id]}
