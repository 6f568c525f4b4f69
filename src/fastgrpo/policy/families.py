"""What differs between families of models. Everything else is transformers' own code."""

import math
from collections.abc import Mapping
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

# Language models whose every layer is that of `layer.py`, followed by a plain linear head.
PACKED_DECODERS = {"llama", "qwen2", "qwen3", "qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text"}


class Family:
    """As it stands, a family of which nothing is known. Only the packed layout asks for features and positions."""

    pixel_settings: tuple[str, ...] = ()  # of the image processor, which `limit_pixels` changes

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int | None:
        """Set the processor's limit, and return a bound on one image's tokens. None has images shrunk instead."""
        return None

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """[levels, image tokens, width]. Level 0 replaces the placeholders; others join later layers."""
        raise NotImplementedError

    def encoder_output(self, features: Tensor) -> object:
        """The features as the model's forward pass takes them."""
        embeddings, *deeper = ([level] for level in features)
        return SimpleNamespace(pooler_output=embeddings, deepstack_features=deeper)

    def positions(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """[P], or [3,P] under multimodal RoPE."""
        return torch.arange(inputs["input_ids"].shape[1])


class SmolVLM(Family):
    pixel_settings = ("size", "max_image_size")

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
        pixels, masks = inputs["pixel_values"], inputs.get("pixel_attention_mask")
        outputs = [
            base.get_image_features(pixels[:, tiles], None if masks is None else masks[:, tiles]).pooler_output
            for tiles in _at_once(pixels[0])
        ]
        return torch.cat([tile for output in outputs for tile in output])[None]


class QwenVL(Family):
    pixel_settings = ("size",)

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


class InternVL(Family):
    pixel_settings = ("max_patches",)

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        images = processor.image_processor
        images.max_patches = min(max(max_pixels // (images.size["height"] * images.size["width"]), 1), 12)
        return int((images.max_patches + 1) * processor.image_seq_length + 4)

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        pixels = inputs["pixel_values"]
        outputs = [base.get_image_features(pixels[tiles]).pooler_output for tiles in _at_once(pixels)]
        return torch.cat(outputs).flatten(0, 1)[None]

    def encoder_output(self, features: Tensor) -> object:
        return SimpleNamespace(pooler_output=features)


class LlavaOneVision(Family):
    pixel_settings = ("image_grid_pinpoints",)

    def limit_pixels(self, processor: Any, config: Any, max_pixels: int) -> int:
        tile = config.vision_config.image_size
        most = max(max_pixels // tile**2, 1)
        grids = [[rows * tile, columns * tile] for rows, columns in product(range(1, 7), repeat=2)]
        config.image_grid_pinpoints = [grid for grid in grids if grid[0] * grid[1] <= most * tile**2]
        processor.image_processor.image_grid_pinpoints = config.image_grid_pinpoints
        return int(2 * (most + 1) * processor.num_image_tokens)  # each row of tokens ends in one more

    def features(self, base: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        output = base.get_image_features(
            inputs["pixel_values"], inputs["image_sizes"], batch_num_images=inputs["batch_num_images"]
        )
        return torch.cat(output.pooler_output)[None]


def _at_once(tiles: Tensor) -> list[slice]:
    """A CPU encodes tiles faster one by one, since their activations then stay in its cache."""
    return [slice(n, n + 1) for n in range(len(tiles))] if tiles.is_cpu else [slice(None)]


FAMILIES: dict[str, Family] = {
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVLM()),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), QwenVL()),
    "internvl": InternVL(),
    "llava_onevision": LlavaOneVision(),
    **dict.fromkeys(("llama", "qwen2", "qwen3"), Family()),
}


def family_of(config: Any) -> Family:
    return FAMILIES.get(config.model_type, Family())


def can_pack(config: Any) -> bool:
    """Only what is known to be right. Sliding-window or linear attention would be wrong without an error."""
    text = config.get_text_config()
    known = config.model_type in FAMILIES and text.model_type in PACKED_DECODERS
    return known and set(getattr(text, "layer_types", None) or ()) <= {"full_attention"}
