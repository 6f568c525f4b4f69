"""FAST-GRPO as pure functions of small tensors, for this trainer and for others.

Q counts questions, G the responses to one question, and T tokens.
"""

from fastgrpo.method.assessment import Assessment, assess
from fastgrpo.method.difficulty import (
    combined_difficulty,
    extrinsic_difficulty,
    hard_questions,
    rank_complexity,
    threshold,
)
from fastgrpo.method.forecast import Forecast
from fastgrpo.method.loss import advantages, gradient_coefficient, importance_weight, k3, kl_weight, token_loss
from fastgrpo.method.rewards import Outcomes, length_reward, thinking_reward
from fastgrpo.method.schedules import phase, select
from fastgrpo.settings import MethodSettings
from fastgrpo.tiers import TIERS, tier

__all__ = [
    "TIERS",
    "Assessment",
    "Forecast",
    "MethodSettings",
    "Outcomes",
    "advantages",
    "assess",
    "combined_difficulty",
    "extrinsic_difficulty",
    "gradient_coefficient",
    "hard_questions",
    "importance_weight",
    "k3",
    "kl_weight",
    "length_reward",
    "phase",
    "rank_complexity",
    "select",
    "thinking_reward",
    "threshold",
    "tier",
    "token_loss",
]
