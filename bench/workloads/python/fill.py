"""Maps 64 MiB, fills it and unmaps it. The allocator does that for a buffer so large."""

SIZE = 64 << 20


def run(seed: int) -> int:
    buffer = bytes([seed % 255 + 1]) * SIZE
    return sum(buffer[:: 1 << 20])
