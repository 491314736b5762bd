"""Counts the words of a text."""

from collections import Counter


def handler(event: dict[str, int], context: object) -> dict[str, int]:
    words = (f"word{(event['seed'] * number) % 17}" for number in range(200))
    return dict(Counter(words).most_common(5))
