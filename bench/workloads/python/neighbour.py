"""Does what its event asks for, and returns when it began and ended."""

import sys
import time


def handler(event: dict[str, int], context: object) -> list[float]:
    began = time.time()
    held = b"x" * (event.get("hold_mib", 0) << 20)
    sys.stdout.write("\n" * event.get("lines", 0))
    while time.time() < began + event.get("spin", 0):
        pass
    time.sleep(event.get("sleep", 0))
    if event.get("fail"):
        raise RuntimeError(f"failed as asked, holding {len(held)} bytes")
    return [began, time.time()]
