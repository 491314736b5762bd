"""AES-128 in counter mode, in pure Python."""

import zlib


def double(byte: int) -> int:
    """Multiplies by x in AES's field."""
    return (byte << 1) ^ (0x11B if byte & 0x80 else 0)


def substitution_box() -> list[int]:
    powers = [1]
    while len(powers) < 255:
        powers.append(double(powers[-1]) ^ powers[-1])
    box = [0x63] * 256
    for exponent, byte in enumerate(powers):
        inverse = powers[-exponent]
        spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
        box[byte] ^= (spread ^ spread >> 8) & 0xFF
    return box


BOX = substitution_box()
SHIFTED = [index * 5 % 16 for index in range(16)]


def expand(key: bytes) -> list[list[int]]:
    schedule, constant = list(key), 1
    while len(schedule) < 11 * 16:
        word = schedule[-4:]
        if len(schedule) % 16 == 0:
            word = [BOX[byte] for byte in word[1:] + word[:1]]
            word[0] ^= constant
            constant = double(constant)
        schedule += xor(word, schedule[-16:-12])
    return [schedule[start : start + 16] for start in range(0, len(schedule), 16)]


def xor(left: list[int], right: list[int]) -> list[int]:
    return [a ^ b for a, b in zip(left, right, strict=True)]


def mix(state: list[int]) -> list[int]:
    mixed = []
    for start in range(0, 16, 4):
        a, b, c, d = state[start : start + 4]
        total = a ^ b ^ c ^ d
        mixed += [x ^ total ^ double(x ^ y) for x, y in ((a, b), (b, c), (c, d), (d, a))]
    return mixed


def encrypt(block: bytes, keys: list[list[int]]) -> bytes:
    state = xor(list(block), keys[0])
    for key in keys[1:]:
        state = [BOX[state[index]] for index in SHIFTED]
        state = xor(state if key is keys[-1] else mix(state), key)
    return bytes(state)


# The example in appendix C.1 of FIPS 197.
assert encrypt(bytes(range(0, 256, 17)), expand(bytes(range(16)))).hex().startswith("69c4e0d86a7b")


def run(seed: int) -> int:
    keys = expand(seed.to_bytes(16, "big"))
    stream = b"".join(
        encrypt(counter.to_bytes(16, "big"), keys) for counter in range(400 + seed % 40)
    )
    return zlib.crc32(stream)
