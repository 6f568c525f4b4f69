"""What a response says its answer is, for scorers that have their own rules of comparison."""

from collections.abc import Sequence
from string import ascii_uppercase

from fastgrpo.grading.arithmetic import TooLarge
from fastgrpo.grading.choices import picks
from fastgrpo.grading.extraction import candidates
from fastgrpo.grading.notation import plain
from fastgrpo.grading.prose import claims
from fastgrpo.grading.quantities import read_quantity
from fastgrpo.grading.verdicts import MAX_ANSWER_CHARACTERS, is_sentence


def bounded(text: str) -> str:
    """`text` in plain notation, if it is short enough to be an answer."""
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise TooLarge
    return plain(text)


def final_answer(response: str, choices: Sequence[str] = (), numeric: bool = True) -> str:
    """A bare value, or an option's letter. Rival answers are joined by " | ", and so match nothing."""
    said = []
    for text in map(bounded, candidates(response, strict=False)):
        searched = is_sentence(text, choices or None)
        found = (claims(text, numeric) or claims(text, numeric=False)) if searched else []
        said += [plain(claim) for claim in found] or [text]
    lettered = ("".join(ascii_uppercase[i] for i in sorted(picks(text, choices))) if choices else "" for text in said)
    return " | ".join(dict.fromkeys(letter or text for letter, text in zip(lettered, said, strict=True)))


def number(text: str) -> float | None:
    """The value of a number or a constant formula, whatever its unit. Of an equation, its last side."""
    quantity = read_quantity(bounded(text).replace("≈", "=").rpartition("=")[2].strip())
    if not quantity or len(quantity.values) > 1 or quantity.values[0].imag or abs(quantity.values[0]) > 1e300:
        return None
    return float(quantity.values[0].real)
