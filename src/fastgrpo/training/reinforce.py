"""A FAST-GRPO run."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastgrpo.complexity import image_complexity
from fastgrpo.data import Question
from fastgrpo.folders import json_lines, write_text
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.model import Policy
from fastgrpo.progress import Stopwatch, log
from fastgrpo.settings import TrainSettings
from fastgrpo.training import records
from fastgrpo.training.advice import advice
from fastgrpo.training.custom_rewards import CustomReward
from fastgrpo.training.run import Run
from fastgrpo.training.step import FastGrpo, History


class Reinforce(Run):
    def __init__(
        self,
        policy: Policy,
        questions: Sequence[Question],
        settings: TrainSettings,
        rewards: Sequence[CustomReward] = (),
    ) -> None:
        complexity = image_complexity(questions, settings, policy.hardware.device) if settings.needs_complexity else {}
        # The learner takes its reference now, before a checkpoint changes the weights.
        self.method = FastGrpo(Learner(policy, settings, settings.needs_reference), settings, complexity, rewards)
        self._advised: set[str] = set()
        super().__init__(self.method.learner, questions)

    def step(self, questions: Sequence[Question], clock: Stopwatch) -> dict[str, Any]:
        number = self.done + 1
        step = self.method.step(questions, number, self.done / self.steps, clock)
        groups = ({"step": number, **group} for group in records.rollouts(step, self.folder))
        (self.folder / "rollouts").mkdir(exist_ok=True)
        write_text(self.folder / "rollouts" / f"step-{number:06}.jsonl", json_lines(groups))
        return records.metrics(step)

    def describe(self, row: Mapping[str, Any]) -> str:
        kl = "no update" if row["kl"] is None else f"kl {row['kl']:.4f}"
        kept = f"kept {row['kept']}/{self.method.settings.questions}"
        return f"accuracy {row['accuracy']:.2f}  length {row['length']:.0f}  {kept}  {kl}"

    def review(self) -> None:
        super().review()
        for warning in advice(self.metrics, self.method.settings):
            if warning not in self._advised:
                self._advised.add(warning)
                log.warning(warning)

    def state(self) -> dict[str, Any]:
        return super().state() | {"history": vars(self.method.history)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.method.history = History(**state["history"])
