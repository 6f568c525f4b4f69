"""Finding the answers in a response. Nothing inside the think block is ever one."""

import re

from fastgrpo.data.question import boxes
from fastgrpo.grading.prose import conclusions

_NO_TAG = r"(?:(?!</?(?:think|answer)>).)*+"
FORMAT = re.compile(rf"\s*+<think>\s*+(?!</think>){_NO_TAG}</think>\s*+<answer>{_NO_TAG}</answer>\s*", re.S)
THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.S)
BLOCK = re.compile(rf"<answer>({_NO_TAG})</answer>", re.S)
ALTERNATIVE_BEFORE = re.compile(r"\S+\s+or[\s$]+(?:\\[(\[])?\s*$")
ALTERNATIVE_AFTER = re.compile(r"(?:[\s$,(]|\\[)\]])*(or\s.*?)(?:\.?\s*$|\.\s)", re.M)


def is_formatted(response: str) -> bool:
    """r_f: one non-empty think block, then one answer block, and only whitespace around them."""
    return FORMAT.fullmatch(response) is not None


def visible(response: str) -> str:
    """Without its reasoning. A closing tag on its own ends reasoning that the prompt opened."""
    return THINKING.sub(" ", response).rpartition("</think>")[2]


def answer_text(response: str) -> str:
    """What is in the answer blocks, or all that is visible if there are none."""
    return " ".join(BLOCK.findall(text := visible(response)) or [text])


def candidates(response: str, strict: bool) -> list[str]:
    """Every answer given: in answer blocks, else in boxes, else (unless `strict`) as the prose's conclusion."""
    if blocks := BLOCK.findall(text := visible(response)):
        found = [answer for block in blocks for answer in _boxed(block) or [block]]
    else:
        found = _boxed(text) or ([] if strict else conclusions(re.sub(r"</?answer>", " ", text)))
    return list(dict.fromkeys(answer.strip() for answer in found if answer.strip()))


def extract_answer(response: str) -> str | None:
    return " | ".join(candidates(response, strict=False)) or None


def _boxed(text: str) -> list[str]:
    """Each box, along with an alternative that is offered right beside it."""
    found = []
    for start, end, content in boxes(text):
        before = ALTERNATIVE_BEFORE.search(text[max(start - 60, 0) : start])
        after = ALTERNATIVE_AFTER.match(text[end : end + 200])
        found.append(f"{before[0] if before else ''}{content} {after[1] if after else ''}")
    return found
