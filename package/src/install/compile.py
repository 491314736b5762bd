"""Compiles the [source, name in the package] pairs in sources.json into bytecode/: VERSION

Fails unless this is that version of CPython.
"""

import contextlib
import importlib.util
import json
import pathlib
import py_compile
import sys

if sys.implementation.cache_tag != "cpython-" + sys.argv[1].replace(".", ""):
    sys.exit(1)

for source, name in json.loads(pathlib.Path("sources.json").read_bytes()):
    # Packages ship templates and samples that do not parse.
    with contextlib.suppress(py_compile.PyCompileError):
        py_compile.compile(
            source,
            cfile=importlib.util.cache_from_source(f"bytecode/{name}"),
            dfile=f"/var/task/{name}",
            doraise=True,
            invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH,
        )
