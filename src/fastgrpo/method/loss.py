"""From rewards to the loss."""

import torch
from torch import Tensor

from fastgrpo.settings import MethodSettings

# Applied before the exponential: afterwards would leave inf * 0 in the gradient.
MAX_LOG_RATIO = 20.0


def advantages(rewards: Tensor, std_floor: float = 0.1) -> Tensor:
    """[Q,G] -> [Q,G]: each reward against its group."""
    shifted = rewards - rewards[:, :1]  # so that equal rewards give exactly 0
    return (shifted - shifted.mean(-1, keepdim=True)) / shifted.std(-1, keepdim=True).clamp(min=std_floor)


def kl_weight(s_ext: Tensor, settings: MethodSettings) -> Tensor:
    """[Q] -> [Q]: beta. A harder question may stray further from the reference."""
    if settings.kl == "fixed":
        return torch.full_like(s_ext, settings.beta)
    return settings.beta_min + (settings.beta_max - settings.beta_min) * (1 - s_ext)


def k3(logp: Tensor, ref_logp: Tensor) -> Tensor:
    """[T] -> [T]: an unbiased, non-negative estimate of the KL divergence from the reference."""
    d = _log_ratio(ref_logp, logp)
    return d.expm1() - d


def token_loss(
    logp: Tensor, old_logp: Tensor, ref_logp: Tensor, advantage: Tensor, beta: Tensor, eps: float = 0.2
) -> Tensor:
    """[T] each -> [T]. The loss is the mean over responses of each response's mean of this."""
    rho = _log_ratio(logp, old_logp).exp()
    surrogate = torch.minimum(rho * advantage, rho.clamp(1 - eps, 1 + eps) * advantage)
    return beta * k3(logp, ref_logp) - surrogate


def importance_weight(logp: Tensor, sampled_logp: Tensor, cap: float) -> Tensor:
    """[T] -> [T]: the truncated weight that corrects for tokens drawn by an inexact copy of the policy."""
    return _log_ratio(logp, sampled_logp).exp().clamp(max=cap)


def gradient_coefficient(logp: Tensor, ref_logp: Tensor, advantage: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """The pull of the reward and of the reference on each token. At rho = 1 they sum to -dl/d(ln pi)."""
    return advantage, beta * _log_ratio(ref_logp, logp).expm1()


def _log_ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above - below).clamp(max=MAX_LOG_RATIO)
