"""Solves a linear system with numpy."""

import numpy as np


def handler(event: dict[str, int], context: object) -> float:
    generator = np.random.default_rng(event["seed"])
    matrix = generator.random((100, 100)) + 100 * np.eye(100)
    return float(np.linalg.solve(matrix, generator.random(100)).sum())
