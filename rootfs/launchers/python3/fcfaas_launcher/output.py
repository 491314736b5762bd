"""The function's standard output and error."""

import sys


def flush_output(last_words: str = "") -> None:
    """Flushes a request's output before its response, if the streams still work."""
    try:
        sys.stdout.flush()
        if last_words:
            sys.stderr.write(last_words)
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass
