"""Everything between the schedule and the loss: difficulty, rewards, advantages and KL weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from fastgrpo.method.difficulty import combined_difficulty, extrinsic_difficulty, hard_questions, threshold
from fastgrpo.method.loss import advantages, kl_weight
from fastgrpo.method.rewards import Outcomes, length_reward
from fastgrpo.settings import MethodSettings


@dataclass(frozen=True)
class Assessment:
    s_d: Tensor  # [Q]
    theta: float
    hard: Tensor  # [Q]
    length_reward: Tensor  # [Q,G] r_t
    reward: Tensor  # [Q,G] r
    advantage: Tensor  # [Q,G]
    beta: Tensor  # [Q]


def assess(
    kept: Outcomes,
    complexity: Tensor,
    settings: MethodSettings,
    earlier: Sequence[float] = (),
    custom_reward: Tensor | float = 0.0,
) -> Assessment:
    """Score the kept groups. `complexity` is H, [Q]; `earlier` is the S_d kept so far, oldest first."""
    s_ext = extrinsic_difficulty(kept.correct)
    s_d = combined_difficulty(s_ext, complexity, settings)
    theta = threshold(s_d, settings.percentile, earlier)
    hard = hard_questions(s_d, theta)
    r_a, r_f = kept.correct.double(), kept.formatted.double()
    r_t = length_reward(settings.length_reward, kept, hard)
    r = r_a + settings.format_weight * r_f + settings.length_weight * r_t + custom_reward
    return Assessment(s_d, theta, hard, r_t, r, advantages(r, settings.std_floor), kl_weight(s_ext, settings))
