"""Solves a linear system with numpy."""

import time

import numpy as np


def handler(event, context):
    time.sleep(event.get("sleep", 0))
    return np.linalg.solve(event["a"], event["b"]).tolist()
