"""The machinery that lets a Python function's init be shared by its requests and clones."""

import os

LAUNCHER_FOLDER = os.path.dirname(os.path.dirname(__file__))
