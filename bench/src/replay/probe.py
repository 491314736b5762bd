"""Holds COUNT records of its own. A request reads a few, and sleeps for as long as it asks."""

import os
import time

COUNT = 0  # Set as it is packed.
# Random, so that no two deploys hold the same data.
TOKENS = os.urandom(12 * COUNT).hex()
RECORDS = [
    {"id": number, "token": TOKENS[24 * number : 24 * number + 24], "score": number / 7}
    for number in range(COUNT)
]
del TOKENS


def handler(event: dict[str, float], _context: object) -> float:
    """Returns the MiB that this process has resident."""
    sum(len(record) for record in RECORDS[::1000])
    time.sleep(event["seconds"])
    with open("/proc/self/statm", encoding="ascii") as sizes:
        return int(sizes.read().split()[1]) / 256
