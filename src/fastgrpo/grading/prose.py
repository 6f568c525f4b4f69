"""Reading sentences: which one concludes a reply, and what it claims."""

import re

from fastgrpo.grading.words import spell_numbers

WINDOW = 3000  # characters read at each end of a long reply

# What marks the conclusion of a reply.
STATED = re.compile(
    r"\b(final )?(?:answer|(?:correct|right|best) (?:option|choice))(?: to [^.\n]{1,80}?)?\**"
    r"(?: (?:is|would be|will be|should be)\b\**\s*:?|\s*[:=])|^####(?= *-?[\d$])|答案[是为:：]+",
    re.I | re.M,
)
# Not the stop in "B. 72" or "3 p.m. today".
SENTENCE_END = re.compile(
    r"(?<!^[A-Z])(?<![.\s][ap]\.m)(?<![\s(*][A-Z](?!\.\s+[A-Z][a-z]* [a-z]))[.!](?:\*\*)?(?:\s+|$)|(?<=\?)\s+|\n+|。"
)
CONCLUDES = re.compile(r"\W*(?:therefore|thus|hence|so|in (?:conclusion|total|summary)|finally|this means)\b", re.I)
OPENS_WITH_VERDICT = re.compile(r"\W*(?:(?i:yes|no)\b[,.!*]|\(?[A-Z][).:](?:\s|$))")
BOLD = re.compile(r"\*\*([^*\n]*[^*\n:])\*\*(?!:)")

# What weakens or denies a claim.
HEDGE = re.compile(r"\b(?:maybe|perhaps|possibly|probably|might|could|unsure|not sure|guess)\b|\?", re.I)
NEGATED = re.compile(r"\b(?:not|never|neither|nor|cannot|except|wrong|incorrect)\b|n't\b|\\neq?\b", re.I)
BOUND = re.compile(r"(?:than|at least|at most|over|under|above|below|between|up to|from|twice|half of|[<>])\W*$", re.I)
# What divides a sentence into claims.
REASON = re.compile(
    r"(?<=\S),? \(?(?:because|since|which|as (?:shown|it|the|there))\b.*|^(?:since|because|if|when)\b[^,]*,", re.I
)
CLAUSE_END = re.compile(
    r";|,? \(?but\b|,? \(?(?=not \S+$)(?<!is )(?<!are )|,(?= (?:and |so )?(?:it|the|there|they|not)\b)", re.I
)
ALTERNATIVES = re.compile(r",? \(?or\b", re.I)
# Where in a clause the claim is.
COPULA = re.compile(r"\b(?:is|are|was|were|be|equals?|it's)\b(?: equal to)?:?\s*|(?<=[a-z]):\s+", re.I)
SUBJECT = re.compile(r"(.+?) (?:is|are|was|has|have|had) the (?:\w+est|most|least|only|answer|correct)\b", re.I)
APPROXIMATELY = re.compile(r"\b(?:either|approximately|approx\.?|about|around|roughly|exactly|a total of) ", re.I)
NUMBER = re.compile(r"(?<![\w^{])-?\$?(?:\\(?:frac|sqrt|pi)|\.?\d)(?:[^\s]| [-+*/=] )*")
ASIDE = re.compile(
    r",? (?:who|that|in|of|on|at|for|with|to|from|and|are|is|were|have|has|than|when|left|by)\b"
    r"(?= [a-z]|(?<!\bin)$|(?<=\bin) \d).*",
    re.I,
)


def conclusions(reply: str) -> list[str]:
    """The sentences that give a reply's answer. Several, if it states an answer several times."""
    if len(reply) > 2 * WINDOW:
        reply = f"{reply[:WINDOW]}\n{reply[-WINDOW:]}"
    stated = list(STATED.finditer(reply))
    stated = [match for match in stated if match[1]] or stated
    answers = [first for match in stated for first in sentences(reply[match.end() :].lstrip("*: \r\n"))[:1]]
    each = sentences(reply)
    if answers or len(each) < 2:
        return answers or each
    if OPENS_WITH_VERDICT.match(reply):
        return each[:1]
    if concluding := [sentence for sentence in each if CONCLUDES.match(sentence)]:
        return concluding[-1:]
    if len(each[-1].split()) == 1 and each[-1].strip("`$"):
        return each[-1:]
    if bold := BOLD.findall(reply):
        return bold[:1]
    return [sentence for sentence in each if NUMBER.search(sentence)][-1:] or each[:1]


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in SENTENCE_END.split(text) if sentence.strip(" \r\t$`*")]


def claims(text: str, numeric: bool) -> list[str]:
    """What a short text asserts. It is right only if all of them are, so a hedge cannot win."""
    if HEDGE.search(text):
        return []
    found = []
    for sentence in sentences(spell_numbers(text) if numeric else text):
        for clause in CLAUSE_END.split(REASON.sub("", sentence)):
            alternatives = ALTERNATIVES.split(APPROXIMATELY.sub("", clause.strip()))
            # A clause that denies something, or has no number when one is wanted, offers no answer.
            if len(alternatives) > 1 or (
                clause.strip() and not NEGATED.search(clause) and (not numeric or NUMBER.search(clause))
            ):
                found += [(_number if numeric else _phrase)(part.strip()) for part in alternatives]
    return [claim.removesuffix(")") if "(" not in claim and "[" not in claim else claim for claim in found]


def _phrase(clause: str) -> str:
    subject = SUBJECT.match(CONCLUDES.sub("", clause, 1).lstrip(", ") if CONCLUDES.match(clause) else clause)
    return (
        subject[1]
        if subject and not re.match(r"(?i)(?:it|this|that|the answer)$", subject[1])
        else COPULA.split(clause)[-1]
    )


def _number(clause: str) -> str:
    starts = [match.end() for match in COPULA.finditer(clause) if _starts_value(clause[match.end() :])]
    numbers = list(NUMBER.finditer(clause))
    if " = " in clause and not re.search(r"=.*(?:,|\band\b).*=", clause):
        start = clause.rindex(" = ") + 3
    elif starts:
        start = starts[0 if re.search(r"(?i)\bthere (?:are|is|were) $", clause[: starts[0]]) else -1]
        if re.search(r"\d\w*,? and .*\bis $", clause[starts[0] : start]):  # "x is 3 and y is 4"
            return clause
    elif len(numbers) == 1 and not BOUND.search(clause[: numbers[0].start()]):
        start = numbers[0].start()
    else:
        start = 0
    return ASIDE.sub("", clause[start:])


def _starts_value(text: str) -> bool:
    return bool(NUMBER.match(text) or re.match(r"[(\[]\s*-?[\d\\]|[a-z] ?[=<>]", text))
