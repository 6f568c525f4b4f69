"""A question as a message to an OpenAI-compatible server."""

import base64
import io
from collections.abc import Callable
from typing import Any

from PIL import Image

from fastgrpo.data.images import Picture
from fastgrpo.data.question import IMAGE_MARKER, Question


def user_message(question: Question, pixels: Callable[[Picture], Image.Image]) -> dict[str, Any]:
    texts = question.prompt().split(IMAGE_MARKER, len(question.images))
    content: list[dict[str, Any]] = []
    for text, picture in zip(texts, [*question.images, None], strict=True):
        content += [{"type": "text", "text": text}] if text else []
        content += [{"type": "image_url", "image_url": {"url": _data_uri(pixels(picture))}}] if picture else []
    return {"role": "user", "content": content if question.images else texts[0]}


def _data_uri(image: Image.Image) -> str:
    image.save(png := io.BytesIO(), "PNG", compress_level=3)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
