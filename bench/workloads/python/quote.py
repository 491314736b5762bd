"""A small function, which can also be told to stay busy or to end its instance."""

import json
import os
import time

PRICES = {f"sku-{number}": 100 + number for number in range(100)}


def handler(event: dict[str, int], context: object) -> int:
    if "exit" in event:
        os._exit(0)
    if "sleep" in event:
        time.sleep(event["sleep"])
    order = json.loads(json.dumps({"sku": f"sku-{event['seed'] % 100}", "count": 3}))
    return PRICES[order["sku"]] * int(order["count"])
