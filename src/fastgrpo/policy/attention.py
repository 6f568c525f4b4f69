"""The one attention function. A layout, passed in the forward keywords, says who attends to whom."""

from typing import Any, Protocol

from torch import Tensor
from transformers import AttentionInterface

NAME = "fastgrpo"


class Layout(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """[T, heads, D], [T, kv heads, D], [T, kv heads, D] -> [T, heads, D], for the row's T tokens."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, layout: Layout, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    return layout.attend(module.layer_idx, query, key, value, scaling)[None], None


AttentionInterface.register(NAME, _attention)
