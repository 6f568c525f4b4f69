"""Attention. A layout, passed in the forward keywords, says who attends to whom."""

from typing import Any, Protocol

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


class Layout(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """[T, heads, D], [T, kv heads, D], [T, kv heads, D] -> [T, heads, D], for the row's T tokens."""


def head_width(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def attend_block(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attention over [tokens, heads, D]; causal when there is no mask."""
    q, k, v = (states.unflatten(1, (key.shape[1], -1)).permute(1, 2, 0, 3) for states in (query, key, value))
    if q.is_cpu:  # its backward pass gives each key head to one thread, and there are few
        k, v = (states.expand(-1, q.shape[1], -1, -1) for states in (k, v))
    output = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=True)
    return output.permute(2, 0, 1, 3).flatten(1, 2)
