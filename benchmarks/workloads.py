"""What `step.py` has each trainer do."""

import zlib
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fastgrpo.data.tasks import generate

MODEL, TEXT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
LR = 1e-6


@dataclass(frozen=True)
class Case:
    tokens: int = 64  # of the longest response
    questions: int = 4
    rollouts: int = 8
    steps: int = 2
    warm_up: int = 0  # of those, how many are not timed
    side: int = 512  # the pixel limit is its square
    images: bool = True
    uneven: bool = False
    repeats: bool = False  # every step has the same questions
    lora_rank: int = 0
    train_vision: bool = False
    sft: bool = False

    def rows(self):
        """One question a picture, so that no step meets an image twice unless it should."""
        count = self.questions * (1 if self.repeats else self.steps)
        rows = islice(generate("charts", "train", seed=0), 0, 3 * count, 3)
        return [row if self.images else replace(row, text=row.text.replace("<image>", ""), images=()) for row in rows]

    def lengths(self):
        """Of each response in a step. Uneven ones are log-normal about 48, and the last is a straggler."""
        count = self.questions * self.rollouts
        if not self.uneven:
            return [self.tokens] * count
        drawn = np.random.default_rng(0).lognormal(np.log(48), 0.5, count - 1)
        return [*drawn.clip(2, self.tokens).astype(int).tolist(), self.tokens]


# The fewer questions, the less our batching gains; they keep TRL's half to minutes on a CPU.
CASES = {
    "64": Case(),
    "256": Case(tokens=256),
    "tiling": Case(questions=1, steps=1, side=2048),
    "uneven": Case(tokens=256, questions=2, uneven=True),
    "g16": Case(questions=1, rollouts=16),
    "lora": Case(questions=2, lora_rank=16),
    "vision": Case(questions=1, train_vision=True),
    "text": Case(images=False),
    "epoch2": Case(questions=2, warm_up=1, repeats=True),
    "sft": Case(steps=6, sft=True),
}


def reward(text):
    """Varies within every group, so that no gradient is zero."""
    return zlib.crc32(text.encode()) / 2**32


def varied(group):
    return [reward(response.text) for response in group.responses]
