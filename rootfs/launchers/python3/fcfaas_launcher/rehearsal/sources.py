"""The function's own source text, which names what its requests will use."""

from __future__ import annotations

import os
import re

MAX_BYTES = 512 * 1024
MAX_FOLDERS = 200
# The SDK's own sources name every operation, and may be vendored without their `.dist-info`.
SDK_FOLDERS = {"boto3", "botocore", "s3transfer"}


def _read(path: str, limit: int = -1) -> str:
    try:
        with open(path, "rb") as file:
            return file.read(limit).decode(errors="replace")
    except OSError:
        return ""


def _is_installed(name: str, distributions: list[str]) -> bool:
    stem = name.removesuffix(".py").lower()
    return stem in SDK_FOLDERS or any(it.startswith(f"{stem}-") for it in distributions)


def _distributions(names: list[str]) -> list[str]:
    return [name.lower() for name in names if name.endswith(".dist-info")]


def _roots() -> list[str]:
    return [os.environ["LAMBDA_TASK_ROOT"], "/opt/python"]


def is_own_module(name: str) -> bool:
    """Whether the function has code of its own under a library's name."""
    for root in filter(os.path.isdir, _roots()):
        names = os.listdir(root)
        if name in names or f"{name}.py" in names:
            return not _is_installed(name, _distributions(names))
    return False


def own_text() -> str:
    """The Python files of the package and its layers that pip did not install, nearest first."""
    folders, text = _roots(), ""
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda it: it.name)
        except OSError:
            continue
        distributions = _distributions([it.name for it in entries])
        for entry in entries:
            if len(text) >= MAX_BYTES:
                return text
            if _is_installed(entry.name, distributions):
                continue
            if entry.name.endswith(".py") and entry.is_file():
                text += _read(entry.path, MAX_BYTES) + "\n"
            elif entry.name.isidentifier() and len(folders) < MAX_FOLDERS:
                folders.append(entry.path)
    return text


def imports(text: str, module: str) -> bool:
    """Whether the text imports a module, in init or later."""
    return module in text and bool(re.search(rf"^[ \t]*(import|from) {module}\b", text, re.M))


def services(text: str) -> list[str]:
    """The services for which the text makes a client or a resource."""
    call = r"""(?:client|resource)\(\s*(?:service_name\s*=\s*)?["']([a-z0-9-]+)["']"""
    return re.findall(call, text)


def names(text: str) -> list[str]:
    """The attribute names and quoted words in the text, some of which are operations."""
    return list(dict.fromkeys(re.findall(r"""[."']([a-z][a-z0-9_]+)\b""", text)))
