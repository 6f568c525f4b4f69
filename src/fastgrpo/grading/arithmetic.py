"""The value of a formula, to a hundred digits.

Two formulas with variables are equal if they agree at several fixed points. The text is read by
this grammar alone, never as code. Its length and every number along the way are bounded, and that
bounds time and memory in any thread, with the same verdict on a slow machine as on a fast one.
"""

import re
import threading
import zlib
from functools import lru_cache
from typing import Any

import mpmath

Number = Any  # of mpmath, real or complex

MAX_TOKENS = 200
MAX_BITS = 10_000  # of any number's size: about 3,000 digits
POINTS = 4  # variables are positive at all but the last

mp = mpmath.mp.clone()
mp.dps = 100
_ONE_AT_A_TIME = threading.Lock()  # its functions raise the precision and put it back
TOLERANCE = mp.mpf(10) ** -80

FUNCTIONS = {
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "cot", "sec", "csc", "ln", "exp")},
    **{"arcsin": mp.asin, "arccos": mp.acos, "arctan": mp.atan, "log": mp.log10, "abs": abs},
}
CONSTANTS = {r"\pi": +mp.pi, r"\infty": mp.inf, "e": +mp.e, "i": mp.j}
GREEK = re.compile(r"\\(?:alpha|beta|gamma|delta|theta|lambda|mu|rho|sigma|phi|omega)")
BRACKETS = {"(": ")", "{": "}", "[": "]"}
TOKEN = re.compile(rf"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{{1,4}})?|\\?(?:{'|'.join(FUNCTIONS)})|\\[a-zA-Z]+|\S", re.A)
WORD = re.compile(rf"(?<![\\a-zA-Z])(?![a-z]?(?:{'|'.join(FUNCTIONS)}))(?:[a-zA-Z]{{4}}|(?:or|and|not|to|is)\b)")
SPELLINGS = [
    (re.compile(r"\\frac\s*(\d)"), r"\\frac{\1}"),
    (re.compile(r"(\\frac\s*\{[^{}]*\})\s*(\d)"), r"\1{\2}"),
    (
        re.compile(r"(?<![\d.^/_])(\d+)(?: (\d+)/(\d+)|\s*\\frac\s*\{\s*(\d+)\s*\}\s*\{\s*(\d+)\s*\})(?!\s*[\\\w])"),
        r"(\1+\2\4/\3\5)",
    ),
    (re.compile(r"(?<=\d) ?x ?(?=10\^)"), "*"),
]


class TooLarge(Exception):
    """The formula is past the limits, so it is neither right nor wrong."""


@lru_cache(maxsize=4096)
def evaluate(text: str) -> tuple[Number, ...] | None:
    """One value for a constant, `POINTS` values if there are variables, or None if it is no formula."""
    if WORD.search(text):
        return None
    for pattern, replacement in SPELLINGS:
        text = pattern.sub(replacement, text)
    tokens = TOKEN.findall(text)
    if len(tokens) > MAX_TOKENS:
        raise TooLarge
    try:
        with _ONE_AT_A_TIME:
            first = _Formula(tokens, 0)
            return (first.value, *(_Formula(tokens, point).value for point in range(1, POINTS) if first.varies))
    except (ValueError, TypeError, ZeroDivisionError):
        return None


def close(a: Number, b: Number) -> bool:
    if mp.isinf(a) or mp.isinf(b):
        return bool(a == b)
    return bool(abs(a - b) <= TOLERANCE * (max(abs(a), abs(b)) if a and b else 1))


def agree(a: tuple[Number, ...], b: tuple[Number, ...]) -> bool:
    """At every point, except where a negative variable has taken a root out of the real numbers."""
    pairs = list(zip(at_every_point(a), at_every_point(b), strict=True))
    return all(close(x, y) for x, y in (pairs[:-1] if any(value.imag for value in pairs[-1]) else pairs))


