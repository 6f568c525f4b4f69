"""From hidden states to the distribution over tokens, which sampling and scoring must agree on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgrpo.policy.operations import add_product, weight_gradient

CHUNK_LOGITS = {"cpu": 2**21}  # fits a CPU's cache
DEFAULT_CHUNK_LOGITS = 2**26
KEPT_LOGITS = 2**26  # up to this many wait for the backward pass; more are computed again


@dataclass(frozen=True)
class Distribution:
    """The model's softmax at a temperature, without the tokens that it may not emit."""

    banned_tokens: tuple[int, ...]
    stop_tokens: tuple[int, ...]
    temperature: float = 1.0
    min_new_tokens: int = 0

    def adjust(self, logits: Tensor, offsets: Tensor, first: int = 0) -> Tensor:
        """[N, width] logits of the ids from `first` on, at [N] places in their responses. May be in place."""
        logits = logits.float()
        if self.temperature not in (0, 1):
            logits /= self.temperature
        ids = range(first, first + logits.shape[1])
        if banned := [token - first for token in self.banned_tokens if token in ids]:
            logits[:, banned] = -torch.inf
        for token in self.stop_tokens:
            if self.min_new_tokens and token in ids:
                logits[:, token - first].masked_fill_(offsets < self.min_new_tokens, -torch.inf)
        return logits

    def draw(self, logits: Tensor, offsets: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """[N,V], [N], [N] in (0,1] -> a token and its log-probability for each row."""
        logits = self.adjust(logits, offsets)
        probabilities = logits.softmax(-1)
        if self.temperature == 0:
            tokens = logits.argmax(-1, keepdim=True)
        else:
            # Far faster than multinomial. A GPU's parallel sum needs fp64 to stay flat over banned tokens.
            cdf = probabilities.cumsum(-1, dtype=torch.float64 if logits.is_cuda else None)
            tokens = torch.searchsorted(cdf, uniforms[:, None] * cdf[:, -1:]).clamp(max=logits.shape[1] - 1)
        return tokens[:, 0], probabilities.gather(1, tokens)[:, 0].log()

    def log_probs(self, hidden: Tensor, weight: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
        """[N,H], [V,H], [N], [N] -> [N], differentiable, in memory that does not grow with N x V."""
        result: Tensor = _ChunkedHead.apply(hidden, weight, targets, offsets, self)
        return result


class _Slice(NamedTuple):
    """Of the vocabulary, for N hidden states."""

    ids: slice
    rows: Tensor  # of the weight
    columns: Tensor  # [N,1] of each target
    inside: Tensor  # [N,1] whether the target is here at all
    picked: Tensor  # [N,1] its logit, if so
    peak: Tensor  # [N,1] the largest logit
    odds: Tensor  # [N, ids] of each token against the likeliest


class _ChunkedHead(torch.autograd.Function):
    """Walks the vocabulary in slices, so that each slice of the weight's gradient is written once."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, offsets: Tensor, distribution: Distribution
    ) -> Tensor:
        picked = torch.zeros(len(hidden), 1, device=hidden.device)
        normaliser = torch.full_like(picked, -torch.inf)
        slices: Iterable[_Slice] = _slices(hidden, weight, targets, offsets, distribution)
        keeps = ctx.needs_input_grad[0] and len(hidden) * len(weight) <= KEPT_LOGITS
        ctx.kept = list(slices) if keeps else None
        for part in ctx.kept or slices:
            picked = torch.where(part.inside, part.picked, picked)
            normaliser = torch.logaddexp(normaliser, part.peak + part.odds.sum(-1, keepdim=True).log())
        ctx.save_for_backward(hidden, weight, targets, offsets, normaliser)
        ctx.distribution = distribution
        return (picked - normaliser)[:, 0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, offsets, normaliser = ctx.saved_tensors
        # d log p / d logits = one-hot - softmax. The scale goes on the narrow side of each product.
        scale = -upstream[:, None] / ctx.distribution.temperature
        scaled_hidden = (hidden * scale).to(hidden.dtype)
        hidden_grad = torch.zeros_like(hidden, dtype=torch.float32)
        weight_grad, fresh = weight_gradient(weight) if ctx.needs_input_grad[1] else (None, None)
        slices, ctx.kept = ctx.kept or _slices(hidden, weight, targets, offsets, ctx.distribution), None
        for part in slices:
            softmax = part.odds.mul_((part.peak - normaliser).exp())
            error = softmax.scatter_add_(1, part.columns, -part.inside.float()).to(hidden.dtype)
            add_product(hidden_grad, error, part.rows)
            if weight_grad is not None:
                add_product(weight_grad[part.ids], error.T, scaled_hidden)
        return (hidden_grad * scale).to(hidden.dtype), fresh, None, None, None


def _slices(
    hidden: Tensor, weight: Tensor, targets: Tensor, offsets: Tensor, distribution: Distribution
) -> Iterator[_Slice]:
    chunk = CHUNK_LOGITS.get(hidden.device.type, DEFAULT_CHUNK_LOGITS)
    width = max(chunk // len(hidden) // 64, 1) * 64
    for first in range(0, len(weight), width):
        ids = slice(first, first + width)
        rows = weight[ids].to(hidden.dtype)
        columns = (places := targets[:, None] - first).clamp(0, len(rows) - 1)
        logits = distribution.adjust(hidden @ rows.T, offsets, first)
        peak = logits.amax(-1, keepdim=True).nan_to_num_(torch.nan)  # a whole slice may be banned
        picked = logits.gather(1, columns)
        yield _Slice(ids, rows, columns, columns == places, picked, peak, logits.sub_(peak).exp_())
