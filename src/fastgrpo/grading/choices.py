"""Multiple choice: which options an answer names, by letter or by text. It is never guessed."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from fastgrpo.grading.equivalence import equivalent
from fastgrpo.grading.notation import plain, wording
from fastgrpo.grading.prose import HEDGE
from fastgrpo.grading.quantities import read_quantity

WORD_FOR_OPTION = re.compile(r"^(?:the )?(?:option|choice|letter)s?:? (?=\(?[A-Za-z]\b)", re.I)
LETTERS = re.compile(r"[(\[]?[A-Za-z][)\]]?(?:(?:,? and |[,;&\n ] ?)[(\[]?[A-Z][)\]]?)*")
LETTER_FIRST = re.compile(
    r"(?:[(\[] ?([A-Za-z]) ?[)\]]|([A-Z])(?=[).:,]| -| [^a-z]| (?:is|because)\b)|([a-z])(?=\)))[).:,]? ?(?:- )?(.*)",
    re.S,
)
LETTER_LAST = re.compile(r"(.+?),? \((?:option |choice )?([A-Z])\)", re.I)
ANOTHER_LETTER = re.compile(
    r"^(?:or|and)\b|\b(?:or|and|[Oo]ption) \(?[A-Z]\b(?! [a-z])|^\(?[A-Z](?:$|[).:,])|(?<![\w])\(([A-Z])\)"
)


def picks(text: str, choices: Sequence[str]) -> frozenset[int]:
    """The options that `text` names. With no `choices` it can name them by letter only."""
    letters = ascii_uppercase[: len(choices) or None]
    text = WORD_FOR_OPTION.sub("", text)
    if len(text) == 1 and text in letters:  # the label wins over an option whose text is a letter
        return _by_letter(text, choices)
    if same := _by_wording(text, choices):
        return same
    if LETTERS.fullmatch(text):
        named = re.findall(r"\b\w\b", text.upper())
        return _by_letter("".join(named), choices) if set(named) <= set(letters) else frozenset()
    if first := LETTER_FIRST.fullmatch(text):
        letter, rest = (first[1] or first[2] or first[3]).upper(), first[4]
    elif last := LETTER_LAST.fullmatch(text):
        letter, rest = last[2].upper(), last[1]
    elif choices and text.isupper() and list(text) == sorted(set(text) & set(letters)):
        return _by_letter(text, choices)
    else:
        return _by_value(text, choices)
    if letter not in letters:
        return _by_value(text, choices)
    named_option = _by_letter(letter, choices)
    return named_option if _consistent(rest, named_option, choices) else frozenset()


def names_letter(text: str, choices: Sequence[str]) -> bool:
    """Whether `text` is settled as it stands: it names an option, or opens with a letter."""
    return bool(picks(text, choices) or LETTER_FIRST.fullmatch(WORD_FOR_OPTION.sub("", text)))


def _consistent(rest: str, option: frozenset[int], choices: Sequence[str]) -> bool:
    """Whether the words beside a letter leave it standing."""
    if described := _by_wording(rest, choices) or _by_value(rest, choices):
        return described == option
    if HEDGE.search(rest) or ANOTHER_LETTER.search(rest) or re.match(r"is (?:not|wrong|incorrect)", rest):
        return False
    # Another number than the option's is a second answer.
    return not (choices and read_quantity(rest) and read_quantity(plain(choices[min(option)])))


def _by_letter(letters: str, choices: Sequence[str]) -> frozenset[int]:
    indices = [ascii_uppercase.index(letter) for letter in letters]
    return frozenset(choices.index(choices[index]) if choices else index for index in indices)  # twins count as one


def _by_wording(text: str, choices: Sequence[str]) -> frozenset[int]:
    if not text:
        return frozenset()
    exact = [choice for choice in choices if plain(choice) == text]
    return _only(exact or [choice for choice in choices if wording(plain(choice)) == wording(text)], choices)


def _by_value(text: str, choices: Sequence[str]) -> frozenset[int]:
    reasons = {choice: equivalent(text, plain(choice)) for choice in choices if text}
    exact = [choice for choice, reason in reasons.items() if reason == "same value"]
    return _only(exact or [choice for choice, reason in reasons.items() if reason], choices)


def _only(matches: list[str], choices: Sequence[str]) -> frozenset[int]:
    return frozenset([choices.index(matches[0])] if len(set(matches)) == 1 else [])
