"""The HTTP API. It answers once an order is in the queue."""

import os
import uuid

import boto3
from database import query
from fastapi import FastAPI, HTTPException
from mangum import Mangum
from pydantic import BaseModel, Field

app = FastAPI()
sqs = boto3.client("sqs")


class Order(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    cents: int = Field(gt=0, lt=10**9)


@app.post("/orders", status_code=202)
def place(order: Order) -> Order:
    sqs.send_message(QueueUrl=os.environ["QUEUE_URL"], MessageBody=order.model_dump_json())
    return order


@app.get("/orders/{order_id}")
def show(order_id: uuid.UUID) -> dict[str, object]:
    statement = "select status, total from orders left join invoices on order_id = id where id = %s"
    for status, total in query(statement, str(order_id)):
        return {"status": status, "total": total}
    raise HTTPException(404)


handler = Mangum(app, lifespan="off")
