"""Stands in for an upload: draws a square picture in colour."""

import base64
from typing import Any


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    side = event["side"]
    ramp = bytes(x * 256 // side for x in range(side))
    pixels = bytearray(3 * side * side)
    pixels[0::3] = ramp * side
    pixels[1::3] = b"".join(bytes([shade]) * side for shade in ramp)
    pixels[2::3] = b"".join(ramp[y:] + ramp[:y] for y in range(side))
    return {"side": side, "channels": 3, "pixels": base64.b64encode(pixels).decode()}
