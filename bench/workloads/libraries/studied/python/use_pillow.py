# requires: pillow==13.0.0
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont

font = ImageFont.load_default(size=32)


def handler(event, context):
    image = Image.linear_gradient("L").resize((800, 600)).convert("RGB")
    ImageDraw.Draw(image).text((20, 20), "Order 42", font=font, fill="orange")
    image.thumbnail((128, 128))
    output = BytesIO()
    image.save(output, "JPEG", quality=85)
    with Image.open(output) as thumbnail:
        return {"same": [thumbnail.format, list(thumbnail.size), len(output.getvalue())]}
