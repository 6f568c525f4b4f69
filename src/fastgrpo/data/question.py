"""A question, and the words in which it is put to a model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from fastgrpo.data.images import Picture

IMAGE_MARKER = "<image>"
INSTRUCTION = (
    "Work through the problem first, writing your reasoning between <think> and </think>. "
    "Then give only the final answer between <answer> and </answer>."
)


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str  # has one marker for each image, or none
    answer: str
    images: tuple[Picture, ...] = ()
    choices: tuple[str, ...] = ()
    unit: str | None = None
    solutions: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)  # the rest of the row, for custom rewards
    origin: str = ""  # file and row, for messages
    wording: str | None = None  # a benchmark's or a judge's own prompt, in place of ours

    def prompt(self) -> str:
        """The user's turn, with one marker for each image."""
        if self.wording is not None:
            return IMAGE_MARKER * len(self.images) + self.wording.replace(IMAGE_MARKER, "")
        markers = "" if IMAGE_MARKER in self.text else IMAGE_MARKER * len(self.images)
        lines = [markers + self.text]
        if self.unit:
            lines.append(f"Unit: {self.unit}")
        lines += [f"({letter}) {text}" for letter, text in zip(ascii_uppercase, self.choices, strict=False)]
        if "<answer>" not in self.text:
            # A question that asks for a box keeps it: the box goes inside the answer block.
            boxed = "\\boxed" in self.text
            lines.append(INSTRUCTION.replace("final answer", "boxed final answer") if boxed else INSTRUCTION)
        return "\n".join(lines)

    def record(self) -> dict[str, Any]:
        """As saved beside its responses."""
        facts = {"answer": self.answer, "choices": list(self.choices) or None, "unit": self.unit}
        return {"id": self.id, "question": self.text, **facts}

    def worked_responses(self) -> list[str]:
        """Each solution as a response in the format that training rewards."""
        return [
            solution if "<answer>" in solution else f"<think>{solution}</think><answer>{self.answer}</answer>"
            for solution in self.solutions
        ]


def boxes(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and content of each outermost `\\boxed{}`."""
    depth = start = opened = 0
    for found in re.finditer(r"\\boxed\s*\{|(?<!\\)[{}]", text):
        if depth:
            depth += -1 if found[0] == "}" else 1
            if not depth:
                yield start, found.end(), text[opened : found.start()]
        elif len(found[0]) > 1:
            depth, start, opened = 1, found.start(), found.end()


def unlabelled(choices: Sequence[str]) -> tuple[str, ...]:
    """The options' text, without the `A.`, `B.`, ... that all of them may start with."""
    labelled = [
        re.fullmatch(rf"\s*\(?{letter}\s*[).:]\s*(\S.*)", choice, re.S)
        for letter, choice in zip(ascii_uppercase, choices, strict=False)
    ]
    return tuple(found[1] for found in labelled if found) if all(labelled) else tuple(choices)
