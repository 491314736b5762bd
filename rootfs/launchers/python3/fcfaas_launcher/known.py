"""Draws that are known to seed nothing that a request can show.

These lists only let more of init be shared. A draw that is on none is never shared.
"""

from __future__ import annotations

import os

GRND_NONBLOCK, GRND_INSECURE = 1, 4

# Modules, each with the dot that ends its name.
HARMLESS_MODULES = (
    # The id of one call, and the jitter of its retries.
    "botocore.",
    # The id of one span.
    "aws_xray_sdk.core.models.",
    # The key with which a process's own children prove themselves.
    "billiard.process.",
    "multiprocessing.process.",
    # Names that are tried until one is free.
    "tempfile.",
    # Keys within one process.
    "openai.lib.bedrock.",
    "opentelemetry.context.",
    # What tells one process's pools apart in its metrics.
    "redis.connection.",
    # The parts of an ObjectId, which are renewed.
    "bson.objectid.",
    # The boundary of one message.
    "email.generator.",
    "httpx._multipart.",
    "urllib3.filepost.",
)

# Modules that use OpenSSL's generators for one handshake, signature or check of a key.
HARMLESS_OPENSSL_USERS = (
    "ssl.",
    "OpenSSL.SSL.",
    "google.auth.crypt.",
    "jose.backends.",
    "jwt.algorithms.",
    "paramiko.kex_curve25519.",
    "psycopg.",
    "psycopg2.",
)

# Native libraries, by the start of their files' names, with the sizes of their hash seeds.
HASH_SEEDS = {
    "_pydantic_core.": (64,),
    "etree.": (8,),
    "jiter.": (64,),
    "libexpat.": (4, 8, 16),
    "libxml2.": (8,),
    "objectify.": (8,),
    "pyexpat.": (4, 8, 16),
}


def is_harmless_native_draw(library: str, length: int, flags: int) -> bool:
    """`library` is a path, or "-" for the interpreter."""
    name = os.path.basename(library)
    if length == 0 or (length, flags) == (16, GRND_INSECURE):
        return True  # A probe for the system call, or the hash seed of Rust's maps.
    if library == "-" or name.startswith("libpython"):
        # Its hash seeds and its allocator's key, and the seeds of `random`, which are renewed.
        return flags == GRND_NONBLOCK
    return any(name.startswith(start) and length in sizes for start, sizes in HASH_SEEDS.items())
