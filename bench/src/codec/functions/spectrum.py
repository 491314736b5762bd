"""Finds the peak and the spread of a signal's spectrum with numpy."""

import csv
import io

import numpy as np


def handler(event: dict[str, int], context: object) -> str:
    times = np.linspace(0, 1, 4096)
    signal = np.sin(2 * np.pi * (50 + event["seed"]) * times) * np.hanning(times.size)
    spectrum = np.abs(np.fft.rfft(signal))
    text = io.StringIO()
    csv.writer(text).writerow([spectrum.argmax(), *np.percentile(spectrum, [50, 90, 99])])
    return text.getvalue()
