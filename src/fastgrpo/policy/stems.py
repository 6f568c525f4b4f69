"""The prompt of a group that takes several micro-batches, read once for them all."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fastgrpo.policy.attention import Layout, attend_block


class Stem:
    """Responses see detached copies of the prompt's states, whose gradients add up until `backward`."""

    def __init__(self, read: Callable[[Layout], Tensor]) -> None:
        """`read` runs the prompt through the layers under a layout, and gives its [P, width] hidden states."""
        self._read: dict[int, Tensor] = {}  # [2, P, kv heads, D] by layer
        hidden = read(self)[-1:].clone()
        self._outputs = [*self._read.values(), hidden]
        *self.states, self.hidden = (each.detach().requires_grad_(each.requires_grad) for each in self._outputs)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # Gradient checkpointing runs a layer twice. In fp32, so that the gradients add up in fp32.
        self._read.setdefault(layer, torch.stack([key.float(), value.float()]))
        return attend_block(query.to(value.dtype), key.to(value.dtype), value, None, scale)

    def backward(self) -> None:
        copies = zip(self._outputs, [*self.states, self.hidden], strict=True)
        outputs, gradients = zip(
            *((output, copy.grad) for output, copy in copies if copy.grad is not None), strict=True
        )
        torch.autograd.backward(outputs, gradients)


@dataclass(frozen=True)
class Branches:
    """A row of responses alone. The stem's keys and values go before theirs."""

    stem: Stem
    layout: Layout

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        pairs = zip(self.stem.states[layer], (key, value), strict=True)
        key, value = (torch.cat([shared.to(own.dtype), own]) for shared, own in pairs)
        return self.layout.attend(layer, query, key, value, scale)
