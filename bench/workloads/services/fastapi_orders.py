# requires: fastapi==0.170.4 mangum==0.22.0 aws-lambda-powertools==3.42.2 aws-xray-sdk==2.16.0
# requires: psycopg==3.3.11 psycopg-binary==3.3.11
"""A service whose route makes one DynamoDB call and one PostgreSQL query."""

import functools
import os

import boto3
import psycopg
from aws_lambda_powertools import Logger, Metrics, Tracer
from aws_lambda_powertools.metrics import MetricUnit
from fastapi import FastAPI
from mangum import Mangum
from pydantic import BaseModel

logger, metrics, tracer = Logger("orders"), Metrics("orders", "shop"), Tracer("orders")
dynamodb = boto3.client("dynamodb")
app = FastAPI()
adapter = Mangum(app, lifespan="off")


@functools.cache
def database() -> psycopg.Connection[tuple[int]]:
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


if os.environ["CONNECTS"] == "in init":
    database().execute("select 1")


class Order(BaseModel):
    state: str
    total: int


@app.get("/orders/{number}")
def read_order(number: int) -> Order:
    item = dynamodb.get_item(TableName="orders", Key={"id": {"S": str(number)}})["Item"]
    [(total,)] = database().execute("select %s + 41", [number])
    if os.environ["CONNECTS"] == "for each request":
        database().close()
        database.cache_clear()
    logger.info("read an order", extra={"number": number})
    metrics.add_metric(name="OrdersRead", unit=MetricUnit.Count, value=1)
    return Order(state=item["state"]["S"], total=total)


@logger.inject_lambda_context
@tracer.capture_lambda_handler
@metrics.log_metrics
def handler(event: dict[str, object], context: object) -> object:
    return adapter(event, context)["body"]
