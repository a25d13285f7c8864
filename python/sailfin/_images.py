"""Turns the images that a program has into URLs, which is how the library takes them."""

import base64
import importlib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SCHEME = re.compile(r"(data|https?|file):", re.IGNORECASE)


def urls_in(data: object) -> list[str] | None:
    """Those of a prompt's `multi_modal_data`."""
    if data is None:
        return None
    if not isinstance(data, Mapping) or any(key != "image" for key in data):
        raise ValueError("multi_modal_data must be a dict whose only key is image")
    images = data.get("image")
    if images is None:
        return []
    are_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
    return [_url_of(image) for image in (images if are_many else [images])]


def with_urls(conversation: Any) -> Any:
    """The same messages, in which each image is a URL. What is malformed stays as it is."""
    if not isinstance(conversation, list | tuple):
        return conversation
    return [
        {**message, "content": [_part_with_url(part) for part in message["content"]]}
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        else message
        for message in conversation
    ]


def _part_with_url(part: Any) -> Any:
    if isinstance(part, Mapping) and part.get("type") in ("image", "image_pil"):
        for key in ("image_pil", "image", "path"):
            if part.get(key) is not None:
                return {"type": "image", "url": _url_of(part[key])}
    return part


def _url_of(image: Any) -> str:
    if isinstance(image, str) and SCHEME.match(image):
        return image
    return "data:;base64," + base64.b64encode(_file_of(image)).decode()


def _file_of(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, os.PathLike):
        return Path(image).read_bytes()
    if hasattr(image, "__array_interface__") and not hasattr(image, "save"):
        image = importlib.import_module("PIL.Image").fromarray(image)
    if not hasattr(image, "save"):
        raise TypeError(
            "an image must be a PIL image, an array, bytes, a pathlib.Path or a URL, "
            f"not {image!r:.80}"
        )
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGBA")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()
