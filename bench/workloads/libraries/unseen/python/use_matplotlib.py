# requires: matplotlib==3.11.2
import hashlib
import os
from io import BytesIO

# Only /tmp is writable on Lambda.
os.environ.setdefault("MPLCONFIGDIR", "/tmp/matplotlib")

from matplotlib.figure import Figure


def handler(event, context):
    figure = Figure(figsize=(4, 3), dpi=80)
    axes = figure.subplots()
    axes.bar(["tea", "milk"], [350, 120])
    axes.set_title("Sales")
    image = BytesIO()
    figure.savefig(image, format="png")
    return {"same": [axes.get_yticks().tolist(), hashlib.sha256(image.getvalue()).hexdigest()]}
