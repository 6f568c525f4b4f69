"""The layer that all packed decoders have, for sampling and scoring alike."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from fastgrpo.policy.attention import Layout
from fastgrpo.policy.operations import gated, project, rms_norm, rotate, rotation


def use_layouts(model: Any, dtype: torch.dtype) -> None:
    """Have the language model attend by the `layout` in its forward keywords, and multiply in `dtype`."""
    decoder = model.get_decoder()
    decoder.layers = nn.ModuleList(Layer(layer, dtype) for layer in decoder.layers).eval()
    decoder.rotary_emb.register_forward_hook(lambda _, __, tables: rotation(*tables))
    decoder.config._attn_implementation = "layout"  # transformers makes no mask for a name that it does not know


class Layer(GradientCheckpointingLayer):
    """It takes over the modules of transformers' layer, so every weight keeps its name."""

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        for name, module in layer.named_children():
            self.add_module(name, module)

    def forward(
        self: Any, hidden: Tensor, *, position_embeddings: tuple[Tensor, Tensor], layout: Layout, **_: Any
    ) -> Tensor:
        """[1,T,H] -> [1,T,H]"""
        attention, mlp = self.self_attn, self.mlp
        x = rms_norm(hidden.squeeze(0), self.input_layernorm).to(self.dtype)
        projected = project(x, attention.q_proj, attention.k_proj, attention.v_proj)
        query, key, value = (each.view(len(x), -1, attention.head_dim) for each in projected)
        if hasattr(attention, "q_norm"):
            query, key = rms_norm(query, attention.q_norm), rms_norm(key, attention.k_norm)
        query, key = rotate(query, *position_embeddings), rotate(key, *position_embeddings)
        mixed = layout.attend(attention.layer_idx, query, key, value, attention.scaling)
        hidden = hidden + project(mixed.flatten(1).to(self.dtype), attention.o_proj)[0][None]

        x = rms_norm(hidden.squeeze(0), self.post_attention_layernorm).to(self.dtype)
        gate, up = project(x, mlp.gate_proj, mlp.up_proj)
        return hidden + project(gated(gate, up, mlp.act_fn), mlp.down_proj)[0][None]
