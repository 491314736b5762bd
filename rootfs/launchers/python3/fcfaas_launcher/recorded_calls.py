"""Answers init's reads of secrets and parameters from the record of its first run."""

from __future__ import annotations

import collections
import contextlib
import functools
import os

from . import imports
from .agent import Agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Prefixes of the `X-Amz-Target` header of the calls that are recorded.
READS = (
    "AmazonSSM.GetParameter",
    "TrentService.Decrypt",
    "secretsmanager.BatchGetSecretValue",
    "secretsmanager.GetSecretValue",
)

# The address of the Runtime API during init, and `None` afterwards.
_address: str | None = None
# A read that init repeats may be waiting for a change, so each has its own answer.
_counts: collections.Counter[str] = collections.Counter()


def _ask_agent(address: str, route: str, body: bytes | None = None) -> bytes | None:
    # Calls the agent on a new connection, since any thread may be the caller.
    try:
        agent = Agent(address)
        try:
            return agent.call(route, body)
        finally:
            agent.close()
    except (OSError, SystemExit):
        return None


def _signer(authorization: object) -> str:
    """Identifies who signed a call, as another account may have a secret of the same name.

    All keys of the function's role count as one signer, so that a rotation changes nothing.
    """
    key_id = str(authorization).partition("Credential=")[2].partition("/")[0]
    # Read the expiration last, which tells the native library that no copy of the key is kept.
    own, _ = map(os.getenv, ["AWS_ACCESS_KEY_ID", "AWS_CREDENTIAL_EXPIRATION"])
    return "the role" if key_id == own else key_id


def _adapt_botocore(module: Any) -> None:
    import hashlib

    real_send = module.URLLib3Session.send

    @functools.wraps(real_send)
    def send(session: object, request: Any) -> object:
        target = request.headers.get("X-Amz-Target", "") if _address else ""
        target = target.decode() if isinstance(target, bytes) else target
        if not (_address and target.startswith(READS)):
            return real_send(session, request)
        address = _address
        asked = request.url, _signer(request.headers.get("Authorization")), target, request.body
        key = hashlib.sha256(repr(asked).encode()).hexdigest()
        _counts[key] += 1
        route = f"fcfaas/answers/{key}-{_counts[key]}"
        if (body := _ask_agent(address, route)) is not None:
            response = module.botocore.awsrequest.AWSResponse(request.url, 200, {}, None)
            response._content = body
            return response
        response = real_send(session, request)
        if response.status_code == 200:
            _ask_agent(address, route, response.content)
        return response

    module.URLLib3Session.send = send


def begin(address: str) -> None:
    """Starts recording and replaying calls. Call it before the function's code runs."""
    global _address
    _address = address
    imports.adapt("botocore.httpsession", _adapt_botocore)


def end() -> None:
    """Stops recording and replaying calls. Call it once init is over."""
    global _address
    _address = None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Suspends recording and replaying within the block."""
    global _address
    address, _address = _address, None
    try:
        yield
    finally:
        _address = address
