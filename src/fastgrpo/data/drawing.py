"""The pictures of the built-in tasks. Each draws named whole numbers on one 512-pixel tile."""

import io
import zlib
from collections.abc import Callable
from functools import cache

from PIL import Image, ImageDraw, ImageFont

Scene = tuple[tuple[str, int], ...]
Painter = Callable[[ImageDraw.ImageDraw, Scene], None]

SIDE = 512
COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#aa3377")
CORNERS = {"circles": 64, "triangles": 3, "squares": 4, "hexagons": 6}

_font = cache(ImageFont.load_default)


def split_of(scene: object) -> str:
    """The content decides the split, so train and test share no picture under any pair of seeds."""
    return "test" if zlib.crc32(repr(scene).encode()) % 5 == 0 else "train"


def render(paint: Painter, scene: Scene) -> bytes:
    image = Image.new("RGB", (SIDE, SIDE), "white")
    paint(ImageDraw.Draw(image), scene)
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return png.getvalue()


def _write(draw: ImageDraw.ImageDraw, x: float, y: float, text: object, size: int) -> None:
    draw.text((x, y), str(text), fill="black", font=_font(size), anchor="mm")


def bar_chart(draw: ImageDraw.ImageDraw, scene: Scene) -> None:
    floor, pitch = 440, 472 / len(scene)
    for index, (name, value) in enumerate(scene):
        x, top = 20 + pitch * (index + 0.5), floor - 40 * value
        draw.rectangle((x - 0.35 * pitch, top, x + 0.35 * pitch, floor), fill=COLOURS[index])
        _write(draw, x, top - 28, value, 44)
        _write(draw, x, floor + 32, name, 34)
    draw.line((12, floor, SIDE - 12, floor), fill="black", width=3)


def table(draw: ImageDraw.ImageDraw, scene: Scene) -> None:
    for row, cells in enumerate([("Name", "Points"), *scene]):
        top = 24 + 76 * row
        for left, text in zip((36, 256), cells, strict=True):
            draw.rectangle((left, top, left + 220, top + 76), "white" if row else "#dde6f0", "black", 2)
            _write(draw, left + 110, top + 38, text, 40)


def shapes(draw: ImageDraw.ImageDraw, scene: Scene) -> None:
    for row, (name, count) in enumerate(scene):
        for column in range(count):
            centre = (64 + 96 * column, SIDE * (row + 0.5) / len(scene))
            draw.regular_polygon((*centre, 40), CORNERS[name], fill=COLOURS[row])
