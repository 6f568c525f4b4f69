"""The model rearranged for sampling, where the small operations around each product cost as much as it does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fastgrpo.policy import adapters
from fastgrpo.policy.attention import Layout
from fastgrpo.policy.copies import packed_copy
from fastgrpo.policy.hardware import Hardware

Operation = Callable[[Tensor], Tensor]


def decoding_copy(model: Any, hardware: Hardware) -> Any:
    """With its language matrices cast and laid out once, not at every token. Stale after an update."""
    language = [module for name, module in model.get_decoder().named_modules() if "lora_" not in name]
    copy = packed_copy(model, hardware, [*language, model.get_output_embeddings()])
    decoder = copy.get_decoder()
    decoder.layers = nn.ModuleList(_Layer(layer, hardware.dtype) for layer in decoder.layers)
    decoder.rotary_emb.register_forward_hook(lambda _, __, output: _rotation(*output))
    return copy


class _Layer(nn.Module):
    """The layer that all packed decoders have, in half the operations. Forward only."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.index, self.width, self.scale = attention.layer_idx, attention.head_dim, attention.scaling
        self.dtype, self.activation = dtype, mlp.act_fn.forward
        self.norms = [_norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)]
        self.head_norms = [_norm(attention.q_norm), _norm(attention.k_norm)] if hasattr(attention, "q_norm") else []
        self.products = [_product(getattr(attention, f"{name}_proj"), dtype) for name in "qkvo"]
        self.products += [_product(linear, dtype) for linear in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)]

    def forward(
        self, hidden: Tensor, *, position_embeddings: tuple[Tensor, Tensor], layout: Layout, **_: Any
    ) -> Tensor:
        *projections, out, gate, up, down = self.products
        x = self.norms[0](hidden[0]).to(self.dtype)
        query, key, value = (project(x).view(len(x), -1, self.width) for project in projections)
        if self.head_norms:
            query, key = self.head_norms[0](query), self.head_norms[1](key)
        both, (cos, sin) = torch.cat([query, key], 1), position_embeddings
        both = (both * cos).addcmul_(both.roll(self.width // 2, -1), sin)
        query, key = both.split([query.shape[1], key.shape[1]], 1)
        hidden = hidden + out(layout.attend(self.index, query, key, value, self.scale).flatten(1).to(self.dtype))
        x = self.norms[1](hidden[0]).to(self.dtype)
        return hidden.add_(down(self.activation(gate(x)).mul_(up(x))))


def _rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """[T,1,D] each. With its first half negated, the sine multiplies a plain roll."""
    first, second = sin.chunk(2, -1)
    return cos.transpose(0, 1), torch.cat([-first, second], -1).transpose(0, 1)


def _norm(norm: Any) -> Operation:
    weight, epsilon = norm.weight.detach(), norm.variance_epsilon
    return lambda x: nn.functional.rms_norm(x.float(), weight.shape, weight, epsilon)


def _product(linear: Any, dtype: torch.dtype) -> Operation:
    if not hasattr(linear, "lora_A"):
        return linear.forward  # type: ignore[no-any-return]
    # Not merged, since bf16 would round a young adapter away.
    down, up = (each[adapters.NAME].weight.detach().to(dtype).T for each in (linear.lora_A, linear.lora_B))
    base, scale = linear.base_layer, linear.scaling[adapters.NAME]
    if isinstance(base.bias, nn.Parameter):  # a 4-bit layer would cast the live model's own, in inference mode
        base.bias = nn.Parameter(base.bias.to(dtype), requires_grad=False)
    return lambda x: base.forward(x).addmm_(x @ down, up, alpha=scale)
