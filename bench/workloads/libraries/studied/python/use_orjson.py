# requires: orjson==3.13.0
from dataclasses import dataclass
from datetime import datetime

import orjson

OPTIONS = orjson.OPT_NAIVE_UTC | orjson.OPT_SORT_KEYS


@dataclass
class Order:
    id: int
    placed: datetime


def handler(event, context):
    orders = [Order(n, datetime(2024, 5, n, 12)) for n in range(1, 29)]
    body = orjson.dumps({"orders": orders, "count": len(orders)}, option=OPTIONS)
    return {"same": [len(body), orjson.loads(body)["orders"][-1]]}
