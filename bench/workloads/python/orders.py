"""Encodes, decodes and sums a few thousand orders as JSON."""

import json
import zlib


def run(seed: int) -> int:
    orders = [
        {
            "id": f"order-{seed}-{number}",
            "paid": (number + seed) % 3 > 0,
            "lines": [
                {"sku": (seed + number * line) % 997, "cents": line * 199} for line in (1, 2)
            ],
        }
        for number in range(5000 + seed % 500)
    ]
    text = json.dumps(orders)
    paid = (order for order in json.loads(text) if order["paid"])
    return zlib.crc32(text.encode(), sum(line["sku"] for order in paid for line in order["lines"]))
