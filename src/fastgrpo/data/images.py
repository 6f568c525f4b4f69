"""Images, read and decoded only when needed, and always to the same pixels."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image, ImageOps

MAX_IMAGE_PIXELS = 80_000_000


@dataclass(frozen=True, slots=True)
class Picture:
    """An encoded image that was found to be whole."""

    read: Callable[[], bytes]
    digest: str  # of the content, so that caches survive renaming
    size: tuple[int, int]  # upright width and height

    @classmethod
    def check(cls, read: Callable[[], bytes]) -> "Picture":
        content = read()
        with Image.open(io.BytesIO(content)) as image:
            size = image.size
            image.load()
        return cls(read, hashlib.sha256(content).hexdigest()[:32], size)

    def open(self) -> Image.Image:
        """RGB, upright, with transparency flattened onto white."""
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(self.read())))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
