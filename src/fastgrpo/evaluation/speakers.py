"""Whatever answers questions: a model loaded here, or one behind an endpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from fastgrpo.data import Question
from fastgrpo.errors import UserError
from fastgrpo.settings import ModelSettings, SamplingSettings

if TYPE_CHECKING:  # an endpoint needs no torch
    from fastgrpo.policy.model import Policy

Asked = tuple[Question, tuple[int, ...]]  # with the seed of its samples


@dataclass(frozen=True)
class Utterance:
    text: str
    length: int | None  # in tokens; None if an endpoint did not say
    truncated: bool


class Speaker(Protocol):
    def check(self, questions: Sequence[Question]) -> None:
        """Raise a `UserError` now for what would certainly fail later."""

    def answer(self, asked: Sequence[Asked], sampling: SamplingSettings) -> Iterator[tuple[int, list[Utterance] | str]]:
        """Each question's index with its responses, or with why there are none, in the order in which they end."""


class Local:
    """Loads its model when first needed."""

    def __init__(self, settings: ModelSettings, load: "Callable[[], Policy] | None" = None) -> None:
        self._settings, self._load = settings, load

    @cached_property
    def _policy(self) -> "Policy":
        from fastgrpo.policy.loading import load_policy

        return self._load() if self._load else load_policy(self._settings)

    def check(self, questions: Sequence[Question]) -> None:
        if not self._load:
            from fastgrpo.policy.hardware import Hardware
            from fastgrpo.policy.loading import load_prompter

            Hardware.choose(self._settings.device)
            load_prompter(self._settings).check(questions, self._settings.max_prompt_tokens)

    def answer(self, asked: Sequence[Asked], sampling: SamplingSettings) -> Iterator[tuple[int, list[Utterance] | str]]:
        from fastgrpo.policy.sampler import Request, sample

        policy, accepted = self._policy, []
        for index, (question, _) in enumerate(asked):
            try:
                policy.prompter.check([question], self._settings.max_prompt_tokens)
                accepted.append(index)
            except UserError as error:
                yield index, str(error)
        for draft in sample(policy, (Request(*asked[index]) for index in accepted), sampling):
            yield accepted[draft.index], [Utterance(s.text, len(s.tokens), s.truncated) for s in draft.samples]
