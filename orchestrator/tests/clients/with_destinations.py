"""The destinations and dead-letter queues of asynchronous events."""

import json

from harness import Case, Queue, create_witness, daemon, fcfaas, main, metric, moto, order, until


def events():
    return json.loads(fcfaas("events", "source", "--json"))


class Outcomes(Case):
    @classmethod
    def setUpClass(cls):
        cls.source, cls.sink = create_witness("source"), create_witness("sink")

    def configure(self, success="", failure="", dead_letters="", retries=0):
        api = daemon("lambda")
        places = {"OnSuccess": {"Destination": success}, "OnFailure": {"Destination": failure}}
        api.put_function_event_invoke_config(
            FunctionName="source", MaximumRetryAttempts=retries, DestinationConfig=places
        )
        shown = api.get_function_configuration(FunctionName="source")
        if shown.get("DeadLetterConfig", {}).get("TargetArn", "") != dead_letters:
            api.update_function_configuration(
                FunctionName="source", DeadLetterConfig={"TargetArn": dead_letters}
            )
            until(
                lambda: api.get_function_configuration(FunctionName="source")["LastUpdateStatus"]
                == "Successful"
            )

    def send(self):
        daemon("lambda").invoke(
            FunctionName="source", InvocationType="Event", Payload='{"n": 1.10}'
        )

    def tearDown(self):
        until(lambda: events() == [])

    def test_a_result_goes_to_another_function(self):
        self.configure(success=self.sink)
        self.send()
        first, second = self.call().answer({"ok": True}), self.call().answer()
        self.assertRegex(second.event.pop("timestamp"), r"^\d{4}-.*\.\d{3}Z$")
        context = {
            "requestId": first.request_id,
            "functionArn": self.source + ":$LATEST",
            "condition": "Success",
            "approximateInvokeCount": 1,
        }
        expected = {
            "version": "1.0",
            "requestContext": context,
            "requestPayload": {"n": 1.1},
            "responseContext": {"statusCode": 200, "executedVersion": "$LATEST"},
            "responsePayload": {"ok": True},
        }
        self.assertEqual((second.function, second.event), ("sink", expected))

    def test_a_failure_goes_to_a_topic_and_to_the_dead_letter_queue(self):
        dead, subscriber, sns = self.queue("-dead"), self.queue(), moto("sns")
        topic = sns.create_topic(Name="failures")["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=subscriber.arn)
        self.configure(failure=topic, dead_letters=dead.arn, retries=1)
        self.send()
        [request_id] = {self.call().answer("raise").request_id for _ in range(2)}
        record = json.loads(json.loads(subscriber.take()["Body"])["Message"])
        found = [record["requestContext"][it] for it in ["condition", "approximateInvokeCount"]]
        self.assertEqual(found, ["RetriesExhausted", 2])
        self.assertEqual(record["responseContext"]["functionError"], "Unhandled")
        self.assertEqual(record["responsePayload"]["errorType"], "ValueError")
        letter = dead.take()
        attributes = {name: it["StringValue"] for name, it in letter["MessageAttributes"].items()}
        expected = {"RequestID": request_id, "ErrorCode": "200", "ErrorMessage": "it went wrong"}
        self.assertEqual((letter["Body"], attributes), ('{"n": 1.10}', expected))
        self.assertGreaterEqual(metric("failed_events_total", "source"), 1)

    def test_an_event_that_cannot_run_goes_to_an_event_bus(self):
        queue, bridge, api = self.queue(), moto("events"), daemon("lambda")
        bus = bridge.create_event_bus(Name="outcomes")["EventBusArn"]
        bridge.put_rule(Name="all", EventBusName="outcomes", EventPattern='{"source": ["lambda"]}')
        bridge.put_targets(
            Rule="all", EventBusName="outcomes", Targets=[{"Id": "1", "Arn": queue.arn}]
        )
        self.configure(failure=bus)
        api.put_function_concurrency(FunctionName="source", ReservedConcurrentExecutions=0)
        self.addCleanup(api.delete_function_concurrency, FunctionName="source")
        self.send()
        event = json.loads(queue.take()["Body"])
        self.assertEqual(event["detail-type"], "Lambda Function Invocation Result - Failure")
        self.assertEqual(event["detail"]["requestContext"]["condition"], "ZeroReservedConcurrency")

    def test_what_is_not_delivered_is_kept_and_a_success_does_not_run_again(self):
        before = metric("failed_deliveries_total", "source")
        missing = "arn:aws:sqs:eu-west-1:123456789012:later"
        self.configure(success=missing, dead_letters=missing)
        for answer in [7, "raise"]:
            self.send()
            self.call().answer(answer)
        until(lambda: [it["state"] for it in events()] == ["failed"] * 2)
        self.assertEqual(metric("failed_deliveries_total", "source"), before + 2)
        order("kill")
        order("start")
        self.assertEqual(metric("events", "source", "failed"), 2)
        errors = [it["error"].split(missing)[0] for it in events()]
        causes = ["the function succeeded", "ValueError: it went wrong"]
        self.assertEqual(errors, [f"{it}; the outcome was not delivered to " for it in causes])
        queue = Queue("later")
        fcfaas("events", "source", "--retry")
        self.call().answer(8)
        results = [json.loads(queue.take()["Body"])["responsePayload"] for _ in range(2)]
        self.assertCountEqual(results, [7, 8])
        self.assertNoCall()

    def test_a_removed_destination_gets_nothing(self):
        self.configure(success="arn:aws:sqs:eu-west-1:123456789012:wrong")
        self.send()
        self.call().answer()
        until(lambda: [it["state"] for it in events()] == ["failed"])
        self.configure()
        queue = Queue("wrong")
        fcfaas("events", "source", "--retry")
        until(lambda: events() == [])
        self.assertEqual(len(queue), 0)


if __name__ == "__main__":
    main()
