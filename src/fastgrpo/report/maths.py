"""A model's text as pieces for the page: plain strings, and formulas as trees. Neither is ever markup."""

import html
import re
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from fastgrpo.data.question import boxes

Tree = list[Any]  # a tag, its attributes, then strings and trees

MAX_FORMULA = 400  # characters
# A dollar sign opens no formula if it reads as money: "$5 and $6".
FORMULA = re.compile(
    rf"\$\$(.{{1,{MAX_FORMULA}}}?)\$\$|\\\[(.{{1,{MAX_FORMULA}}}?)\\\]|\\\((.{{1,{MAX_FORMULA}}}?)\\\)"
    rf"|(?<![\\$])\$(?!\s)([^$\n]{{1,{MAX_FORMULA}}})(?<!\s)\$(?!\d)",
    re.S,
)
BARE = re.compile(r"(?=.*\\[a-z]{2})(?:\\[a-zA-Z]+|(?![a-zA-Z]{3})[^$<\\\n]){1,120}")  # as references are written
TAGS = {
    *("math", "mi", "mn", "mo", "mtext", "mspace", "mrow", "mfrac", "msqrt", "mroot", "msub", "msup", "msubsup"),
    *("munder", "mover", "munderover", "mtable", "mtr", "mtd", "menclose"),
}
ATTRIBUTES = {"mathvariant", "stretchy", "fence", "form", "accent", "linethickness"}


def pieces(text: str) -> list[str | Tree]:
    """A formula that cannot be typeset stays as it was written."""
    if len(text) <= MAX_FORMULA and BARE.fullmatch(text) and (tree := _typeset(text)):
        return [tree]
    spans = [(found.start(), found.end(), found[found.lastindex or 0]) for found in FORMULA.finditer(text)]
    spans += [(start, end, text[start:end]) for start, end, _ in boxes(text) if end - start <= MAX_FORMULA]
    result: list[str | Tree] = []
    done = 0
    for start, end, formula in sorted(spans):
        if start >= done and (tree := _typeset(formula)):
            result += [text[done:start], tree]
            done = end
    return [piece for piece in (*result, text[done:]) if piece]


@lru_cache(maxsize=2**16)
def _typeset(formula: str) -> Tree | None:
    # Macros can expand without bound, and a tag swallowed by a formula would go unseen.
    if re.search(r"\\(?:def|(?:re)?new|Declare|let)|</?[a-z]{2,}", formula) or formula.count("{") != formula.count("}"):
        return None
    try:
        return _tree(convert_to_element(formula))
    except Exception:  # the converter has no one class for bad input
        return None


def _tree(element: Element) -> Tree:
    attributes = {name: value for name, value in element.attrib.items() if name in ATTRIBUTES}
    text = [html.unescape(element.text)] if element.text else []
    return [element.tag if element.tag in TAGS else "mrow", attributes, *text, *map(_tree, element)]
