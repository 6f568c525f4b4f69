"""One plain notation for the many ways of typing an answer: Unicode, Markdown and LaTeX."""

import re
import unicodedata
from functools import lru_cache

SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–—‐‑", "-"),
        **dict.fromkeys("×·⋅∙", "*"),
        **dict.fromkeys("÷⁄∕", "/"),
        **dict.fromkeys('“”`"', ""),
        **{"π": r"\pi ", "√": r"\sqrt ", "∛": r"\sqrt[3]", "∞": r"\infty ", "≤": "<=", "≥": ">=", "≠": r"\neq "},
        **{"∪": r"\cup ", "∈": r"\in ", "∠": r"\angle ", "∶": ":", "∘": "°", "’": "'", "~": " ", "。": "."},
        **{"α": r"\alpha ", "β": r"\beta ", "θ": r"\theta ", "\u200b": "", "\r": ""},
    }
)
# These come first: compatibility normalisation would turn 2² into 22 and 2½ into 21/2.
SUPERSCRIPT = re.compile(r"[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
VULGAR_FRACTION = re.compile(r"[¼-¾⅐-⅞]")
WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|boxed|boldsymbol)\s*\{((?:[^{}]|\{[^{}]*\})*)\}"
)
REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<![\w)*])(\*{1,3}|__)(?=\S)(.+?)(?<=\S)\1(?![\w(])", r"\2"),  # Markdown emphasis
        (r"^\*\*|\*\*(?=\W*$|[,.]| [a-z]{2})|(?<=\s)\*\*(?=\S)", ""),  # and half of it, cut from a sentence
        (r"\*\*", "^"),
        (r"\\\\|\\[()\[\]]|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])|\\!", ""),
        (r"\{,\}|(?<=\d)\\,(?=\d{3}(?!\d))", ","),
        (r"\\[,;: ]|\\q?quad", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\^\s*(?:\{\s*(?:\\circ|°|o)\s*\}|\\circ|°)|\\circ|\\degree", "°"),
        (r"\\(?:times|cdot|ast)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\\le(?:q|qslant)?(?![a-z])", "<="),
        (r"\\ge(?:q|qslant)?(?![a-z])", ">="),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\approx", "≈"),
        (r"\\pm(?![a-z])|\+/-", "±"),
        (r"\\%", "%"),
        (r"(?<![\\A-Za-z])(pi|sqrt|infty)(?![a-z])", r"\\\1"),
        (r"\b(?:infinity|inf)\b", r"\\infty"),
        (r"\b(?:the )?square root of\b", r"\\sqrt"),
        # A dollar sign is money if it is escaped, or if it leads a number and closes no formula.
        (r"(?<!\\)\$+(?![\d.,]+(?:[ ,][^$]*)?\$\d)((?:\\\$|[^$])+?)\$+(?!\d)", r"\1"),
        (r"\\\$", "$"),
        (r"\$\$+", ""),
        (r"[^\S\n]+", " "),
        (r"^[\s=≈]+|(?<![\s.,;:])[\s.,;:]+$|(?<=[a-z])!+$", ""),
    ]
]


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    if text.isascii() and text.isdigit():
        return text
    text = SUPERSCRIPT.sub(lambda match: f"^{{{unicodedata.normalize('NFKC', match[0])}}}", text)
    text = VULGAR_FRACTION.sub(r" \g<0>", text).replace("º", "°")
    text = unicodedata.normalize("NFKC", text).translate(SYMBOLS)
    for _ in range(3):
        text = WRAPPER.sub(r" \1 ", text)
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    return text


@lru_cache(maxsize=4096)
def wording(text: str) -> str:
    """Plain text without case, a leading article, quotes, or spacing that changes nothing."""
    text = re.sub(r"^(?:the|an?) (?=[a-z]{2})|^'|'$", "", text.casefold())
    text = re.sub(r"(?<=[a-z]{2})[-,.](?= ?[a-z]{2})", " ", text).replace(" & ", " and ")
    return re.sub(r"(?<!\d)\s+|\s+(?!\d)", "", text)
