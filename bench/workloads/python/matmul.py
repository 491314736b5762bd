"""Multiplies two matrices of 500 by 500 with numpy."""

import numpy as np


def run(seed: int) -> int:
    generator = np.random.default_rng(seed)
    return round(float(np.matmul(generator.random((500, 500)), generator.random((500, 500))).sum()))
