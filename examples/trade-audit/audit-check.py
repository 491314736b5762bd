"""Holds one symbol's trades against one rule."""

from typing import Any


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    rule, trades = event["rule"], event["trades"]
    measures = {
        "quantity": max((abs(trade["quantity"]) for trade in trades), default=0),
        "price": max((trade["price"] for trade in trades), default=0),
        "value": max((abs(trade["quantity"]) * trade["price"] for trade in trades), default=0),
        "position": abs(sum(trade["quantity"] for trade in trades)),
        "count": len(trades),
    }
    found = measures[rule["measure"]]
    return {**rule, "found": found, "passed": found <= rule["limit"]}
