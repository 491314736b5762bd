"""Loads a portfolio's trades, and the fifty rules that they must keep to."""

import random
from typing import Any

SYMBOLS = ["ACME", "BOLT", "CRUX", "DYNE", "ECHO", "FLUX", "GRID", "HALO", "IRIS", "JADE"]
LIMITS = {"quantity": 990, "price": 495, "value": 400_000, "position": 5_000, "count": 25}


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    # In place of a database: the same portfolio always has the same trades.
    draw = random.Random(event["portfolio"])
    trades = [
        {
            "symbol": draw.choice(SYMBOLS),
            "quantity": draw.randint(-1000, 1000),
            "price": draw.randint(10, 500),
        }
        for _ in range(200)
    ]
    rules = [
        {"symbol": symbol, "measure": measure, "limit": limit}
        for symbol in SYMBOLS
        for measure, limit in LIMITS.items()
    ]
    return {"trades": trades, "rules": rules}
