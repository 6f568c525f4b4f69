"""Images, read and decoded only when needed, and always to the same pixels."""

import hashlib
import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fastgrpo.errors import UserError

MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")  # not EPS, which is a program


@dataclass(frozen=True, slots=True)
class Picture:
    """An encoded image that was found to be whole."""

    read: Callable[[], bytes]
    digest: str  # of the content, so that caches survive renaming
    size: tuple[int, int]  # upright width and height

    @classmethod
    def check(cls, read: Callable[[], bytes], run: Callable[[Callable[[], None]], object] = call) -> "Picture":
        """Raises a `UserError` that finishes the sentence "The image ...". So may the slow part, which `run` gets."""
        content = read()
        with _explained():
            with warnings.catch_warnings(action="ignore"):
                image = _decoder(content)
            width, height = image.size
            if width * height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "PNG" and b"eXIf" not in content and b"rientation" not in content:
                image.verify()  # its checksums find damage far faster than decoding does
            else:
                if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                    width, height = height, width
                image.draft(None, (1, 1))
                run(partial(_decode, image))
        return cls(read, hashlib.sha256(content).hexdigest()[:32], (width, height))

    def extension(self) -> str:
        return str(_decoder(self.read()).format).lower()

    def open(self) -> Image.Image:
        """RGB, upright, with transparency flattened onto white."""
        try:
            image = ImageOps.exif_transpose(_decoder(self.read()))
        except OSError as error:
            raise UserError(f"An image can no longer be read ({error}). Restore it and run again.") from None
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def shrunk(image: Image.Image, max_pixels: int | None) -> Image.Image:
    if max_pixels and (scale := math.sqrt(max_pixels / (image.width * image.height))) < 1:
        image.thumbnail((max(image.width * scale, 1), max(image.height * scale, 1)))
    return image


def _decoder(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=FORMATS)


def _decode(image: Image.Image) -> None:
    with _explained():
        image.load()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"has over {MAX_IMAGE_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise UserError(f"is not in a known format. Save it as one of {', '.join(FORMATS)}.") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError) as error:
        raise UserError(f"is damaged ({error}). Replace it.") from None
