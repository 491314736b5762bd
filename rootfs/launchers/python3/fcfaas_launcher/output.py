"""The function's standard output and error."""

import sys


def flush_output(last_words: str = "") -> None:
    """Gets a request's output out before its response, if the streams still work."""
    try:
        sys.stdout.flush()
        if last_words:
            sys.stderr.write(last_words)
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass
