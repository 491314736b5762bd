# requires: numpy==2.4.6
import numpy as np

rng = np.random.default_rng()
x = np.linspace(0, 10, 1000)
design = np.vander(x, 3)


def handler(event, context):
    y = 3 * x**2 + 2 * x + 1
    coefficients, *_ = np.linalg.lstsq(design, y)
    return {
        "same": {"fit": coefficients.round(6).tolist(), "median": round(float(np.median(y)), 6)},
        "fresh": [rng.bytes(16).hex()],
    }
