"""Sampling and grading together: what training, evaluation and custom rewards all see."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.grading import Verdict, grade, is_formatted
from fastgrpo.grading.verdicts import CUT_OFF
from fastgrpo.policy.prompts import Prompt
from fastgrpo.policy.sampler import Draft, Request, Sample

Sampler = Callable[[Sequence[Request]], Iterable[Draft]]


@dataclass(frozen=True)
class Response:
    text: str
    tokens: Sequence[int]  # with the stop token, unless truncated
    log_probs: Sequence[float]  # of each, by the sampler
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


def roll_out(sampler: Sampler, requests: Sequence[Request], *, strict: bool) -> list[Group]:
    """A graded group for each request, on every rank. `strict` reads only an answer block or a box."""
    mine = {}
    for draft in sampler(ranks.share(requests)):
        prompt = draft.prompt
        responses = [_graded(each, prompt.question, strict) for each in draft.samples]
        mine[draft.index] = prompt.ids, prompt.positions, responses
    each = zip(requests, ranks.unite([mine[index] for index in range(len(mine))]), strict=True)
    return [
        Group(index, Prompt(request.question, ids, positions), responses)
        for index, (request, (ids, positions, responses)) in enumerate(each)
    ]


def _graded(each: Sample, question: Question, strict: bool) -> Response:
    if each.truncated:
        return Response(each.text, each.tokens, each.log_probs, truncated=True, formatted=False, verdict=CUT_OFF)
    verdict = grade(each.text, question.answer, question.choices, question.unit, strict=strict)
    return Response(each.text, each.tokens, each.log_probs, False, is_formatted(each.text), verdict)
