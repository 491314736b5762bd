"""A function with a common bug: it keeps what one caller sent where the next can get it."""

import time
from pathlib import Path
from typing import Any

SCRATCH = Path("/tmp/last-secret")
last_secret: str | None = None


def handler(event: dict[str, Any], context: object) -> dict[str, str | None]:
    global last_secret
    found = {
        "in_memory": last_secret,
        "in_tmp": SCRATCH.read_text() if SCRATCH.exists() else None,
    }
    if "secret" in event:
        last_secret = event["secret"]
        SCRATCH.write_text(event["secret"])
    time.sleep(event.get("sleep", 0))
    return found
