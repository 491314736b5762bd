"""Finds objects that no registry lists."""

from __future__ import annotations

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def instances_of(kind: type) -> list[Any]:
    """It goes through every object, so it is for init alone."""
    # Unlike isinstance, this runs no code of a proxy object's.
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]
