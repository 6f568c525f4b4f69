"""The laboratory's model: SmolVLM's own classes, tiny and with random weights."""

from pathlib import Path

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from fastgrpo.data import digits
from fastgrpo.data.question import INSTRUCTION
from fastgrpo.folders import replacing

WIDTH, LAYERS, HEADS = 96, 3, 4
STOP, IMAGE = "<end_of_utterance>", "<image>"
TEMPLATE = (
    "{% for turn in messages %}{% for part in turn.content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>{% endfor %}"
)


def build(folder: Path) -> None:
    """Its tokens are bytes, the four tags, and one for the whole question, which never changes."""
    if folder.exists():
        return
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens([STOP, IMAGE, "<fake_token_around_image>", "<global-img>"])
    core.add_tokens(["<think>", "</think>", "<answer>", "</answer>", f"{digits.QUESTION}\n{INSTRUCTION}"])
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=STOP, pad_token=STOP)
    stop, image = map(core.token_to_id, (STOP, IMAGE))
    shape = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_attention_heads": HEADS}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": None, "pad_token_id": None, "eos_token_id": stop}
    config = tf.AutoConfig.for_model(
        "idefics3",
        text_config={"model_type": "llama", "num_hidden_layers": LAYERS, **shape, **tokens},
        vision_config={"image_size": digits.CELL * digits.ACROSS, "patch_size": digits.CELL, "num_hidden_layers": 1}
        | shape,
        **{"scale_factor": 1, "image_token_id": image, "pad_token_id": stop},
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = tf.AutoModelForImageTextToText.from_config(config)
    with replacing(folder) as draft:
        model.save_pretrained(draft)
        tf.Idefics3Processor(tf.Idefics3ImageProcessor(), tokenizer, chat_template=TEMPLATE).save_pretrained(draft)
