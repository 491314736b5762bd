"""Somebody else's code. It shares the VM, and sees only what the definition gives it."""

import os
from typing import Any


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    mean = sum(event["readings"]) / len(event["readings"])
    return {
        "risk": "raised" if mean >= 140 else "usual",
        "fields_seen": sorted(event),
        "key_seen": "PSEUDONYM_KEY" in os.environ,
    }
