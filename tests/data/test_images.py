import math
from itertools import islice

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from transformers import pipeline

from benchmarks.texture import skimage_entropy
from fastgrpo import grade
from fastgrpo.complexity import image_complexity, most_complex
from fastgrpo.data import Question, tasks
from fastgrpo.data.texture import texture_entropy
from fastgrpo.grading import is_formatted
from fastgrpo.settings import ComplexitySettings

CPU = torch.device("cpu")


@pytest.mark.parametrize("size", [(64, 64), (200, 150), (30, 140), (300, 3), (2, 2), (1, 1), (1400, 900)])
def test_texture_agrees_with_scikit_image(size):
    chart = next(tasks.generate("tables", "train", 0)).images[0].open()
    for image in (tiny.noise(0, size), chart.resize(size)):
        assert texture_entropy(image) == pytest.approx(skimage_entropy(image), abs=1e-9)


def test_texture_of_a_flat_image_and_a_checkerboard():
    assert texture_entropy(Image.new("RGB", (100, 100), "teal")) == 0
    board = Image.fromarray((np.indices((128, 128)).sum(0) % 2 * 255).astype(np.uint8))
    assert texture_entropy(board) == pytest.approx(0.083333, abs=1e-5)


def test_semantic_entropy_of_the_real_classifier():
    picture, name = next(tasks.generate("shapes", "train", 0)).images[0], ComplexitySettings().complexity_model
    scores = [
        label["score"] for label in pipeline("image-classification", name, device="cpu")(picture.open(), top_k=1000)
    ]
    expected = -sum(p * math.log(p) for p in scores) / math.log(1000)
    (measured,) = image_complexity([Question("", "", "", (picture,))], ComplexitySettings(), CPU).values()
    assert measured.semantic == pytest.approx(expected, abs=1e-4)


def test_complexity_is_ranked_over_distinct_images_and_cached_by_content(classifier, monkeypatch):
    def questions():
        flat, busy = tiny.picture(Image.new("RGB", (64, 64))), tiny.picture(tiny.noise(99))
        return [Question("", "", "", images) for images in ((flat,), (flat,), (busy,), (flat, busy), ())]

    settings = ComplexitySettings(complexity_model=classifier)
    images = image_complexity(questions(), settings, CPU)
    assert [most_complex(q, images).complexity for q in questions()] == [0.25, 0.25, 0.75, 0.75, 0.5]
    monkeypatch.delattr(tiny.Picture, "open")
    assert image_complexity(questions(), settings, CPU) == images


def test_an_image_is_its_upright_copy_on_white():
    upright = Image.new("RGB", (40, 20), "white")
    upright.paste("black", (0, 0, 10, 5))
    clear = Image.new("RGBA", (40, 20), (0, 0, 0, 0))
    clear.paste("black", (0, 0, 10, 5))
    palette = Image.new("P", (40, 20), 0)
    palette.putpalette([0] * 6)
    palette.paste(1, (0, 0, 10, 5))
    (exif := Image.Exif())[0x0112] = 6
    turned, deep = upright.rotate(90, expand=True), np.asarray(upright.convert("L")).astype(np.uint16) * 256
    copies = [tiny.picture(clear), tiny.picture(clear.convert("LA")), tiny.picture(palette, transparency=0)]
    copies += [tiny.picture(turned, exif=exif), tiny.picture(turned, "WEBP", exif=exif, lossless=True)]
    for picture in (*copies, tiny.picture(Image.fromarray(deep))):
        assert picture.size == (40, 20) and picture.open().tobytes() == upright.tobytes()


@pytest.mark.parametrize("name", tasks.TASKS)
def test_built_in_tasks(name):
    def some(split, seed):
        return list(islice(tasks.generate(name, split, seed), 90))

    def pictures(split):
        return {q.images[0].digest for seed in (0, 1) for q in some(split, seed)}

    assert not pictures("train") & pictures("test")
    assert [q.record() for q in some("train", 0)] == [q.record() for q in some("train", 0)]
    for question in some("test", 2):
        terse, wordy = question.solutions
        assert grade(terse, question.answer).correct and wordy.endswith(f" {question.answer}.")
        assert len(terse) < len(wordy) and all(map(is_formatted, question.worked_responses()))
