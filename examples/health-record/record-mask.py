"""Takes out what would identify the patient. Only this function has the key."""

import hmac
import os
from typing import Any

KEY = os.environ.get("PSEUDONYM_KEY", "set your own with --env").encode()


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    return {
        "pseudonym": hmac.new(KEY, event["patient_id"].encode(), "sha256").hexdigest()[:16],
        "decade": int(event["born"][:4]) // 10 * 10,
        "readings": event["readings"],
    }
