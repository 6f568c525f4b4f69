"""A FAST-GRPO run."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from fastgrpo.complexity import image_complexity, most_complex
from fastgrpo.data import Question
from fastgrpo.method import TIERS, Forecast
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.model import Policy
from fastgrpo.policy.sampler import sample
from fastgrpo.progress import Stopwatch, log
from fastgrpo.rollouts import Sampler
from fastgrpo.settings import TrainSettings
from fastgrpo.training import records
from fastgrpo.training.advice import advice
from fastgrpo.training.custom_rewards import CustomReward
from fastgrpo.training.run import Run
from fastgrpo.training.step import FastGrpo, History, seeded


def sampler_for(learner: Learner, settings: TrainSettings) -> Sampler:
    if settings.vllm:
        from fastgrpo.policy.vllm import Server

        return partial(Server(settings).sample, learner)
    return lambda requests: sample(learner.sampler(), requests, settings)


class Reinforce(Run):
    def __init__(
        self,
        policy: Policy,
        questions: Sequence[Question],
        settings: TrainSettings,
        rewards: Sequence[CustomReward] = (),
    ) -> None:
        # First, so that the image classifier has left memory before the optimiser fills it.
        complexity = image_complexity(questions, settings, policy.hardware.device) if settings.needs_complexity else {}
        # The learner takes its reference now, before a checkpoint changes the weights.
        learner = Learner(policy, settings, settings.needs_reference)
        sampler = sampler_for(learner, settings)
        self.method = FastGrpo(learner, sampler, settings, complexity, rewards)
        self._advised: set[str] = set()
        self.forecast = None
        if settings.forecast != "off":
            known = [
                (most_complex(q, complexity).complexity, len(q.text), len(q.choices), len(q.answer)) for q in questions
            ]
            features = torch.tensor(known) if settings.needs_neighbours else torch.zeros(len(questions), 1)
            self.forecast = Forecast.start(features, settings.rollouts)
        super().__init__(self.method.learner, questions)

    def draw(self) -> list[int]:
        if not self.forecast:
            return super().draw()
        settings = self.method.settings
        return self.forecast.draw(
            settings.questions, self.done / self.steps, settings, seeded(settings.seed, self.done, 1)
        )

    def step(self, rows: list[int], clock: Stopwatch) -> dict[str, Any]:
        number = self.done + 1
        step = self.method.step([self.questions[row] for row in rows], number, self.done / self.steps, clock)
        if self.forecast:
            correct = torch.tensor([[response.correct for response in group.responses] for group in step.groups])
            self.forecast.observe(rows, correct, 1 / self.steps)
        if (most := self.method.settings.keep_rollouts) and self.done % math.ceil(self.steps / most) == 0:
            records.save_rollouts(step, number, self.folder)
        return records.metrics(step)

    def describe(self, row: Mapping[str, Any]) -> str:
        kl = "no update" if row["kl"] is None else f"kl {row['kl']:.4f}"
        kept = f"kept {row['kept']}/{sum(row[f'groups_{name}'] for name in TIERS)}"
        return f"accuracy {row['accuracy']:.2f}  length {row['length']:.0f}  {kept}  {kl}"

    def review(self) -> None:
        super().review()
        for warning in advice(self.metrics, self.method.settings):
            if warning not in self._advised:
                self._advised.add(warning)
                log.warning(warning)

    def state(self) -> dict[str, Any]:
        return {"history": vars(self.method.history), "forecast": self.forecast and vars(self.forecast)}

    def restore(self, state: dict[str, Any]) -> None:
        self.method.history = History(**state["history"])
        self.forecast = state["forecast"] and Forecast(**state["forecast"])
