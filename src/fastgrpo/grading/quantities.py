"""A number or formula with its unit, and when two of them are the same."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from fastgrpo.grading.arithmetic import Number, agree, close, evaluate, mp
from fastgrpo.grading.units import UNITS, Unit, read_unit
from fastgrpo.grading.words import SCALES, spell_numbers

THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?![\d/]|,\d)")
CURRENCY = re.compile(r"(-?) ?([$€£¥₹]) ?(.*)")
SCALE = re.compile(rf"(?<=\d) ?({'|'.join(SCALES)})\b", re.I)
SUFFIX_START = re.compile(r"(?<=[\d})\]i]) ?(?=[^\W\d]|[%°¢$€£])|(?<=\d)-(?=[a-z]{2})")
# Words after a number that only name what was counted. Those that would change its meaning do not.
LABEL = re.compile(r"(?:[^\W\d]{3}|[\u4e00-\u9fff])(?:[^\W\d]|[ '/-])*")
NOT_A_LABEL = re.compile(
    r"\b(?:or|and|not|maybe|perhaps|plus|minus|squared|cubed|root|factorial|wrong|least|most)\b", re.I
)
PART = re.compile(r"(?<=[a-z]),?(?: and)? (?=\d)")
DEGREES = [UNITS[name].dimension for name in ("celsius", "fahrenheit")]


@dataclass(frozen=True)
class Quantity:
    values: tuple[Number, ...]  # one, unless it has variables
    written: str  # the number or formula alone
    unit: Unit | None = None
    label: str = ""

    @property
    def decimals(self) -> int | None:
        """Places after the point, if it is a plain number."""
        found = re.fullmatch(r"[-+]?\d*(?:\.(\d+))?", self.written)
        return len(found[1] or "") if found else None


@lru_cache(maxsize=4096)
def read_quantity(text: str) -> Quantity | None:
    text = THOUSANDS.sub(lambda match: re.sub("[, ]", "", match[0]), spell_numbers(text))
    text = SCALE.sub(lambda match: f"*{SCALES[match[1].lower()]}", text)
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text).replace(" out of ", "/")
    if money := CURRENCY.fullmatch(text):
        amount = read_quantity(money[1] + money[3])
        return amount and replace(amount, unit=amount.unit or UNITS[money[2]], label="")
    if len(parts := PART.split(text)) > 1 and (total := _total([read_quantity(part) for part in parts])):
        return total
    for split in SUFFIX_START.finditer(text):
        number, suffix = text[: split.start()], text[split.end() :]
        attached = not split[0]
        # In 3h the letter is a variable, and in sin 30° the degrees belong to the formula.
        in_formula = (attached and suffix in set("slhKNJWVA")) or (
            suffix == "°" and re.search(r"(?:sin|cos|tan) ?[\d.]+$", number)
        )
        unit = None if in_formula else _leading_unit(suffix)
        labelled = LABEL.fullmatch(suffix) and not (attached and suffix.isascii()) and not NOT_A_LABEL.search(suffix)
        if (unit or labelled) and (values := evaluate(number)) and len(values) == 1:
            return Quantity(values, number, unit, "" if unit else suffix.casefold())
    values = evaluate(text) if re.search(r"[^a-zA-Z ]|^.$", text) else None  # letters alone are a word
    return Quantity(values, text) if values else None


def same_quantity(given: Quantity, wanted: Quantity) -> str | None:
    """Why they match, if they do. A unit may be left out, but not replaced by a wrong one."""
    a, b = given.unit, wanted.unit
    if (given.label and b) or (wanted.label and a) or not _same_label(given.label, wanted.label):
        return None
    if a and b and a != b:
        if a.dimension == b.dimension:
            ratio = a.size / b.size
            return (
                _same_number(given, wanted, mp.mpf(ratio.numerator) / ratio.denominator)
                and "same amount in another unit"
            )
        if not any(x == UNITS["°"] and y.dimension in DEGREES for x, y in ((a, b), (b, a))):
            return None
    only = None if a and b else a or b
    if only and only.is_pure:
        size = mp.mpf(only.size.numerator) / only.size.denominator
        if _same_number(given, wanted, size if a else 1 / size):
            return "same amount as a plain number"
    return _same_number(given, wanted, mp.one)


def rounds_to(value: Number, rounded: Quantity) -> bool:
    half_step = mp.mpf(10) ** -(rounded.decimals or 0) / 2
    gap = abs(value - rounded.values[0])
    return bool(gap < half_step and not close(gap, half_step)) or (
        close(gap, half_step) and abs(rounded.values[0]) > abs(value)
    )


def _same_number(given: Quantity, wanted: Quantity, factor: Number) -> str | None:
    """`given` times `factor` against `wanted`."""
    if agree(tuple(value * factor for value in given.values), wanted.values):
        return "same value"
    if len(given.values) > 1 or len(wanted.values) > 1:
        return None
    irrational = re.search(r"\\(?:sqrt|pi)|sin|cos|tan|ln|log", given.written)
    reference_may_be_rounded = wanted.decimals and given.decimals != 0 and (irrational or _precise(wanted))
    if reference_may_be_rounded and rounds_to(given.values[0] * factor, wanted):
        return "rounds to the reference"
    may_round = _precise(given) and wanted.decimals != 0 and (wanted.decimals is None or given.decimals != 1)
    if may_round and rounds_to(wanted.values[0] / factor, given):
        return "the reference, rounded"
    return None


def _precise(number: Quantity) -> bool:
    """Enough digits for rounding to be no accident: 0.33 or 50.3, but not 0.3, 1.7 or 0.01."""
    digits = len(re.sub(r"\D", "", number.written).lstrip("0"))
    return bool(number.decimals) and digits >= (3 if number.decimals == 1 else 2)


def _leading_unit(suffix: str) -> Unit | None:
    """`cm`, and also `cm long` or `minutes per game`."""
    words = suffix.split()
    for count in range(min(len(words), 5), 0, -1):
        rest = " ".join(words[count:])
        if (unit := read_unit(" ".join(words[:count]))) and (not rest or LABEL.fullmatch(rest)):
            return None if NOT_A_LABEL.search(rest) else unit
    return None


def _same_label(a: str, b: str) -> bool:
    stems = [{word.rstrip("s").removesuffix("e") for word in label.split()} for label in (a, b)]
    return stems[0] <= stems[1] or stems[1] <= stems[0]


def _total(parts: list[Quantity | None]) -> Quantity | None:
    """`2 hours and 45 minutes`, in the smallest of its units."""
    amounts = [(part.values[0], part.unit) for part in parts if part and part.unit]
    sizes = [unit.size for _, unit in amounts]
    if (
        len(amounts) < len(parts)
        or len({unit.dimension for _, unit in amounts}) > 1
        or sizes != sorted(set(sizes), reverse=True)
    ):
        return None
    ratios = [size / sizes[-1] for size in sizes]
    total = sum(value * ratio.numerator / ratio.denominator for (value, _), ratio in zip(amounts, ratios, strict=True))
    return Quantity((total,), "0", amounts[-1][1])
