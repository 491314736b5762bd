"""Hands what a rehearsal has loaded or worked out to the sessions that a handler makes."""

from __future__ import annotations

import functools
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class BackedCache(dict):  # type: ignore[type-arg]
    """A loader's cache, which takes what it lacks from another's while both search alike."""

    def __init__(self, loader: Any, donor: Any) -> None:
        super().__init__(loader._cache)
        self._places = loader.search_paths, loader.extras_types
        self._donor = donor

    def __contains__(self, key: object) -> bool:
        donor = self._donor
        if not super().__contains__(key) and key in donor._cache and self._searches_alike():
            self[key] = donor._cache[key]
        return super().__contains__(key)

    def _searches_alike(self) -> bool:
        donor, (paths, extras) = self._donor, self._places
        # A function may add a folder of its own models, or write some into its home.
        is_same = paths == donor.search_paths and extras == donor.extras_types
        return is_same and not os.path.isdir(donor.CUSTOMER_DATA_PATH)


def share_models(donor: Any, loaders: list[Any]) -> None:
    """Backs `loaders` with `donor`, and every one that is made from now on."""
    kind = type(donor)
    real_init = kind.__init__

    def back(loader: Any) -> None:
        if type(loader) is kind and type(loader.file_loader) is type(donor.file_loader):
            loader._cache = BackedCache(loader, donor)

    @functools.wraps(real_init)
    def init(loader: object, *args: object, **kwargs: object) -> None:
        real_init(loader, *args, **kwargs)
        back(loader)

    kind.__init__ = init
    for loader in loaders:
        back(loader)


def share_event_names(aliases: dict[str, str]) -> None:
    """Most of a new session's time goes to the names and signatures of the built-in handlers."""
    from botocore import handlers, hooks

    real_init, accepts_kwargs = hooks.EventAliaser.__init__, hooks.accepts_kwargs
    # Holding each handler prevents its id from being reused.
    checked = {id(it[1]): it[1] for it in handlers.BUILTIN_HANDLERS if accepts_kwargs(it[1])}

    @functools.wraps(real_init)
    def init(aliaser: Any, *args: object, **kwargs: object) -> None:
        real_init(aliaser, *args, **kwargs)
        if aliaser._event_aliases == hooks.EVENT_ALIASES:
            aliaser._alias_name_cache.update(aliases)

    hooks.EventAliaser.__init__ = init
    hooks.accepts_kwargs = lambda handler: id(handler) in checked or accepts_kwargs(handler)


def look_up_handlers(emitter: Any, example: Any) -> None:
    """Has a client's emitter find its own handlers of the events that `example` has emitted."""
    for name in list(example._lookup_cache):
        emitter._lookup_cache.setdefault(name, emitter._handlers.prefix_search(name))
