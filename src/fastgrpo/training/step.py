"""One step of FAST-GRPO: sample, select, reward, update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from fastgrpo import method, ranks
from fastgrpo.complexity import Complexity, most_complex
from fastgrpo.data import Question
from fastgrpo.method import Assessment, Outcomes
from fastgrpo.method.difficulty import THRESHOLD_POOL
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.sampler import Request
from fastgrpo.progress import Stopwatch
from fastgrpo.rollouts import Group, Sampler, roll_out
from fastgrpo.settings import TrainSettings
from fastgrpo.training.custom_rewards import CustomReward
from fastgrpo.training.update import Update, update_policy


@dataclass
class History:
    """The S_d of recently kept questions: all that the method remembers between steps."""

    phase: int = 0
    s_d: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Lesson:
    """What the kept groups taught."""

    complexity: Sequence[float]  # [kept] H
    custom: Mapping[str, torch.Tensor]  # [kept,G] by name, before weighting
    assessment: Assessment
    update: Update


@dataclass(frozen=True)
class Step:
    groups: Sequence[Group]
    s_ext: Sequence[float]
    kept: Sequence[Group]
    lesson: Lesson | None  # None when the schedule kept nothing


@dataclass
class FastGrpo:
    learner: Learner
    sampler: Sampler
    settings: TrainSettings
    images: Mapping[str, Complexity]  # by digest
    rewards: Sequence[CustomReward] = ()
    history: History = field(default_factory=History)

    def step(self, questions: Sequence[Question], number: int, progress: float, clock: Stopwatch) -> Step:
        settings = self.settings
        with clock("sample"):
            requests = [Request(q, (settings.seed, number, index)) for index, q in enumerate(questions)]
            groups = roll_out(self.sampler, requests, strict=True)
        s_ext = method.extrinsic_difficulty(self._outcomes(groups).correct)
        keep = method.select(s_ext, progress, settings, seeded(settings.seed, number))
        kept = [group for group in groups if keep[group.index]]
        if self.history.phase != method.phase(progress, settings):
            self.history = History(method.phase(progress, settings))
        return Step(groups, s_ext.tolist(), kept, self._learn(kept, clock) if kept else None)

    def _learn(self, kept: Sequence[Group], clock: Stopwatch) -> Lesson:
        complexity = [most_complex(group.question, self.images).complexity for group in kept]
        custom = {
            reward.name: torch.tensor(ranks.unite([*map(reward.score, ranks.share(kept))]), dtype=torch.float64)
            for reward in self.rewards
        }
        assessment = method.assess(
            self._outcomes(kept),
            torch.tensor(complexity, dtype=torch.float64),
            self.settings,
            earlier=self.history.s_d,
            custom_reward=sum(reward.weight * custom[reward.name] for reward in self.rewards),
        )
        self.history.s_d = [*self.history.s_d, *assessment.s_d.tolist()][-THRESHOLD_POOL:]
        update = update_policy(self.learner, kept, assessment, self.settings, clock)
        return Lesson(complexity, custom, assessment, update)

    def _outcomes(self, groups: Sequence[Group]) -> Outcomes:
        facts = [[(r.length, r.correct, r.formatted, r.truncated) for r in group.responses] for group in groups]
        lengths, correct, formatted, truncated = torch.tensor(facts).unbind(-1)
        return Outcomes(lengths.double(), correct > 0, formatted > 0, truncated > 0, self.settings.max_new_tokens)


def seeded(*seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.default_rng(seed).integers(2**63)))
