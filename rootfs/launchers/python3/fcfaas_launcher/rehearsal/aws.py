"""Rehearses the botocore and boto3 calls that a function's source names."""

from __future__ import annotations

import functools
import sys
import time

from ..environment import KEY_VARIABLES
from ..heap import instances_of
from . import memos, samples, sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .stub import Stub

MAX_OPERATIONS = 8
# boto3's own methods, and an operation that each calls.
HELPERS = {
    "batch_writer": "batch_write_item",
    "download_file": "get_object",
    "download_fileobj": "get_object",
    "upload_file": "put_object",
    "upload_fileobj": "put_object",
}
# Overrides the function's settings that would make a throwaway client use the network.
SETTINGS = {"csm_enabled": False, "defaults_mode": "legacy", "endpoint_discovery_enabled": False}


class Sdk:
    """Rehearses with throwaway clients, which borrow the function's clients' cached models."""

    def __init__(self, text: str, stub: Stub) -> None:
        import botocore.client
        import botocore.loaders

        self._text, self._stub = text, stub
        found = instances_of((botocore.client.BaseClient, botocore.loaders.Loader))
        self._clients: list[Any] = [
            it for it in found if isinstance(it, botocore.client.BaseClient)
        ]
        self._loaders: list[Any] = [it for it in found if isinstance(it, botocore.loaders.Loader)]
        # The latest throwaway client, and the object whose methods make its calls.
        self._made: tuple[Any, Any] | None = None
        self._loader: Any = None
        self._event_names: dict[str, str] = {}

    def acts(self) -> Iterator[Callable[[], object]]:
        """Yields the steps to rehearse. Each must run before the next is requested."""
        owned = [it.meta.service_model.service_name for it in self._clients]
        words = [HELPERS.get(it, it) for it in sources.names(self._text)]
        for service in dict.fromkeys(owned + sources.services(self._text)):
            self._made = None
            yield functools.partial(self._make_client, service)
            if self._made is None:
                continue
            client, target = self._made
            operations = client.meta.method_to_api_mapping
            named = [it for it in dict.fromkeys(words) if it in operations]
            reads = (it for it in operations if it.startswith(("get_", "list_", "describe_")))
            lenders = [it for it in self._clients if it.meta.service_model.service_name == service]
            for method in named[:MAX_OPERATIONS] or [next(reads, next(iter(operations)))]:
                yield functools.partial(self._call, client, target, method, lenders)

    def _make_client(self, service: str) -> None:
        from botocore.config import Config

        config = Config(
            connect_timeout=5,
            inject_host_prefix=False,
            proxies={},
            read_timeout=5,
            retries={"total_max_attempts": 1},
        )
        options = {"endpoint_url": self._stub.url, "config": config}
        inner = self._new_session()
        boto3 = sys.modules.get("boto3")
        session = boto3.Session(botocore_session=inner) if boto3 else inner
        self._pool_models(inner.get_component("data_loader"))
        has_resources = hasattr(session, "resource") and "resource(" in self._text
        if has_resources and service in session.get_available_resources():
            resource = session.resource(service, **options)
            client = resource.meta.client
            target = resource.Table("rehearsal") if service == "dynamodb" else client
        else:
            make = getattr(session, "client", None) or session.create_client
            client = target = make(service, **options)
        self._event_names.update(inner._events._alias_name_cache)
        client.meta.events.register_first("before-send", self._refuse_strays)
        self._made = client, target

    def _new_session(self) -> Any:
        import botocore.credentials
        import botocore.session

        session = botocore.session.Session()
        for name, value in SETTINGS.items():
            session.set_config_variable(name, value)
        # The keys expire soon, so that each call reads them again, as it does the role's keys.
        soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300))
        keys = {name.decode(): "rehearsal" for name in KEY_VARIABLES}
        keys["AWS_CREDENTIAL_EXPIRATION"] = soon
        session._credentials = botocore.credentials.EnvProvider(keys).load()
        # Also load the credential provider, through which a handler's session finds its keys.
        session.get_component("credential_provider")
        return session

    def _pool_models(self, loader: Any) -> None:
        """Shares one cache between the loaders, so that no model is loaded twice."""
        if self._loader is None:
            alike = (it for it in self._loaders if it.search_paths == loader.search_paths)
            loader._cache.update(next(alike, loader)._cache)
            self._loader = loader
        loader._cache = self._loader._cache

    def _refuse_strays(self, request: Any, **_: object) -> None:
        if not request.url.startswith(f"{self._stub.url}/"):
            raise ValueError("the endpoint rules lead away from the stub")

    def _call(self, client: Any, target: Any, method: str, lenders: list[Any]) -> None:
        for meta in [it.meta for it in lenders] or [client.meta]:
            client.meta._service_model = meta.service_model
            operation = meta.service_model.operation_model(meta.method_to_api_mapping[method])
            self._stub.reply = samples.response(operation)
            call = getattr(target, method, None) or getattr(client, method)
            result = call(**samples.request(operation))
            for value in result.values():
                if hasattr(value, "read"):
                    value.read()
            self._event_names.update(client.meta.events._alias_name_cache)
            meta.events._alias_name_cache.update(self._event_names)
            memos.look_up_handlers(meta.events._emitter, client.meta.events._emitter)

    def close(self) -> None:
        """Shares the loaded models with the function. Call it after the last step has run."""
        if self._loader is not None:
            memos.share_models(self._loader, self._loaders)
            memos.share_event_names(self._event_names)
