"""Tells what a Python image has. `fcfaas setup` calls it twice."""

import importlib.util
import os
import sys

MODULES = ["_ctypes", "_decimal", "_sqlite3", "_ssl", "boto3", "pyexpat", "unicodedata", "zlib"]
FILES = ["/bin/sh", "/etc/ssl/certs/ca-certificates.crt", "/usr/share/zoneinfo"]
calls = 0


def handler(event: object, context: object) -> dict[str, object]:
    global calls
    calls += 1
    lacks = [name for name in MODULES if not importlib.util.find_spec(name)]
    lacks += [path for path in FILES if not os.path.exists(path)]
    return {"version": "{}.{}".format(*sys.version_info), "calls": calls, "lacks": lacks}
