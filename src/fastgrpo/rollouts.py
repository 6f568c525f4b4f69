"""Sampling and grading together: what training, evaluation and custom rewards all see."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastgrpo.data import Question
from fastgrpo.grading import Verdict, grade, is_formatted
from fastgrpo.grading.verdicts import CUT_OFF
from fastgrpo.policy.model import Policy
from fastgrpo.policy.prompts import Prompt
from fastgrpo.policy.sampler import Request, Sample, sample
from fastgrpo.settings import SamplingSettings


@dataclass(frozen=True)
class Response:
    text: str
    tokens: Sequence[int]  # with the stop token, unless truncated
    truncated: bool
    formatted: bool
    verdict: Verdict

    @property
    def length(self) -> int:
        return len(self.tokens)

    @property
    def correct(self) -> bool:
        return self.verdict.correct

    def record(self) -> dict[str, Any]:
        """As saved in rollouts and evaluations."""
        facts = {"length": self.length, "truncated": self.truncated, "formatted": self.formatted}
        return {"response": self.text, **facts, **vars(self.verdict)}


@dataclass(frozen=True)
class Group:
    index: int  # of its request
    prompt: Prompt
    responses: Sequence[Response]

    @property
    def question(self) -> Question:
        return self.prompt.question


def roll_out(
    policy: Policy, requests: Iterable[Request], settings: SamplingSettings, *, strict: bool
) -> Iterator[Group]:
    """Graded groups, in the order in which they end. `strict` reads only an answer block or a box."""
    for draft in sample(policy, requests, settings):
        question = draft.prompt.question
        yield Group(draft.index, draft.prompt, [_graded(each, question, strict) for each in draft.samples])


def _graded(each: Sample, question: Question, strict: bool) -> Response:
    if each.truncated:
        return Response(each.text, each.tokens, truncated=True, formatted=False, verdict=CUT_OFF)
    verdict = grade(each.text, question.answer, question.choices, question.unit, strict=strict)
    return Response(each.text, each.tokens, truncated=False, formatted=is_formatted(each.text), verdict=verdict)
