"""Writes a byte to each page that init filled, and gives the microseconds for one."""

import time

PAGES = 2048
PAGE_BYTES = 4096
MEMORY = bytearray(b"x") * (PAGES * PAGE_BYTES)
MARKS = b"y" * PAGES


def handler(writes: bool, context: object) -> float:
    if not writes:
        return 0
    began = time.perf_counter()
    MEMORY[::PAGE_BYTES] = MARKS
    return (time.perf_counter() - began) * 1e6 / PAGES
