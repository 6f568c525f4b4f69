"""Whether two answers in plain notation mean the same. Each rule returns why they do, or None."""

import re
from dataclasses import dataclass, replace

from fastgrpo.grading.arithmetic import Number, at_every_point, close, evaluate
from fastgrpo.grading.notation import wording
from fastgrpo.grading.quantities import THOUSANDS, read_quantity, rounds_to, same_quantity
from fastgrpo.grading.units import Unit
from fastgrpo.grading.words import spell_numbers

YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}
CLOCK = re.compile(
    r"([01]?\d|2[0-4])(?::([0-5]\d)(?::00)?|(?= ?(?:[ap]\.? ?m|o'? ?clock)))(?: ?o'? ?clock)? ?(?:([ap])\.? ?m\.?)?"
)
SPOKEN_CLOCK = re.compile(r"(?:a )?(half|quarter|\d+)(?: minutes)? (past|to) (\d+)(.*)")
NAME = re.compile(r"(?:m ?)?(?:\\[a-z]+ ?\{? ?\w* ?\}?|[^\W\d][\w' ]*)(?:_\{[^{}]*\}|\([a-z]\))?")
RANGE = re.compile(r"(?:([^<>=]+?) ?(<=?) ?)?\b[a-zA-Z]\b(?: ?(<=?) ?([^<>=]+))?")
SEPARATOR = re.compile(r"[(\[{]|[)\]}]|,? (?:or|and) |\\cup|[,;\n]")


def equivalent(given: str, wanted: str, unit: Unit | None = None) -> str | None:
    """`unit` is that of a reference which names none itself."""
    if wording(given) == wording(wanted):
        return "same text"
    if wanted.casefold() in YES_OR_NO:
        return _same_yes_or_no(given.casefold(), YES_OR_NO[wanted.casefold()])
    if (times := (_clock(given), _clock(wanted)))[1] and times[0]:
        return "same time" if times[0] & times[1] else None
    if (collection := _collection(wanted)) is not None:
        return _same_collection(_collection(given), collection)
    if "=" in given + wanted or "≈" in given + wanted:
        return _same_equation(given, wanted, unit)
    if ":" in given + wanted:
        return _same_ratio(given, wanted)
    a, b = read_quantity(given), read_quantity(wanted)
    if a and b and unit and a.unit and not b.unit:
        # The row's unit is a hint to the solver, so "minutes" will do for its "minutes per day".
        b = replace(b, unit=a.unit if a.unit == unit.numerator else unit)
    return same_quantity(a, b) if a and b else None


def _same_yes_or_no(given: str, wanted: bool) -> str | None:
    opening = re.match(r"(yes|no|true|false)(?:$|[,.!:;]| -)", given)
    said = re.findall(r"\b(?:yes|true|false)\b(?<!not true)|\bno\b(?! [a-z])", given)
    return "same yes or no" if opening and {YES_OR_NO[word] for word in said} == {wanted} else None


def _clock(text: str) -> set[int] | None:
    """The minutes after midnight that it can mean."""
    text = spell_numbers(text.casefold()).replace("noon", "12 pm").replace("midnight", "12 am")
    shift = 0
    if (spoken := SPOKEN_CLOCK.fullmatch(text)) and not (spoken[2] == "to" and re.fullmatch(r"\d+ to \d+", text)):
        shift = int({"half": 30, "quarter": 15}.get(spoken[1], spoken[1])) * (1 if spoken[2] == "past" else -1)
        text = f"{spoken[3]}:00{spoken[4]}"
    if not (found := CLOCK.fullmatch(text)):
        return None
    hour, minute = int(found[1]), int(found[2] or 0) + shift
    hours = (
        [hour]
        if not 1 <= hour <= 12
        else [hour % 12 + late for late, half in ((0, "a"), (12, "p")) if found[3] in (None, half)]
    )
    return {(hour * 60 + minute) % 1440 for hour in hours}


@dataclass(frozen=True)
class _Collection:
    items: list[str]
    brackets: str = ""  # of a tuple, an interval or a list
    ordered: bool = True


def _collection(text: str) -> _Collection | None:
    text = re.sub(r"^(?:[a-zA-Z] ?(?:\\in\b|= ?(?=[(\[]|\\\{))|[A-Z](?=\(.*,)|\([a-z], ?[a-z]\) ?=) ?", "", text)
    text = spell_numbers(text) if " and " in text else text
    if len(items := split_items(text)) > 1:
        if read_quantity(text):  # 2 hours and 45 minutes
            return None
        # Roots come in any order. Three or more plain items may be a ranking.
        return _Collection(items, ordered=len(items) > 2 and not re.search(r" or | and |=|\\cup", text))
    found = re.fullmatch(r"\\?\{(.*?)\\?\}", text)
    if found and (len(items := split_items(found[1])) > 1 or text.startswith("\\")):
        return _Collection(items, ordered=False)
    if found := re.fullmatch(r"([(\[])(.*,.*)([)\]])", text):
        items = split_items(found[2])
        return _Collection(
            items if len(items) > 1 else [item.strip() for item in found[2].split(",")], found[1] + found[3]
        )
    if text.count("±") == 1:
        return _Collection([text.replace("±", sign) for sign in "+-"], ordered=False)
    return _range(text)


