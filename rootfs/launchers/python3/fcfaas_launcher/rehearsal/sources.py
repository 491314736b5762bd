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


def _installed(folder: str, names: list[str]) -> set[str]:
    """The names in a folder that pip installed. A library's folder need not have its name."""
    installed = set(SDK_FOLDERS)
    for name in (it for it in names if it.endswith(".dist-info")):
        stem = name.partition("-")[0].lower()
        installed.update(it for it in names if it.removesuffix(".py").lower() == stem)
        record = _read(os.path.join(folder, name, "RECORD"))
        installed.update(line.partition(",")[0].partition("/")[0] for line in record.splitlines())
    return installed


def _roots() -> list[str]:
    return [os.environ["LAMBDA_TASK_ROOT"], "/opt/python"]


def is_own_module(name: str) -> bool:
    """Whether the function has code of its own under a library's name."""
    for root in filter(os.path.isdir, _roots()):
        names = os.listdir(root)
        if name in names or f"{name}.py" in names:
            return _installed(root, names).isdisjoint([name, f"{name}.py"])
    return False


def own_text(most_bytes: int = MAX_BYTES) -> str:
    """The Python files of the package and its layers that pip did not install, nearest first."""
    folders, text = _roots(), ""
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda it: it.name)
        except OSError:
            continue
        installed = _installed(folder, [it.name for it in entries])
        for entry in entries:
            if len(text) >= most_bytes:
                return text
            if entry.name in installed:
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
