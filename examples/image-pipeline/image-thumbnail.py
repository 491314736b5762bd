"""Shrinks a grey picture to a small PNG."""

import base64
import struct
import zlib
from typing import Any

SIDE = 32


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    side, pixels = event["side"], base64.b64decode(event["pixels"])
    picked = [index * side // SIDE for index in range(SIDE)]
    rows = b"".join(bytes([0, *(pixels[y * side + x] for x in picked)]) for y in picked)
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + chunks).decode()
    return {"source_pixels": len(pixels), "side": SIDE, "png": png}
