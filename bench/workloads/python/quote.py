"""A small function that prices an order."""

import json

PRICES = {f"sku-{number}": 100 + number for number in range(100)}


def handler(event: dict[str, int], context: object) -> int:
    order = json.loads(json.dumps({"sku": f"sku-{event['seed'] % 100}", "count": 3}))
    return PRICES[order["sku"]] * int(order["count"])
