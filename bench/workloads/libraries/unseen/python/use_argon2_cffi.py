# requires: argon2-cffi==25.1.0
from argon2 import PasswordHasher

hasher = PasswordHasher()


def handler(event, context):
    digest = hasher.hash("dummy password")
    return {
        "same": [hasher.verify(digest, "dummy password"), hasher.check_needs_rehash(digest)],
        "fresh": [digest],
    }
