"""From a response to a verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from fastgrpo.data.question import unlabelled
from fastgrpo.errors import UserError
from fastgrpo.grading.arithmetic import TooLarge
from fastgrpo.grading.choices import names_letter, picks
from fastgrpo.grading.equivalence import equivalent
from fastgrpo.grading.extraction import candidates
from fastgrpo.grading.notation import plain
from fastgrpo.grading.prose import claims
from fastgrpo.grading.quantities import read_quantity
from fastgrpo.grading.units import read_unit
from fastgrpo.grading.words import spell_numbers

MAX_ANSWER_CHARACTERS = 1000  # of all the answers in one response
MAX_WORDS = 4  # a longer answer has too many right wordings


@dataclass(frozen=True)
class Verdict:
    correct: bool
    extracted: str | None  # several answers are joined by " | "
    reason: str
    undecided: bool = False  # past the grader's limits: no reward, but not known to be wrong


CUT_OFF = Verdict(False, None, "cut off at the token limit")


def grade(
    response: str,
    answer: str | float,
    choices: Sequence[str] | None = None,
    unit: str | None = None,
    *,
    strict: bool = False,
) -> Verdict:
    """Whether `response` gives `answer`. With `strict`, as in training, plain prose is not read."""
    if answer is None or not (answer := str(answer).strip()):
        raise UserError("The reference answer is empty.")
    found = candidates(response, strict)
    extracted = " | ".join(found)
    if not found:
        return Verdict(False, None, "no answer found")
    if found == [answer]:
        return Verdict(True, extracted, "same text")
    try:
        if len(extracted) > MAX_ANSWER_CHARACTERS or len(answer) > MAX_ANSWER_CHARACTERS:
            raise TooLarge
        reference = _Reference(answer, unlabelled([str(choice) for choice in choices or ()]), unit)
        readings = [reason for each in found for reason in reference.read(plain(each))]
    except (TooLarge, RecursionError):
        return Verdict(False, extracted, "too large to check", undecided=True)
    reasons = [reason for reason in readings if reason]
    if len(reasons) == len(readings):
        return Verdict(True, extracted, reasons[0])
    return Verdict(False, extracted, "gives rival answers" if reasons else "does not match the reference")


def is_checkable(answer: str, choices: Sequence[str] = ()) -> bool:
    """Whether rules can tell a right response: the answer is an option, mathematics, or a few words."""
    try:
        if len(answer) > MAX_ANSWER_CHARACTERS or re.search("<AND>|<OR>", answer):
            return False
        reference = _Reference(answer, choices, None)
        read_quantity(reference.text)
    except (TooLarge, RecursionError):
        return False
    return (
        bool(reference.options) if choices else len(re.findall(r"(?<![\\\w])[^\W\d]{2,}", reference.text)) <= MAX_WORDS
    )


def is_sentence(text: str, choices: Sequence[str] | None) -> bool:
    """Only a sentence is searched for what it claims. A wrong formula or option is not picked apart."""
    worded = re.search(r"(?<![\\\w])[^\W\d]{2}", text)
    return bool(worded and not read_quantity(text) and not (choices is not None and names_letter(text, choices)))


class _Reference:
    def __init__(self, answer: str, choices: Sequence[str], unit: str | None) -> None:
        self.text, self.choices = plain(answer), choices
        self.unit = read_unit(plain(unit)) if unit else None
        # A lone capital is an option's letter even when the options are only in the question.
        self.options = picks(self.text, choices) if choices or re.fullmatch(r"\(?[A-H]\)?", self.text) else None
        meaning = plain(choices[min(self.options)]) if choices and self.options else self.text
        self.numeric = bool(re.search(r"\d|\\pi", spell_numbers(meaning)))

    def read(self, text: str) -> list[str | None]:
        """For each thing that `text` asserts: why it is right, or None."""
        reason = self._check(text)
        if not reason and (glossed := re.fullmatch(r"(.+) \((.+)\)", text)):  # 0.5 (1/2)
            reason = self._check(glossed[2]) and self._check(glossed[1])
        if reason or not is_sentence(text, self.choices if self.options else None):
            return [reason]
        said = claims(text, self.numeric) or (claims(text, numeric=False) if self.options else [])
        return [self._check(plain(claim)) for claim in said] or [None]

    def _check(self, text: str) -> str | None:
        if not self.options:
            return equivalent(text, self.text, self.unit)
        named = ", ".join(ascii_uppercase[index] for index in sorted(self.options))
        return f"names option {named}" if picks(text, self.choices) == self.options else None
