"""Units of measure: their spellings, and their sizes against one another."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

from fastgrpo.grading.arithmetic import mp


@dataclass(frozen=True)
class Unit:
    dimension: tuple[tuple[str, int], ...]  # with their powers
    size: Fraction
    numerator: "Unit | None" = field(default=None, compare=False)  # of a rate

    def __pow__(self, power: int) -> "Unit":
        return Unit(tuple((name, n * power) for name, n in self.dimension), self.size**power)

    def __mul__(self, other: "Unit") -> "Unit":
        return Unit(tuple(sorted(self.dimension + other.dimension)), self.size * other.size, self)

    @property
    def is_pure(self) -> bool:
        """A percentage or an angle is also a plain number: 0.35 is 35%, and pi/2 is 90 degrees."""
        return self.dimension in ((("share", 1),), (("angle", 1),))


_TABLE: dict[tuple[str, int], dict[str, str]] = {
    ("length", 1): {
        **{"nm nanometre": "1e-9", "μm micrometre": "1e-6", "mm millimetre": "1e-3", "cm centimetre": "1e-2"},
        **{"dm decimetre": "0.1", "m metre": "1", "km kilometre": "1000", "in inch inches": "0.0254"},
        **{"ft foot feet": "0.3048", "yd yard": "0.9144", "mi mile": "1609.344"},
    },
    ("length", 2): {"ha hectare": "1e4", "acre": "4046.8564224"},
    ("length", 3): {"ml cc millilitre": "1e-6", "l L litre": "1e-3", "gal gallon": "0.003785411784"},
    ("mass", 1): {
        **{"mg milligram": "1e-3", "g gram": "1", "kg kilogram kilo": "1000", "tonne ton": "1e6"},
        **{"oz ounce": "28.349523125", "lb pound": "453.59237"},
    },
    ("time", 1): {
        **{"ms millisecond": "1e-3", "s sec second": "1", "min minute": "60", "h hr hour": "3600"},
        **{"day": "86400", "week": "604800"},
    },
    ("calendar", 1): {"month": "1", "yr year": "12"},
    ("share", 1): {"% percent pct": "0.01"},
    ("angle", 1): {"° deg degree": mp.nstr(mp.pi / 180, 100), "rad radian": "1"},
    ("dollar", 1): {"$ usd dollar": "1", "¢ cent": "0.01"},
    ("euro", 1): {"€ eur euro": "1"},
    ("sterling", 1): {"£ gbp": "1", "pence": "0.01"},
    ("yuan", 1): {"¥ yuan 元": "1"},
    ("rupee", 1): {"₹ rupee": "1"},
    ("celsius", 1): {"celsius": "1"},
    ("fahrenheit", 1): {"fahrenheit": "1"},
    ("kelvin", 1): {"K kelvin": "1"},
    ("force", 1): {"N newton": "1", "kn kilonewton": "1000"},
    ("energy", 1): {"J joule": "1", "kj kilojoule": "1000"},
    ("power", 1): {"W watt": "1", "kw kilowatt": "1000"},
    ("voltage", 1): {"V volt": "1"},
    ("current", 1): {"A amp ampere": "1"},
    ("resistance", 1): {"Ω ohm": "1"},
    ("frequency", 1): {"hz hertz": "1", "khz": "1000"},
    ("pressure", 1): {"pa pascal": "1", "kpa": "1000"},
    ("unit", 1): {"unit": "1"},
}
UNITS = {
    spelling: Unit((dimension,), Fraction(size))
    for dimension, sizes in _TABLE.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
SPELLINGS = [
    (re.compile(pattern, re.I), replacement)
    for pattern, replacement in [
        (r"(met|lit)er", r"\1re"),
        (r"per ?cent", "%"),
        (r"(?:°|degrees?) ?c(?:elsius)?$", "celsius"),
        (r"(?:°|degrees?) ?f(?:ahrenheit)?$", "fahrenheit"),
        (r"^mph$", "mi/h"),
        (r"^km?ph$", "km/h"),
        (r" ?/ ?| per | an? ", "/"),
        (r"\b(?:square|sq\b\.?) ?(\w+)|(\w+) squared", r"\1\2^2"),
        (r"\b(?:cubic|cu\b\.?) ?(\w+)|(\w+) cubed", r"\1\2^3"),
        (r"(?<=[a-z]) ?\^? ?\{? ?([23]) ?\}?", r"^\1"),
        (r"\.", ""),
    ]
]


def read_unit(text: str) -> Unit | None:
    """Such as `cm^2`, `square feet` or `miles per hour`. None if any part is unknown."""
    for pattern, replacement in SPELLINGS:
        text = pattern.sub(replacement, text)
    result = Unit((), Fraction(1))
    for index, part in enumerate(text.strip().split("/")):
        name, _, power = part.strip().partition("^")
        name = name.lower() if len(name) > 1 else name
        unit = UNITS.get(name) or (UNITS.get(name.removesuffix("s")) if len(name) > 2 else None)
        if unit is None or power not in ("", "2", "3"):
            return None
        result *= unit ** (int(power or 1) * (-1 if index else 1))
    return result
