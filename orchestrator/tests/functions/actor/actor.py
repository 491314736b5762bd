"""Runs the Python in each client context, so that a test can leave the event as it is."""

import collections
import decimal
import hashlib
import os
import random
import sys
import threading
import time

import own

Point = collections.namedtuple("Point", "x y")
kept = []
calls = 0


class Text(str):
    pass


def digest(value):
    """Differs if any type, order or value does."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def cycle():
    value = []
    value.append(value)
    return value


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def spoil(value):
    """Changes every container in `value`, and returns it."""
    for member in value.values() if type(value) is dict else value if type(value) is list else ():
        spoil(member)
    if type(value) is dict:
        value["spoilt"] = True
    if type(value) is list:
        value.append("spoilt")
    return value


def fail(name):
    raise type(name, (Exception,), {})("as planned")


def handler(event, context):
    global calls
    calls += 1
    if not context.client_context:
        return event
    scope = {**globals(), "event": event, "context": context}
    exec(context.client_context.custom["code"], scope)
    return scope.get("result")


__all__ = ["decimal", "os", "own", "random", "sys", "threading", "time"]
