"""Does nothing, so that only the cost of isolation is left."""


def run(seed: int) -> int:
    return seed