def at_every_point(values: tuple[Number, ...]) -> tuple[Number, ...]:
    return values * (POINTS // len(values))


class _Formula:
    """Recursive descent, computing as it goes. Raises ValueError on anything outside the grammar."""

    def __init__(self, tokens: list[str], point: int) -> None:
        self._rest, self._point, self._in_bars = ["", *reversed(tokens)], point, False
        self.varies = False
        self.value = self._sum()
        self._expect("")

    def _take(self, *options: str) -> str | None:
        return self._rest.pop() if self._rest[-1] in options else None

    def _expect(self, token: str) -> None:
        if self._take(token) is None:
            raise ValueError(token)

    def _sum(self) -> Number:
        value = self._product()
        while self._rest[-1] in ("+", "-"):
            value += self._product()
        return value

    def _product(self) -> Number:
        value = self._signed()
        while True:
            if operator := self._take("*", "/"):
                value = _bounded(value * self._signed() if operator == "*" else value / self._signed())
            elif self._factor_follows():
                value = _bounded(value * self._power())
            else:
                return value

    def _factor_follows(self) -> bool:
        """Never a number: `3 4` is two answers, not twelve."""
        token = self._rest[-1]
        return token in BRACKETS or token.lstrip("\\").isalpha() or (token == "|" and not self._in_bars)

    def _signed(self) -> Number:
        sign = self._take("+", "-")
        return self._power() if sign is None else self._signed() * (-1 if sign == "-" else 1)

    def _power(self) -> Number:
        value = self._atom()
        if self._take("!"):
            value = mp.factorial(_small(value))
        if self._take("°"):
            value *= mp.pi / 180
        if self._take("^"):
            exponent = self._signed()
            if value:
                _small(exponent * mp.ln(value))
            value **= _bounded(exponent)
        return _bounded(value)

    def _atom(self) -> Number:
        token = self._rest.pop() if self._rest[-1] else ""
        if token in BRACKETS:
            value = self._sum()
            self._expect(BRACKETS[token])
            return value
        if token == "|":
            self._in_bars = True
            value, self._in_bars = self._sum(), False
            self._expect("|")
            return abs(value)
        if token == r"\frac":
            return self._atom() / self._atom()
        if token == r"\sqrt":
            degree = self._atom() if self._rest[-1] == "[" else 2
            radicand = self._atom()
            odd = degree % 2 == 1 and not radicand.imag and radicand.real < 0
            return -mp.root(-radicand, int(_small(degree))) if odd else radicand ** _small(mp.one / degree)
        if token == r"\binom":
            return mp.binomial(_small(self._atom()), _small(self._atom()))
        if token.lstrip("\\") in FUNCTIONS:
            return self._call(token.lstrip("\\"))
        if token in CONSTANTS:
            return CONSTANTS[token]
        if (len(token) == 1 and token.isalpha()) or GREEK.fullmatch(token):
            return self._variable(token + (mp.nstr(self._atom()) if self._take("_") else ""))
        return mp.mpf(token)

    def _call(self, name: str) -> Number:
        base = self._atom() if name == "log" and self._take("_") else None
        exponent = _small(self._signed()) if self._take("^") else 1
        if exponent == -1:
            name, exponent = f"arc{name}", 1
        bracketed = self._rest[-1] in BRACKETS
        argument = self._atom() if bracketed else self._power()
        while not bracketed and (self._rest[-1] == r"\pi" or (len(self._rest[-1]) == 1 and self._rest[-1].isalpha())):
            argument *= self._power()
        if name not in FUNCTIONS:
            raise ValueError(name)
        if name not in ("ln", "log", "abs"):
            _small(argument)
        return _bounded(mp.log(argument, base) if base else FUNCTIONS[name](argument)) ** exponent

    def _variable(self, name: str) -> Number:
        self.varies = True
        size = mp.mpf(zlib.crc32(f"{name}/{self._point}".encode()) ** 2 % 999_983) / 499_991 + 0.5
        return -size if self._point == POINTS - 1 else size


def _bounded(value: Number) -> Number:
    if value and mp.isfinite(value) and abs(mp.mag(value)) > MAX_BITS:
        raise TooLarge
    return value


def _small(value: Number) -> Number:
    """For the arguments of functions that grow fast."""
    if not abs(value) <= MAX_BITS:
        raise TooLarge
    return value
