"""Draws from every generator, each of which init has seeded."""

import random
import secrets
import ssl
import threading
import time
import uuid

import numpy as np

kept = random.Random()
modern = np.random.default_rng()
ticks = []


def draw():
    bits = [secrets.token_hex(), ssl.RAND_bytes(16).hex(), uuid.uuid4().hex]
    return [random.random(), np.random.random(), kept.random(), modern.random(), *bits]


def tick(wait):
    while True:
        wait(5)
        ticks.append(time.time())


def handler(event, context):
    if "seed" in event:
        random.seed(event["seed"])
        np.random.seed(event["seed"])
        return draw()[:2]
    if "ticks" in event:
        time.sleep(0.1)
        return len([it for it in ticks if it > time.time() - 1])
    return draw()


for wait in [time.sleep, threading.Event().wait]:
    threading.Thread(target=tick, args=[wait], daemon=True).start()
