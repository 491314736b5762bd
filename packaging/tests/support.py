"""What the tests of packaging/ share."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import suppress
from pathlib import Path

PACKAGING = Path(__file__).resolve().parent.parent
CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FCFAAS_CACHE_DIR") or CACHES / "fcfaas")


def skip(why):
    """tools/test lists these lines."""
    print(f"\nSKIPPED: {why}", file=sys.stderr)
    raise unittest.SkipTest(why)


def find_haproxy(least="2.6", purpose="routing"):
    program = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
    check = [program, "-cc", f"version_atleast({least})"]
    if not program or subprocess.run(check, capture_output=True).returncode:
        skip(f"to test {purpose} needs HAProxy {least} or later")
    return program


def conda_programs(folder, packages, programs):
    """The programs on PATH, or else conda-forge's, in that folder of fcfaas's cache."""
    if all(found := [shutil.which(name) for name in programs]):
        return found
    cached = [CACHE / folder / "bin" / name for name in programs]
    if not all(path.exists() for path in cached):
        if not shutil.which("micromamba"):
            skip(f"some tests need {', '.join(programs)}, or micromamba")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", CACHE / folder]
        create += ["--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, *packages], check=True, timeout=600)
    return cached


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(add_cleanup, command, is_ready, variables=None):
    """Runs a server that sees none of the caller's settings, and waits until it is ready."""
    environment = {"PATH": os.environ["PATH"], **(variables or {})}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        add_cleanup(process.wait)
        add_cleanup(process.kill)
        with suppress(TimeoutError):
            wait_until(lambda: process.poll() is not None or is_ready(), seconds=90)
            if process.poll() is None:
                return
        log.seek(0)
        said = log.read()[-3000:].decode(errors="replace")
    raise AssertionError(f"{command[0]} did not start:\n{said}")


def wait_until(condition, seconds=30, pause=0.05):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if condition():
                return
        time.sleep(pause)
    raise TimeoutError(f"it did not happen in {seconds} s")
