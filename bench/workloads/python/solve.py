"""Solves 500 linear equations with numpy."""

import numpy as np


def run(seed: int) -> int:
    matrix = np.random.default_rng(seed).random((500, 500)) - 0.5
    return round(float(np.linalg.solve(matrix, matrix.sum(axis=1)).sum()))
