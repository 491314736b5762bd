"""SnapStart's hooks, under the names that AWS documents."""

from __future__ import annotations

from collections.abc import Callable

Hook = tuple[Callable[..., object], tuple[object, ...], dict[str, object]]

_before_snapshot: list[Hook] = []
_after_restore: list[Hook] = []


def register_before_snapshot(
    func: Callable[..., object], *args: object, **kwargs: object
) -> Callable[..., object]:
    """Has `func` called once, before the snapshot. The last one registered runs first."""
    _before_snapshot.append((func, args, kwargs))
    return func


def register_after_restore(
    func: Callable[..., object], *args: object, **kwargs: object
) -> Callable[..., object]:
    """Has `func` called after each rewind and in each clone, ahead of the request."""
    _after_restore.append((func, args, kwargs))
    return func


def get_before_snapshot() -> list[Hook]:
    """The hooks for before the snapshot, in the order of their registration."""
    return _before_snapshot


def get_after_restore() -> list[Hook]:
    """The hooks for after a restore, in the order of their registration."""
    return _after_restore
