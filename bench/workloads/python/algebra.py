"""Solves a linear system and transforms the result with numpy."""

import numpy as np


def run(seed: int) -> int:
    size = 600 + seed % 30
    generator = np.random.default_rng(seed)
    matrix = generator.random((size, size)) + size * np.eye(size)
    solution = np.linalg.solve(matrix, generator.random((size, size)))
    return round(float(np.abs(np.fft.rfft(solution)).sum()))
