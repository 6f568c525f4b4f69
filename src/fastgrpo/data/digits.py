"""The laboratory's task: the last digit of the sum of up to nine digits, each from 1 to 4, in a small picture.

One digit is read at a glance, and more need running sums. The worked solutions write those tersely or
at length, and often skip to the answer, which a model can only copy by guessing.
"""

import io
import random
from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate, count

from PIL import Image, ImageDraw, ImageFont

from fastgrpo.data.drawing import split_of
from fastgrpo.data.images import Picture
from fastgrpo.data.question import Question

QUESTION = "What is the last digit of the sum?"
CELL, ACROSS = 16, 3
INKS = ("black", "navy", "maroon", "darkgreen", "purple", "teal", "saddlebrown", "darkslategray")
STYLES = (("{0}", "{1}{2}"), ("So {0},", "{0}+{1}={2},"))  # the opening, and one step
SKIP = 0.25  # the chance, before each step, that a solution goes straight to its answer

_font = cache(ImageFont.load_default)


def generate(split: str, seed: int) -> Iterator[Question]:
    rng = random.Random(f"digits/{split}/{seed}")
    for number in count():
        size = rng.randint(1, ACROSS**2)
        scenes = ((tuple(rng.choices(range(1, 5), k=size)), rng.choice(INKS)) for _ in count())
        digits, ink = next(scene for scene in scenes if split_of(scene) == split)
        sums = [total % 10 for total in accumulate(digits)]
        identifier = f"digits-{split}-{seed}-{number}"
        yield Question(
            id=identifier,
            text=QUESTION,
            answer=str(sums[-1]),
            images=(Picture.check(partial(_render, digits, ink)),),
            solutions=tuple(_solution(digits, sums, style, rng) for style in 2 * STYLES),
            columns={"digits": size},
            origin=identifier,
        )


def _solution(digits: tuple[int, ...], sums: list[int], style: tuple[str, str], rng: random.Random) -> str:
    text = style[0].format(digits[0])
    for step in zip(sums, digits[1:], sums[1:], strict=False):
        if rng.random() < SKIP:
            return text + "?"
        text += style[1].format(*step)
    return text


def _render(digits: tuple[int, ...], ink: str) -> bytes:
    image = Image.new("RGB", (CELL * ACROSS, CELL * ACROSS), "white")
    for place, digit in enumerate(digits):
        image.paste(_glyph(digit, ink), (place % ACROSS * CELL, place // ACROSS * CELL))
    image.save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


@cache
def _glyph(digit: int, ink: str) -> Image.Image:
    cell = Image.new("RGB", (CELL, CELL), "white")
    ImageDraw.Draw(cell).text((CELL / 2, CELL / 2), str(digit), ink, _font(18), "mm", stroke_width=0.5)
    return cell
