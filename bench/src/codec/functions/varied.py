"""Stands for many functions: the environment chooses its imports and its data."""

import importlib
import os
import random

modules = [importlib.import_module(name) for name in os.environ["MODULES"].split()]
generator = random.Random(os.environ["MODULES"])
prices = {f"item-{generator.getrandbits(32)}": generator.random() for _ in range(300)}


def handler(event: dict[str, int], context: object) -> float:
    return sum(len(dir(module)) for module in modules) + event["seed"] * max(prices.values())
