"""Rewards for length: FAST's thinking reward, and the five baselines that can stand in its place."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Outcomes:
    """What became of each response. One that was truncated is neither correct nor formatted."""

    lengths: Tensor  # [Q,G] tokens, as floats
    correct: Tensor  # [Q,G] r_a, as booleans
    formatted: Tensor  # [Q,G] r_f, as booleans
    truncated: Tensor  # [Q,G]
    max_length: int


def thinking_reward(outcomes: Outcomes, hard: Tensor) -> Tensor:
    """[Q] -> [Q,G]: max(1-x, -1) if not hard and right, min(x-1, 1) if hard and wrong, else 0."""
    x = outcomes.lengths / outcomes.lengths.mean()  # relative to the whole batch, not the group
    hard = hard[:, None]
    brevity = torch.where(~hard & outcomes.correct, (1 - x).clamp(min=-1), 0.0)
    # Looping until the limit must not pay.
    effort = torch.where(hard & ~outcomes.correct & ~outcomes.truncated, (x - 1).clamp(max=1), 0.0)
    return brevity + effort


def kimi(outcomes: Outcomes) -> Tensor:
    lo, hi = outcomes.lengths.aminmax(dim=-1, keepdim=True)
    k = torch.where(hi > lo, 0.5 - (outcomes.lengths - lo) / (hi - lo), 0.0)
    return torch.where(outcomes.correct, k, k.clamp(max=0))


def cosine(outcomes: Outcomes) -> Tensor:
    falling = (1 + torch.cos(math.pi * outcomes.lengths / outcomes.max_length)) / 2
    return torch.where(outcomes.correct, 1 + falling, -10 * falling).masked_fill(outcomes.truncated, -10)


def dast(outcomes: Outcomes) -> Tensor:
    # p L_c + (1 - p) L_max is the mean length when each wrong response counts as the limit.
    budget = torch.where(outcomes.correct, outcomes.lengths, outcomes.max_length).mean(-1, keepdim=True)
    x = (outcomes.lengths - budget) / budget
    return torch.where(outcomes.correct, (0.5 - 0.5 * x).clamp(min=0.1), (0.9 * x - 0.1).clamp(max=-0.1))


def pilot_lengthy(outcomes: Outcomes) -> Tensor:
    return outcomes.correct * outcomes.lengths / outcomes.max_length


def pilot_short(outcomes: Outcomes) -> Tensor:
    return outcomes.correct * (1 - outcomes.lengths / outcomes.max_length)


BASELINES: dict[str, Callable[[Outcomes], Tensor]] = {
    "kimi": kimi,
    "cosine": cosine,
    "dast": dast,
    "pilot-lengthy": pilot_lengthy,
    "pilot-short": pilot_short,
    "none": lambda outcomes: torch.zeros_like(outcomes.lengths),
}


def length_reward(name: str, outcomes: Outcomes, hard: Tensor) -> Tensor:
    """[Q,G]: r_t under the named rule."""
    return thinking_reward(outcomes, hard) if name == "fast" else BASELINES[name](outcomes)
