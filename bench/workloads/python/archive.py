"""Compresses a log into a file, and leaves the file behind."""

import gzip
import os

LOG = "".join(f"GET /item/{line * 7919 % 10007} {line} ok\n" for line in range(60_000)).encode()
PATH = "/tmp/log.gz"


def run(seed: int) -> int:
    with gzip.open(PATH, "wb", compresslevel=6) as file:
        file.write(LOG[seed % 100_000 :])
    return os.path.getsize(PATH)
