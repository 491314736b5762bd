"""Takes orders from the queue. Powertools reports each one that fails, and the rest are deleted."""

import contextlib
import json
import os
from typing import Any

import boto3
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from database import query

processor = BatchProcessor(EventType.SQS)
states = boto3.client("stepfunctions")


def accept(record: Any) -> None:
    order = json.loads(record.body)
    insert = "insert into orders values (%s, %s, 'accepted') on conflict do nothing"
    query(insert, order["id"], order["cents"])
    # An execution's name is used once, so a message that comes twice ships once.
    with contextlib.suppress(states.exceptions.ExecutionAlreadyExists):
        states.start_execution(
            stateMachineArn=os.environ["WORKFLOW"], name=order["id"], input=record.body
        )


def handler(event: dict[str, Any], context: Any) -> Any:
    return process_partial_response(event, accept, processor, context)
