"""A process of 200 MiB, of which each request writes a twentieth."""

PAGE = 4096
BALLAST = bytearray(b"\1") * (200 << 20)


def run(seed: int) -> int:
    """Returns the bytes of anonymous memory and page tables under this kernel."""
    for offset in range(0, len(BALLAST), 20 * PAGE):
        BALLAST[offset] = seed % 256
    with open("/proc/meminfo") as lines:
        counted = (line for line in lines if line.startswith(("AnonPages:", "PageTables:")))
        return 1024 * sum(int(line.split()[1]) for line in counted)
