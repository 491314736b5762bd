"""Debian's files for the live tests, kept in fcfaas's cache."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from support import CACHE, PACKAGING

CHECKOUT = PACKAGING.parent
LAB = CHECKOUT / "tools/lab"


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def package():
    """The one that `make deb` built."""
    target = Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target")
    return max(target.glob("fcfaas_*.deb"), key=lambda path: path.stat().st_mtime)


def cached(name, recipe, build):
    """A folder that `build` fills, once for each `recipe`."""
    folder = CACHE / "live" / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        build(draft)
        draft.rename(folder)
    return folder


def installed(name, packages=()):
    """The root of a minimal Debian 12 that has `packages`."""
    command = ["mmdebstrap", "--quiet", "--variant=minbase", f"--include={','.join(packages)}"]
    return cached(name, command, lambda folder: run(*command, "bookworm", folder))


def unpacked(name, release, packages):
    """The files of `packages` and of all that they need, with none of their scripts run."""

    def build(folder):
        fetch = CHECKOUT / "rootfs/debian/fetch-debs"
        run(fetch, "--release", release, folder / "debs", "closure", *packages)
        for file in (folder / "debs").iterdir():
            run("dpkg-deb", "--extract", file, folder)
        shutil.rmtree(folder / "debs")

    return cached(name, [release, packages], build)
