"""Forecast sampling, which is not in the paper: draw the questions that the schedule is likely to keep.

A question's pass rate is believed to lie on a grid. Its neighbours' recent groups give the prior, and
its own give the likelihood. Both fade, because the model moves on.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Binomial

from fastgrpo.method.schedules import keep_chance
from fastgrpo.settings import MethodSettings

BINS = 8  # of each feature
HALF_LIFE = 0.1  # of evidence, as a share of the run
BORROWED = 2.0  # groups' worth of all questions' results, lent to each neighbourhood
EXPLORATION = 0.05  # the share of draws that ignores the forecast, so that no question is shut out
SHARPNESS = 3.0  # 1 would draw questions as often as the schedule keeps them


@dataclass
class Forecast:
    neighbourhood: Tensor  # [N] of each question
    groups: Tensor  # [neighbourhoods, G+1] recent groups, by their number of right answers
    answers: Tensor  # [N,2] each question's recent right and wrong answers

    @classmethod
    def start(cls, features: Tensor, rollouts: int) -> "Forecast":
        """[N, features], of what is cheap to know. Questions in the same quantile of each are neighbours."""
        ordered = features.T.sort().values.contiguous()
        bins = torch.searchsorted(ordered, features.T.contiguous()) * BINS // len(features)
        neighbourhood = bins.unique(dim=1, return_inverse=True)[1]
        groups = torch.zeros(int(neighbourhood.max()) + 1, rollouts + 1)
        return cls(neighbourhood, groups, torch.zeros(len(features), 2))

    def keep_chances(self, progress: float, settings: MethodSettings) -> Tensor:
        """[N]: the probability that the schedule would keep a fresh group of each question."""
        size = self.groups.shape[1] - 1
        right = torch.arange(size + 1.0)
        rates = (right + 0.25) / (size + 0.5)
        overall = self.groups.sum(0) + 0.1
        prior = (self.groups + BORROWED * overall / overall.sum())[self.neighbourhood]
        belief = (prior.log() + self.answers @ torch.stack([rates, 1 - rates]).log()).softmax(-1)
        outcomes = Binomial(size, rates[:, None]).log_prob(right).exp()
        chances: Tensor = belief @ outcomes @ keep_chance((size - right.double()) / size, progress, settings).float()
        return chances

    def draw(self, count: int, progress: float, settings: MethodSettings, generator: torch.Generator) -> list[int]:
        """`count` questions, all different if there are enough."""
        weights = self.keep_chances(progress, settings).clamp(min=1e-6) ** SHARPNESS
        weights = (1 - EXPLORATION) * weights / weights.sum() + EXPLORATION / len(weights)
        return list(torch.multinomial(weights, count, count > len(weights), generator=generator).tolist())

    def observe(self, questions: list[int], correct: Tensor, elapsed: float) -> None:
        """[Q], [Q,G]: a step's results. `elapsed` is the share of the run that a step is."""
        fading, rows, right = 0.5 ** (elapsed / HALF_LIFE), torch.tensor(questions), correct.sum(-1)
        self.groups.mul_(fading).index_put_((self.neighbourhood[rows], right), torch.ones(len(rows)), accumulate=True)
        self.answers.mul_(fading).index_add_(0, rows, torch.stack([right, correct.shape[1] - right], 1).float())
