"""How hard a question is: for the model (S_ext), to look at (H), and both together (S_d)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastgrpo.settings import MethodSettings

THRESHOLD_POOL = 128


def extrinsic_difficulty(correct: Tensor) -> Tensor:
    """[Q,G] -> [Q]: S_ext, the share of a group that is wrong."""
    return (~correct).double().sum(-1) / correct.shape[-1]


def rank_complexity(c: Tensor) -> Tensor:
    """[M] -> [M]: H, the mid-rank of each distinct image among all of them, strictly between 0 and 1."""
    ordered = c.sort().values
    below, up_to = torch.searchsorted(ordered, c), torch.searchsorted(ordered, c, right=True)
    return (below + up_to).double() / (2 * len(c))


def combined_difficulty(s_ext: Tensor, complexity: Tensor, settings: MethodSettings) -> Tensor:
    """[Q], [Q] -> [Q]: S_d."""
    return {
        "product": s_ext * complexity,
        "sum": settings.alpha * s_ext + (1 - settings.alpha) * complexity,
        "extrinsic": s_ext,
        "image": complexity,
    }[settings.difficulty]


def threshold(s_d: Tensor, percentile: float, earlier: Sequence[float] = ()) -> float:
    """Theta. A small batch is topped up from the end of `earlier`, or one of it would always be hard."""
    missing = max(THRESHOLD_POOL - len(s_d), 0)
    recent = s_d.new_tensor(earlier[max(len(earlier) - missing, 0) :])
    return torch.cat([s_d, recent]).double().quantile(percentile / 100).item()


def hard_questions(s_d: Tensor, theta: float) -> Tensor:
    """[Q] -> [Q]: which questions should be thought about at length."""
    return (s_d >= theta - 1e-12) & (s_d > 0)  # the margin absorbs the interpolation's rounding
