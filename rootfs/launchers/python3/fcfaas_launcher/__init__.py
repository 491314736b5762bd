"""What lets a Python function's init be shared by its requests and its clones."""

import os

LAUNCHER_FOLDER = os.path.dirname(os.path.dirname(__file__))