def _range(text: str) -> _Collection | None:
    """An inequality in one variable, as its interval."""
    if ">" in text:
        text = "".join(reversed(re.split(r"(>=?)", text))).replace(">", "<")
    if "<" not in text or not (found := RANGE.fullmatch(text.strip())):
        return None
    brackets = ("[" if found[2] == "<=" else "(") + ("]" if found[3] == "<=" else ")")
    return _Collection([(found[1] or r"-\infty").strip(), (found[4] or r"\infty").strip()], brackets)


def split_items(text: str, separator: re.Pattern[str] = SEPARATOR) -> list[str]:
    """At the separators outside brackets."""
    text = THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    items, start, depth = [], 0, 0
    for found in separator.finditer(text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth == 0 and found[0] not in ")]}":
            items.append(text[start : found.start()])
            start = found.end()
    return [item.strip() for item in (*items, text[start:]) if item.strip()]


def _same_collection(given: _Collection | None, wanted: _Collection) -> str | None:
    if not given or len(given.items) != len(wanted.items):
        return None
    if given.brackets and wanted.brackets and given.brackets != wanted.brackets:
        return None
    if not given.brackets and wanted.brackets in ("(]", "[)"):
        return None
    if wanted.ordered or given.brackets:
        return "same items in order" if all(map(equivalent, given.items, wanted.items)) else None
    unmatched = list(given.items)
    for item in wanted.items:
        if (match := next((each for each in unmatched if equivalent(each, item)), None)) is None:
            return None
        unmatched.remove(match)
    return "same items"


def _same_equation(given: str, wanted: str, unit: Unit | None) -> str | None:
    if len(split_items(given)) > 1 or re.search("[<>]", given + wanted):
        return None
    a, b = ([side.strip() for side in re.split("[=≈]", text)] for text in (given, wanted))
    if len(a) == len(b) == 2 and (x := difference(*a)) and (y := difference(*b)) and _proportional(x, y):
        return "same equation"
    names = [wording(sides[0]) for sides in (a, b) if len(sides) > 1 and NAME.fullmatch(sides[0])]
    if len(names) == 2 and names[0] != names[1] and all(len(name) == 1 for name in names):
        return None
    reasons = (equivalent(x, y, unit) for x in _results(a, "≈" in given) for y in _results(b, "≈" in wanted))
    return next(filter(None, reasons), None)


def _results(sides: list[str], approximate: bool) -> list[str]:
    """What a chain such as `x = 2 \\sqrt 3 ≈ 3.46` comes to. An equation still to be solved comes to nothing."""
    if len(sides) == 2 and not NAME.fullmatch(sides[0]) and len(evaluate(sides[0]) or ()) > 1:
        return []
    if approximate and (exact := read_quantity(sides[-2])) and (rounded := read_quantity(sides[-1])):
        near = exact.decimals is None and abs(exact.values[0] - rounded.values[0]) < abs(exact.values[0]) / 100
        if len(exact.values) == 1 and (near or rounds_to(exact.values[0], rounded)):
            return sides[-2:]
    return sides[-1:]


def difference(left: str, right: str) -> tuple[Number, ...] | None:
    a, b = evaluate(left), evaluate(right)
    if not a or not b or len(a) == len(b) == 1:
        return None
    return tuple(x - y for x, y in zip(at_every_point(a), at_every_point(b), strict=True))


def _proportional(a: tuple[Number, ...], b: tuple[Number, ...]) -> bool:
    if close(a[0], 0) or close(b[0], 0):
        return False
    return all(close(x * b[0], y * a[0]) for x, y in zip(a, b, strict=True))


def _same_ratio(given: str, wanted: str) -> str | None:
    terms = []
    for text in (given, wanted):
        values = [read_quantity(term.strip()) for term in re.split(":| to ", text)]
        if not all(value and len(value.values) == 1 and not value.unit for value in values) or re.search(r":0\d", text):
            return None
        terms.append(tuple(value.values[0] for value in values if value))
    a, b = (each if len(each) > 1 else (*each, 1) for each in terms)  # 3/4 is 3:4
    return "same ratio" if len(a) == len(b) and _proportional(a, b) else None
