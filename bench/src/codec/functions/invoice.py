"""Parses, totals and signs an invoice in JSON."""

import datetime
import hashlib
import json
import uuid
from decimal import Decimal


def handler(event: dict[str, int], context: object) -> dict[str, str]:
    lines = [{"sku": event["seed"] + line, "price": f"{line}.99"} for line in range(300)]
    text = json.dumps({"id": str(uuid.uuid4()), "lines": lines})
    total = sum(Decimal(line["price"]) for line in json.loads(text)["lines"])
    return {
        "total": str(total),
        "digest": hashlib.sha256(text.encode()).hexdigest(),
        "at": datetime.datetime.now(datetime.UTC).isoformat(),
    }
