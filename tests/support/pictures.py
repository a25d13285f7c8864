"""Pictures that are drawn here, and the parts of a chat that carry them."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def picture(width, height, seed=0):
    """Patches of colour with sharp edges, under noise. No turn or flip leaves it the same."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (5, 7, 3), dtype=np.uint8))
    patches = np.asarray(coarse.resize((width, height), Image.Resampling.NEAREST))
    noisy = patches + generator.normal(0, 25, patches.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def sign(word, colour, size=(640, 420)):
    """A disc above a word, which a real model can describe."""
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    width, height = size
    draw.circle((width / 2, height / 3), height / 4, fill=colour)
    font = ImageFont.load_default(height / 4)
    draw.text((width / 2, height * 0.8), word, fill="black", font=font, anchor="mm")
    return image


def resize_rows_first(image, size, resample=None, resize=Image.Image.resize, **settings):
    """Pillow's resizing, in the order that torchvision has and that Pillow had before 13."""
    narrowed = resize(image, (size[0], image.height), resample, **settings)
    return resize(narrowed, size, resample, **settings)


def file_of(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def base64_of(image):
    return base64.b64encode(image if isinstance(image, bytes) else file_of(image)).decode()


def url_of(image):
    """For an image, the bytes of a file, or a URL."""
    return image if isinstance(image, str) else f"data:image/png;base64,{base64_of(image)}"


def image_part(image):
    return {"type": "image_url", "image_url": {"url": url_of(image)}}


def user(*pieces):
    """A turn of texts and images."""
    parts = [
        {"type": "text", "text": piece} if isinstance(piece, str) else image_part(piece)
        for piece in pieces
    ]
    return {"role": "user", "content": parts}
