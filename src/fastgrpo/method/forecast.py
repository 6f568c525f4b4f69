"""Forecast sampling, which is not in the paper: draw the questions that the schedule is likely to keep.

A question's pass rate is believed to lie on a grid. The recent groups of its neighbours in each feature
give the prior, as in naive Bayes, and its own give the likelihood. Both fade, because the model moves on.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Binomial
from torch.nn.functional import normalize

from fastgrpo.method.schedules import keep_chance
from fastgrpo.settings import MethodSettings

BINS = 8  # of each feature
HALF_LIFE = 0.1  # of a question's own evidence, as a share of the run
RECENT = 32  # groups, or one step if that has more, in which the neighbours' evidence halves
BORROWED = 2.0  # groups' worth of all questions' results, lent to each neighbourhood
EXPLORATION = 0.05  # the share of draws that ignores the forecast, so that no question is shut out
SHARPNESS = 3.0  # 1 would draw questions as often as the schedule keeps them
WORTHWHILE = 0.5  # below this chance of being kept, a thrifty forecast tends to leave a place empty


@dataclass
class Forecast:
    neighbourhood: Tensor  # [N,F] of each question, in each feature
    groups: Tensor  # [neighbourhoods, G+1] recent groups, by their number of right answers
    answers: Tensor  # [N,2] each question's recent right and wrong answers

    def __post_init__(self) -> None:
        self.neighbourhood = self.neighbourhood.view(len(self.answers), -1)  # a checkpoint may hold it as [N]

    @classmethod
    def start(cls, features: Tensor, rollouts: int) -> "Forecast":
        """[N,F], of what is cheap to know. Questions in the same quantile of a feature are neighbours in it."""
        ordered = features.T.sort().values.contiguous()
        bins = torch.searchsorted(ordered, features.T.contiguous()).T * BINS // len(features)
        groups = torch.zeros(BINS * features.shape[1], rollouts + 1)
        return cls(bins + BINS * torch.arange(features.shape[1]), groups, torch.zeros(len(features), 2))

    def keep_chances(self, progress: float, settings: MethodSettings) -> Tensor:
        """[N]: the probability that the schedule would keep a fresh group of each question."""
        size = self.groups.shape[1] - 1
        right = torch.arange(size + 1.0)
        rates = (right + 0.25) / (size + 0.5)
        overall = normalize(self.groups.sum(0) / self.neighbourhood.shape[1] + 0.1, 1, 0)
        prior = overall.log() + (self.groups / overall + BORROWED).log()[self.neighbourhood].sum(1)
        belief = (prior + self.answers @ torch.stack([rates, 1 - rates]).log()).softmax(-1)
        outcomes = Binomial(size, rates[:, None]).log_prob(right).exp()
        chances: Tensor = belief @ outcomes @ keep_chance((size - right.double()) / size, progress, settings).float()
        return chances

    def draw(self, count: int, progress: float, settings: MethodSettings, generator: torch.Generator) -> list[int]:
        """`count` questions, all different if there are enough. A thrifty forecast may give as few as one."""
        chances = self.keep_chances(progress, settings).clamp(min=1e-6)
        weights = chances**SHARPNESS
        weights = (1 - EXPLORATION) * weights / weights.sum() + EXPLORATION / len(weights)
        rows = torch.multinomial(weights, count, count > len(weights), generator=generator)
        if settings.forecast == "thrifty":
            worthwhile = torch.rand(count, generator=generator) < (chances[rows] / WORTHWHILE) ** 2
            worthwhile[0] = True  # whatever its chance, so that exploring never ends
            rows = rows[worthwhile]
        return list(rows.tolist())

    def observe(self, questions: list[int], correct: Tensor, elapsed: float) -> None:
        """[Q], [Q,G]: a step's results. `elapsed` is the share of the run that a step is."""
        fading, rows, right = 0.5 ** (elapsed / HALF_LIFE), torch.tensor(questions), correct.sum(-1)
        self.groups.mul_(0.5 ** min(len(rows) / RECENT, 1))
        self.groups.index_put_((self.neighbourhood[rows], right[:, None]), torch.ones(()), accumulate=True)
        self.answers.mul_(fading).index_add_(0, rows, torch.stack([right, correct.shape[1] - right], 1).float())
