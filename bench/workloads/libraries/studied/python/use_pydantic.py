# requires: pydantic==2.14.4
from datetime import datetime
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, PositiveInt


class Line(BaseModel):
    item: str = Field(min_length=1)
    quantity: PositiveInt = 1


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    placed: datetime
    lines: list[Line]


def handler(event, context):
    order = Order.model_validate(
        {"placed": "2024-05-01T12:00:00Z", "lines": [{"item": "tea", "quantity": "2"}]}
    )
    return {"same": order.model_dump(mode="json", exclude={"id"}), "fresh": [str(order.id)]}
