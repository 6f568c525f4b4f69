"""What differs between families of models. Everything else is transformers' own code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fastgrpo.errors import UserError


class Family(ABC):
    vision_modules: tuple[str, ...]  # from pixels to embeddings

    @abstractmethod
    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        """Set the processor's limit, and return a bound on the tokens that one image then takes."""

    @abstractmethod
    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """[levels, image tokens, width]. Level 0 replaces the placeholders; others join later layers."""

    def positions(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """[P], or [3,P] under multimodal RoPE."""
        return torch.arange(inputs["input_ids"].shape[1])


class SmolVLM(Family):
    vision_modules = ("vision_model", "connector")

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        side, token_side = math.isqrt(max_pixels), config.vision_config.patch_size * config.scale_factor
        tile = min(config.vision_config.image_size, max(side // token_side, 1) * token_side)
        across = min(max(side // tile, 1), 4)  # the models have seen no finer grid
        images = processor.image_processor
        images.size = type(images.size)(longest_edge=across * tile)
        images.max_image_size = {"longest_edge": tile}
        processor.image_seq_len = (tile // token_side) ** 2
        return int((across**2 + 1) * (processor.image_seq_len + 4))

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        output = base.get_image_features(inputs["pixel_values"], inputs.get("pixel_attention_mask"))
        return torch.cat(output.pooler_output)[None]


class QwenVL(Family):
    vision_modules = ("visual",)

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        images = processor.image_processor
        least = min(images.size["shortest_edge"], max_pixels // 4)  # small images are rounded up from here
        images.size = type(images.size)(shortest_edge=least, longest_edge=max_pixels)
        # A thin image keeps one row of tokens however low the limit.
        return int(max_pixels // (images.patch_size * images.merge_size) ** 2 + 128)

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        output = base.get_image_features(inputs["pixel_values"], inputs["image_grid_thw"])
        levels = [output.pooler_output, *output.get("deepstack_features", ())]
        return torch.stack([torch.cat(level) for level in levels])

    def positions(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        if "image_grid_thw" not in inputs:
            return super().positions(base, inputs).expand(3, -1)
        positions: Tensor = base.get_rope_index(
            inputs["input_ids"], inputs["mm_token_type_ids"], image_grid_thw=inputs["image_grid_thw"]
        )[0]
        return positions[:, 0]


class TextOnly(Family):
    vision_modules = ()

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        return 0

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        raise AssertionError("questions with images are refused before the model loads")


FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVLM()),
    **dict.fromkeys(("qwen2_5_vl", "qwen3_vl"), QwenVL()),
    **dict.fromkeys(("llama", "qwen2", "qwen3"), TextOnly()),
}


def family_of(config: Any) -> Family:
    if config.model_type not in FAMILIES:
        raise UserError(
            f"{config.name_or_path} is a '{config.model_type}' model. Use one of these types: {', '.join(FAMILIES)}."
        )
    if getattr(config.get_text_config(), "sliding_window", None):
        raise UserError(f"{config.name_or_path} uses sliding-window attention, which is not supported.")
    return FAMILIES[config.model_type]
