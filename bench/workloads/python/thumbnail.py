"""Decodes a JPEG, resizes it and encodes it again, with Pillow."""

import io
import zlib

from PIL import Image

SIZE = (1600, 1200)


def encode(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG")
    return file.getvalue()


fractal = Image.effect_mandelbrot((400, 300), (-2.0, -1.2, 1.0, 1.2), 50)
bands = (fractal, Image.linear_gradient("L"), Image.radial_gradient("L"))
PHOTO = encode(Image.merge("RGB", [band.resize(SIZE) for band in bands]))


def run(seed: int) -> int:
    size = (400 + seed % 40, 300 + seed % 30)
    with Image.open(io.BytesIO(PHOTO)) as photo:
        return zlib.crc32(encode(photo.resize(size, Image.Resampling.LANCZOS)))
