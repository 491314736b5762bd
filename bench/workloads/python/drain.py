"""Fills a queue, and prints the seconds that a `mapping` or a `loop` takes to empty it."""

import json
import multiprocessing
import sys
import time
import uuid
from multiprocessing.synchronize import Barrier
from typing import Any

import boto3
from botocore.config import Config

CONSUMER, SQS, FCFAAS = sys.argv[1:4]
MESSAGES, CONCURRENCY = map(int, sys.argv[4:])
PATIENCE_SECONDS = 3600


def client(service: str, endpoint: str) -> Any:
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    return session.client(
        service, endpoint_url=endpoint, config=Config(read_timeout=600, proxies={})
    )


def loop(url: str, ready: Barrier) -> None:
    sqs, functions = client("sqs", SQS), client("lambda", FCFAAS)
    ready.wait()
    while True:
        reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20)
        if not (messages := reply.get("Messages")):
            continue
        records = [{"messageId": it["MessageId"], "body": it["Body"]} for it in messages]
        answer = functions.invoke(FunctionName="worker", Payload=json.dumps({"Records": records}))
        answer["Payload"].read()
        if "FunctionError" not in answer:
            entries = [
                {"Id": str(n), "ReceiptHandle": it["ReceiptHandle"]}
                for n, it in enumerate(messages)
            ]
            sqs.delete_message_batch(QueueUrl=url, Entries=entries)


def main() -> None:
    sqs, functions = client("sqs", SQS), client("lambda", FCFAAS)
    hidden = {"VisibilityTimeout": "3600"}
    url = sqs.create_queue(QueueName=uuid.uuid4().hex, Attributes=hidden)["QueueUrl"]
    for first in range(0, MESSAGES, 10):
        numbers = range(first, min(first + 10, MESSAGES))
        entries = [{"Id": str(n), "MessageBody": json.dumps({"cents": n})} for n in numbers]
        sqs.send_message_batch(QueueUrl=url, Entries=entries)

    def attributes() -> Any:
        return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

    if CONSUMER == "loop":
        # A process each, so that the loops do not wait for each other's interpreter.
        forks = multiprocessing.get_context("fork")
        ready = forks.Barrier(CONCURRENCY + 1)
        for _ in range(CONCURRENCY):
            forks.Process(target=loop, args=(url, ready), daemon=True).start()
        ready.wait()
    began = time.monotonic()
    if CONSUMER == "mapping":
        mapping = functions.create_event_source_mapping(
            FunctionName="worker",
            EventSourceArn=attributes()["QueueArn"],
            ScalingConfig={"MaximumConcurrency": CONCURRENCY},
        )
    counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    while set(map(attributes().get, counts)) != {"0"}:
        if (elapsed := time.monotonic() - began) > PATIENCE_SECONDS:
            sys.exit("the queue is still not empty")
        time.sleep(max(0.02, elapsed / 100))
    print(time.monotonic() - began)
    if CONSUMER == "mapping":
        functions.delete_event_source_mapping(UUID=mapping["UUID"])
    sqs.delete_queue(QueueUrl=url)


main()
