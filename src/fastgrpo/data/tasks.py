"""Built-in tasks: pictures of named numbers, with questions from one look to several steps."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from fastgrpo.data import drawing
from fastgrpo.data.drawing import Painter, Scene
from fastgrpo.data.images import Picture
from fastgrpo.data.question import Question

SPLIT_SIZES = {"train": 600, "test": 150}


@dataclass(frozen=True)
class Task:
    paint: Painter
    names: tuple[str, ...]
    largest: int
    ask_one: str
    ask_two: str
    ask_all: str
    look: str  # how a wordy solution opens
    fact: str  # how it states one number


TASKS = {
    "charts": Task(
        drawing.bar_chart,
        ("apple", "pear", "plum", "lime", "kiwi", "fig", "peach", "melon"),
        9,
        "What is the value of {}?",
        "What is the sum of {} and {}?",
        "What is the sum of all the bars?",
        "Let me read the numbers above the bars.",
        "The {} bar shows {}.",
    ),
    "tables": Task(
        drawing.table,
        ("Red", "Blue", "Green", "Gold", "Pink", "Grey", "Black", "White"),
        20,
        "How many points does {} have?",
        "How many points do {} and {} have together?",
        "How many points are there in all?",
        "Let me read the points in the table.",
        "The row for {} shows {}.",
    ),
    "shapes": Task(
        drawing.shapes,
        tuple(drawing.CORNERS),
        5,
        "How many {} are there?",
        "How many {} and {} are there together?",
        "How many shapes are there in all?",
        "Let me count the shapes row by row.",
        "The row of {} has {}.",
    ),
}


def generate(name: str, split: str, seed: int) -> Iterator[Question]:
    """Questions without end, three to a picture: read one number, add two, add all."""
    task, rng = TASKS[name], random.Random(f"{name}/{split}/{seed}")
    for number, scene in enumerate(_scenes(task, split, rng)):
        picture = Picture.check(partial(drawing.render, task.paint, scene))
        one, two = rng.sample(scene, 1), rng.sample(scene, 2)
        for kind, ask, items in (
            ("one", task.ask_one, one),
            ("two", task.ask_two, two),
            ("all", task.ask_all, list(scene)),
        ):
            identifier = f"{name}-{split}-{seed}-{number}-{kind}"
            yield Question(
                id=identifier,
                text=ask.format(*(label for label, _ in items)),
                answer=str(sum(value for _, value in items)),
                images=(picture,),
                solutions=(_terse(items), _wordy(task, items)),
                columns={"kind": kind},
                origin=identifier,
            )


def _scenes(task: Task, split: str, rng: random.Random) -> Iterator[Scene]:
    while True:
        names = rng.sample(task.names, rng.choice((3, 4)))
        scene = tuple((name, rng.randint(1, task.largest)) for name in names)
        if drawing.split_of(scene) == split:
            yield scene


def _terse(items: list[tuple[str, int]]) -> str:
    return "+".join(str(value) for _, value in items)


def _wordy(task: Task, items: list[tuple[str, int]]) -> str:
    values = [value for _, value in items]
    sums = [
        f"{so_far} + {value} = {so_far + value}." for so_far, value in zip(accumulate(values), values[1:], strict=False)
    ]
    return " ".join([task.look, *(task.fact.format(*item) for item in items), *sums])
