"""Event source mappings, between moto's SQS and a witness function."""

import json
import time

from harness import Case, create_witness, daemon, fcfaas, main, metric, order, until


class Batches(Case):
    @classmethod
    def setUpClass(cls):
        create_witness("worker")

    def map(self, queue, **fields):
        api = daemon("lambda")
        made = api.create_event_source_mapping(
            FunctionName="worker", EventSourceArn=queue.arn, **fields
        )
        self.addCleanup(fcfaas, "queue", "delete", made["UUID"])
        return made["UUID"]

    def test_an_event_has_every_field(self):
        queue = self.queue()
        attributes = {
            "text": {"DataType": "String", "StringValue": "é"},
            "bytes": {"DataType": "Binary", "BinaryValue": b"\0\1"},
        }
        queue.send('"one"', MessageAttributes=attributes)
        self.map(queue)
        [record] = self.call().answer().event["Records"]
        fields = "attributes awsRegion body eventSource eventSourceARN md5OfBody"
        fields += " md5OfMessageAttributes messageAttributes messageId receiptHandle"
        self.assertEqual(sorted(record), fields.split())
        source = [record[it] for it in ["body", "eventSource", "eventSourceARN", "awsRegion"]]
        self.assertEqual(source, ['"one"', "aws:sqs", queue.arn, "eu-west-1"])
        self.assertEqual(record["attributes"]["ApproximateReceiveCount"], "1")
        lists = {"stringListValues": [], "binaryListValues": []}
        expected = {
            "text": {"stringValue": "é", "dataType": "String", **lists},
            "bytes": {"binaryValue": "AAE=", "dataType": "Binary", **lists},
        }
        self.assertEqual(record["messageAttributes"], expected)
        until(lambda: len(queue) == 0)

    def test_failed_messages_come_back_and_end_in_the_queues_dead_letters(self):
        dead = self.queue("-dead")
        policy = json.dumps({"deadLetterTargetArn": dead.arn, "maxReceiveCount": 3})
        queue = self.queue(VisibilityTimeout=2, RedrivePolicy=policy)
        queue.send("a", "b", "c")
        uuid = self.map(
            queue,
            FunctionResponseTypes=["ReportBatchItemFailures"],
            MaximumBatchingWindowInSeconds=5,
            BatchSize=3,
        )
        self.assertCountEqual(self.call().answer("raise").bodies(), "abc")
        until(lambda: "failed with ValueError" in fcfaas("queue", "list"))
        self.assertCountEqual(self.call().fail("b").bodies(), "abc")
        daemon("lambda").update_event_source_mapping(UUID=uuid, MaximumBatchingWindowInSeconds=0)
        self.assertEqual(self.call().answer("no report").bodies(), ["b"])
        self.assertEqual((dead.take()["Body"], len(queue)), ("b", 0))
        counts = [metric("queue_messages_total", uuid, it) for it in ["taken", "failed"]]
        self.assertEqual(counts, [2, 5])

    def test_a_window_fills_a_large_batch_and_filters_delete_the_rest(self):
        queue = self.queue()
        queue.send("plain", *(json.dumps({"n": n}) for n in range(30)))
        pattern = json.dumps({"body": {"n": [{"numeric": [">=", 5]}]}})
        flags = ["--batch-size=20", "--window=3", "--max-concurrency=1", f"--filter={pattern}"]
        fcfaas("queue", "add", "worker", queue.arn, *flags)
        self.addCleanup(fcfaas, "queue", "delete", "worker")
        batches = [self.call().answer().bodies() for _ in range(2)]
        self.assertEqual([len(it) for it in batches], [20, 5])
        self.assertCountEqual([json.loads(it)["n"] for it in batches[0] + batches[1]], range(5, 30))
        until(lambda: len(queue) == 0)

    def test_large_messages_are_split_between_events(self):
        queue = self.queue()
        queue.send(*(str(n) + '"' * 1_000_000 for n in range(4)))
        self.map(queue, ScalingConfig={"MaximumConcurrency": 2})
        batches = [self.call().answer().bodies() for _ in range(2)]
        self.assertEqual([[body[0] for body in it] for it in batches], [["0", "1", "2"], ["3"]])
        until(lambda: len(queue) == 0)

    def test_no_more_run_than_the_maximum_and_a_slow_batch_stays_hidden(self):
        queue = self.queue(VisibilityTimeout=4)
        queue.send(*"abcd")
        self.map(queue, BatchSize=1, ScalingConfig={"MaximumConcurrency": 2})
        running = [self.call(), self.call()]
        self.assertNoCall(5)
        self.assertEqual(queue.attributes()["ApproximateNumberOfMessages"], "2")
        calls = [it.answer() for it in running] + [self.call().answer() for _ in range(2)]
        self.assertCountEqual([body for it in calls for body in it.bodies()], "abcd")
        until(lambda: len(queue) == 0)

    def test_a_fifo_group_keeps_its_order_through_a_failure(self):
        queue = self.queue(".fifo", VisibilityTimeout=2)
        for body in ["a1", "a2", "b1", "a3"]:
            queue.send(body, MessageGroupId=body[0])
        self.map(queue)
        first = self.call().fail("a2")
        self.assertEqual(first.bodies(), ["a1", "a2", "b1", "a3"])
        self.assertEqual(first.event["Records"][2]["attributes"]["MessageGroupId"], "b")
        again = []
        while len(again) < 2:
            again += self.call().answer().bodies()
        self.assertEqual(again, ["a2", "a3"])
        until(lambda: len(queue) == 0)

    def test_nothing_is_received_while_it_could_not_run(self):
        queue, api = self.queue(), daemon("lambda")
        queue.send("a")
        uuid = self.map(queue, Enabled=False)
        self.assertNoCall()
        api.put_function_concurrency(FunctionName="worker", ReservedConcurrentExecutions=0)
        fcfaas("queue", "resume", uuid)
        self.assertNoCall()
        api.delete_function_concurrency(FunctionName="worker")
        [record] = self.call().answer().event["Records"]
        self.assertEqual(record["attributes"]["ApproximateReceiveCount"], "1")
        until(lambda: len(queue) == 0)
        # A poll that was under way gives its message back.
        fcfaas("queue", "pause", "worker")
        queue.send("b")
        self.assertNoCall()
        until(lambda: queue.attributes()["ApproximateNumberOfMessages"] == "1")

    def test_a_lost_queue_is_reported_and_found_again(self):
        queue = self.queue()
        uuid = self.map(queue, Enabled=False)
        queue.api.delete_queue(QueueUrl=queue.url)
        fcfaas("queue", "resume", uuid)
        until(lambda: metric("queue_stopped", uuid))
        self.assertIn("does not exist", fcfaas("logs", "worker"))
        self.queue().send("a")
        self.call().answer()
        self.assertEqual(metric("queue_stopped", uuid), 0)

    def test_a_kill_loses_no_message_and_an_idle_mapping_starts_no_instance(self):
        queue = self.queue(VisibilityTimeout=3)
        queue.send("a")
        self.map(queue, ScalingConfig={"MaximumConcurrency": 2})
        self.call()
        order("kill")
        order("start")
        self.assertEqual(self.call().answer().bodies(), ["a"])
        order("stop")
        self.assertEqual(len(queue), 0)
        order("start")
        time.sleep(2)
        self.assertEqual(json.loads(fcfaas("ps", "--json")), [])


if __name__ == "__main__":
    main()
