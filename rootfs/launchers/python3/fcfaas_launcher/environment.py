"""The variables that the agent sets for the launcher, and those with the role's keys."""

from __future__ import annotations

import os
import sys

from . import native

# `rootfs/native/status.c` relies on the variables being read in this order.
KEY_VARIABLES = (
    b"AWS_CREDENTIAL_EXPIRATION",
    b"AWS_ACCESS_KEY_ID",
    b"AWS_SECRET_ACCESS_KEY",
    b"AWS_SESSION_TOKEN",
)
# These modules scan all variables while looking for others. If they saw the keys, every function
# with a boto3 client would seem to keep a copy of them, and would be restarted at each rotation.
SEARCHING_MODULES = ("botocore.utils", "urllib.request")
GO_BETWEENS = (__name__, "os", "collections.abc")


def _reading_module() -> object:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in GO_BETWEENS:
        frame = frame.f_back
    return frame.f_globals.get("__name__")


class LiveValue(bytes):
    """Holds a variable's name in `os.environ`, and gives its present value when it is read."""

    def __bytes__(self) -> bytes:
        if _reading_module() in SEARCHING_MODULES:
            return b""
        value: bytes | None = native.library.read_variable(self)
        return value or b""

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The value as text."""
        return bytes(self).decode(encoding, errors)


def take_order() -> tuple[bool, str | None]:
    """Returns whether init is to be shared, and where it is to stop."""
    status, order, *point = os.environ.pop("_FCFAAS_LAUNCH").split(" ", 2)
    if preloads := os.environ.pop("LD_PRELOAD", "").replace(f" {native.PATH}", ""):
        os.environ["LD_PRELOAD"] = preloads
    native.library.open_status(int(status))
    if KEY_VARIABLES[0] not in os.environb and native.library.read_variable(KEY_VARIABLES[0]):
        variables = os.environ._data  # type: ignore[attr-defined]
        variables.update({name: LiveValue(name) for name in KEY_VARIABLES})
    return order != "unshared", point[0] if point else None
