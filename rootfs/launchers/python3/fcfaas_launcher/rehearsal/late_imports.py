"""Parts of a loaded library that it imports only when they are first used."""

from __future__ import annotations

import sys

PILLOWS_FORMATS = [f"PIL.{it}ImagePlugin" for it in ("Bmp", "Gif", "Jpeg", "Ppm", "Png")]

# Each row: a loaded module, text that the function's source must contain, and the late imports.
TABLE = [
    ("anyio", "", ["anyio.to_thread", "anyio._backends._asyncio"]),
    ("asyncio", "", ["concurrent.futures.thread"]),
    ("datetime", "strptime", ["_strptime"]),
    ("fastapi.telemetry", "", ["fastapi.telemetry._runtime"]),
    ("httpx", "httpx", ["httpcore"]),
    ("numpy", ".fft", ["numpy.fft"]),
    ("numpy", ".random", ["numpy.random"]),
    ("PIL.Image", "", PILLOWS_FORMATS),
    ("socket", "", ["encodings.idna"]),
]


def due(text: str) -> list[str]:
    """The late imports that a request is likely to need, given the function's source."""
    rows = (late for name, word, late in TABLE if name in sys.modules and word in text)
    return [name for late in rows for name in late if name not in sys.modules]
