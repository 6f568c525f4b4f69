"""Numbers written as English words."""

import re

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
SMALL = {word: n for n, word in enumerate(_SMALL.split())}
TENS = {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
PARTS = {"half": 2, "halve": 2, "quarter": 4, "hundredth": 100} | {w: n for n, w in enumerate(_PARTS.split(), 3)}

_DIGIT, _SCALE = "|".join(list(SMALL)[:10]), "|".join(SCALES)
_BELOW_100 = rf"(?:(?:{'|'.join(TENS)})(?:[ -](?:{_DIGIT}))?|{'|'.join(SMALL)})\b"
WHOLE = re.compile(rf"\b(?:{_BELOW_100}|an?(?= (?:{_SCALE})\b))(?: (?:{_SCALE})\b(?:(?: and|,)? {_BELOW_100})?)*", re.I)
DECIMAL = re.compile(r"(\d) point((?: \d+)+)", re.I)
FRACTION = re.compile(rf"(?:(?<=\d)( )and )?\b(\d+|an?)[ -]({'|'.join(PARTS)})s?\b(?! (?:past|to) )", re.I)
SIGN = re.compile(r"(?<!\d )\b(?:negative|minus) (?=\d)", re.I)


def spell_numbers(text: str) -> str:
    """`minus two and three quarters` becomes `-2 3/4`."""
    text = WHOLE.sub(_whole, text)
    text = DECIMAL.sub(lambda match: f"{match[1]}.{match[2].replace(' ', '')}", text)
    text = FRACTION.sub(lambda m: f"{m[1] or ''}{m[2] if m[2].isdigit() else 1}/{PARTS[m[3].lower()]}", text)
    return SIGN.sub("-", "1/2" if text.lower() == "half" else text)


def _whole(match: re.Match[str]) -> str:
    total = current = 0
    for word in re.findall(r"\w+", match[0].lower()):
        if word not in SCALES:
            current += {**SMALL, **TENS, "a": 1, "an": 1, "and": 0}[word]
        elif SCALES[word] < 1000:
            current *= SCALES[word]
        else:
            total, current = total + current * SCALES[word], 0
    return str(total + current)
