"""Lists the random draws during init whose values are known never to be visible to a request.

These lists only allow more of init to be shared. An unlisted draw is never shared.
"""

from __future__ import annotations

import os

GRND_NONBLOCK, GRND_INSECURE = 1, 4

# Module names with a final dot, each with a note on what the module draws.
HARMLESS_MODULES = (
    # The id of one call, and the jitter of its retries.
    "botocore.",
    # The id of one span.
    "aws_xray_sdk.core.models.",
    # The key with which a process authenticates its own children.
    "billiard.process.",
    "multiprocessing.process.",
    # Names that are tried until one is free.
    "tempfile.",
    # Keys that need only be unique within one process.
    "openai.lib.bedrock.",
    "opentelemetry.context.",
    # An id that tells one process's pools apart in its metrics.
    "redis.connection.",
    # The parts of an ObjectId, which are renewed.
    "bson.objectid.",
    # The multipart boundary of one message.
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

# File name prefixes of native libraries, with the sizes in bytes of their hash seeds.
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
    """Whether a native draw is harmless. `library` is a path, or "-" for the interpreter."""
    name = os.path.basename(library)
    if length == 0 or (length, flags) == (16, GRND_INSECURE):
        return True  # A probe for the system call, or the hash seed of Rust's maps.
    if library == "-" or name.startswith("libpython"):
        # The interpreter draws hash seeds, its allocator's key and the renewed seeds of `random`.
        return flags == GRND_NONBLOCK
    return any(name.startswith(start) and length in sizes for start, sizes in HASH_SEEDS.items())
