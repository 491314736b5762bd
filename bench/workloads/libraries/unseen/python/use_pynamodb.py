# requires: pynamodb==6.1.0
from datetime import UTC, datetime

from pynamodb.attributes import NumberAttribute, UnicodeAttribute, UTCDateTimeAttribute
from pynamodb.models import Model


class Order(Model):
    class Meta:
        table_name = "orders"
        region = "us-east-1"
        host = "http://127.0.0.1:8000"

    id = UnicodeAttribute(hash_key=True)
    total = NumberAttribute(default=0)
    placed = UTCDateTimeAttribute()


def handler(event, context):
    item = Order("42", total=470, placed=datetime(2024, 5, 1, tzinfo=UTC)).serialize()
    names, values = {}, {}
    condition = ((Order.total > 100) & Order.placed.exists()).serialize(names, values)
    return {"same": [item, Order.from_raw_data(item).total, condition, names, values]}
