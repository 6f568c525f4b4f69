"""Models with the shapes of Qwen2.5-VL, for machines with no network: random weights, or only a config."""

import argparse
from pathlib import Path

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# Width, MLP width, layers, heads, key heads, vocabulary, and the vision encoder's MLP width.
SHAPES = {
    "3B": (2048, 11008, 36, 16, 2, 151_936, 3420),
    "7B": (3584, 18944, 28, 28, 4, 152_064, 3420),
    "32B": (5120, 27648, 64, 40, 8, 152_064, 3456),
    "72B": (8192, 29568, 80, 64, 8, 152_064, 3456),
    "toy": (128, 256, 2, 1, 1, 1024, 32),  # to try the scripts themselves
}
MARKERS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>")
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}\n{% if turn.content is string %}{{ turn.content }}{% else %}"
    "{% for part in turn.content %}{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}assistant\n{% endif %}"
)


def build(size, folder, weights=True):
    """Text is read a byte at a time, and the rest of the vocabulary is made up."""
    width, inner, layers, heads, key_heads, vocabulary, vision_inner = SHAPES[size]
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    symbols += [f"w{n}" for n in range(vocabulary - len(symbols) - len(MARKERS) - 1)]
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|im_end|>", *MARKERS])
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|im_end|>")
    text = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": vocabulary}
    text |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
    text |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    vision = {"hidden_size": 1280, "intermediate_size": vision_inner, "out_hidden_size": width}
    vision |= {"hidden_size": 64, "depth": 1} if size == "toy" else {}
    names = ("vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id")
    ids = dict(zip(names, map(core.token_to_id, MARKERS), strict=True))
    config = tf.Qwen2_5_VLConfig(
        text_config=text, vision_config=vision, tie_word_embeddings=size == "3B", dtype="bfloat16", **ids
    )
    images, videos = tf.Qwen2VLImageProcessor(max_pixels=512 * 512), tf.Qwen2VLVideoProcessor()
    tf.Qwen2_5_VLProcessor(images, tokenizer, videos, chat_template=TEMPLATE).save_pretrained(folder)
    config.save_pretrained(folder)
    if weights:
        torch.manual_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", action=argparse.BooleanOptionalAction, default=True)
    build(**vars(parser.parse_args()))
