"""Small random models in each family's real classes, and small data for them."""

import io
import json

import numpy as np
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from fastgrpo.data import Question
from fastgrpo.data.images import Picture

FAMILIES = ("idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "internvl", "llava_onevision")  # packed
PLAIN = ("gemma3", "qwen3_5", "llava")  # sliding windows, linear attention, and one of which we know nothing
TEXT_ONLY = ("llama", "qwen3", "gemma3_text")
STOP, SECOND_STOP = "<|end|>", "<|endoftext|>"
SMOL_TOKENS = ["<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>"]
SMOL_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
INTERN_TOKENS = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<image>"}
INTERN_TOKENS |= {"video_token": "<video>"}
GEMMA_TOKENS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {% if turn.content is string %}{{ turn.content }}{% else %}"
    "{% for part in turn.content %}{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|end|>\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def tokenizer_with(special):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    named = special if isinstance(special, dict) else {}
    core.add_special_tokens([STOP, SECOND_STOP, *(named.values() or special)])
    core.add_tokens(["<think>", "</think>", "<answer>", "</answer>"])
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=STOP, pad_token=STOP, extra_special_tokens=named)


def build(family, folder, *, edit=None, dtype=torch.float32, **text_options):
    """Save a model and its processor. `edit(model, tokenizer)` may change them first."""
    make, special = MAKERS[family]
    tokenizer = tokenizer_with(special)
    token = tokenizer.convert_tokens_to_ids
    text = {"vocab_size": 320, "hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
    text |= {"bos_token_id": None, "pad_token_id": None, "eos_token_id": token(STOP), **text_options}
    config, processor = make(family, text, tokenizer)
    torch.manual_seed(0)
    model = model_class(family).from_config(config)
    model.generation_config.eos_token_id = [token(STOP), token(SECOND_STOP)]
    with torch.no_grad():
        model.lm_head.weight.normal_(std=0.15)
        if family == "gemma3":  # it starts at zero, which would hide the images
            model.model.multi_modal_projector.mm_input_projection_weight.normal_(std=0.3)
        if edit:
            edit(model, tokenizer)
    model.to(dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def model_class(family):
    return tf.AutoModelForCausalLM if family in TEXT_ONLY else tf.AutoModelForImageTextToText


def plain(folder, policy):
    """The model as transformers runs it, under the policy's pixel limit."""
    model = tf.AutoModelForImageTextToText.from_pretrained(folder)
    model.config.image_grid_pinpoints = getattr(policy.model.config, "image_grid_pinpoints", None)
    return model


def _smol(family, text, tokenizer):
    config = tf.AutoConfig.for_model(
        family,
        text_config={"model_type": "llama", **text},
        vision_config={"image_size": 128, "patch_size": 16, **VISION},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    options = {"image_seq_len": 16, "chat_template": TEMPLATE.replace("IMAGE", "<image>")}
    if family == "idefics3":
        return config, tf.Idefics3Processor(tf.Idefics3ImageProcessor(), tokenizer, **options)
    return config, tf.SmolVLMProcessor(tf.SmolVLMImageProcessor(), tokenizer, tf.SmolVLMVideoProcessor(), **options)


def _qwen(family, text, tokenizer):
    start, image, end, video = tokenizer.convert_tokens_to_ids(QWEN_TOKENS)
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 48}
    text["rope_parameters"] = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [text.get("head_dim", 12) // 6] * 3,
    }
    if family == "qwen2_5_vl":
        vision |= {"patch_size": 14, "fullatt_block_indexes": [1]}
        processor, videos = tf.Qwen2_5_VLProcessor, tf.Qwen2VLVideoProcessor()
    elif family == "qwen2_vl":
        vision = {"depth": 2, "embed_dim": 16, "hidden_size": 48, "num_heads": 2, "patch_size": 14}
        processor, videos = tf.Qwen2VLProcessor, tf.Qwen2VLVideoProcessor()
    else:
        vision |= {"patch_size": 16, "deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
        text.setdefault("head_dim", 12)
        processor, videos = tf.Qwen3VLProcessor, tf.Qwen3VLVideoProcessor()
    if family == "qwen3_5":
        del vision["deepstack_visual_indexes"]
        text |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 48}
        text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    config = tf.AutoConfig.for_model(
        family,
        text_config=text,
        vision_config=vision,
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
        tie_word_embeddings=family == "qwen2_5_vl",
    )
    images = tf.Qwen2VLImageProcessor(patch_size=vision["patch_size"])
    template = TEMPLATE.replace("IMAGE", "".join(QWEN_TOKENS[:3]))
    return config, processor(images, tokenizer, videos, chat_template=template)


def _internvl(family, text, tokenizer):
    config = tf.InternVLConfig(
        text_config={"model_type": "qwen2", **text},
        vision_config={"image_size": 64, "patch_size": 16, **VISION},
        **{"image_seq_length": 4, "image_token_id": tokenizer.context_image_token_id, "tie_word_embeddings": False},
    )
    images, template = tf.GotOcr2ImageProcessor(size={"height": 64, "width": 64}), TEMPLATE.replace("IMAGE", "<image>")
    return config, tf.InternVLProcessor(images, tokenizer, tf.InternVLVideoProcessor(), 4, template)


def _llava(family, text, tokenizer):
    image, video = tokenizer.convert_tokens_to_ids(["<image>", "<video>"])
    vision, size = {"image_size": 64, "patch_size": 16, **VISION}, {"height": 64, "width": 64}
    options = {"chat_template": TEMPLATE.replace("IMAGE", "<image>"), "vision_feature_select_strategy": "full"}
    config = tf.AutoConfig.for_model(
        family,
        text_config={"model_type": "qwen2", **text},
        vision_config={"model_type": "siglip_vision_model", "vision_use_head": False, **vision},
        **{"image_token_index": image, "video_token_index": video, "tie_word_embeddings": False},
        **{"vision_feature_select_strategy": "full", "vision_feature_layer": -1},
    )
    if family == "llava":
        return config, tf.LlavaProcessor(tf.SiglipImageProcessor(size=size), tokenizer, patch_size=16, **options)
    images, videos = tf.LlavaOnevisionImageProcessor(size=size), tf.LlavaOnevisionVideoProcessor()
    return config, tf.LlavaOnevisionProcessor(images, tokenizer, videos, num_image_tokens=16, **options)


def _gemma(family, text, tokenizer):
    text |= {"head_dim": 12, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
    if family == "gemma3_text":
        return _text_only(family, text | {"final_logit_softcapping": 2.0}, tokenizer)
    config = tf.Gemma3Config(
        text_config=text,
        vision_config={"image_size": 64, "patch_size": 16, "vision_use_head": False, **VISION},
        **{f"{name}_index": getattr(tokenizer, f"{name}_id") for name in GEMMA_TOKENS},
        mm_tokens_per_image=4,
    )
    images, template = (
        tf.Gemma3ImageProcessor(size={"height": 64, "width": 64}),
        TEMPLATE.replace("IMAGE", "<start_of_image>"),
    )
    return config, tf.Gemma3Processor(images, tokenizer, template, image_seq_length=4)


def _text_only(family, text, tokenizer):
    tokenizer.chat_template = TEMPLATE
    return tf.AutoConfig.for_model(family, **text), tokenizer


MAKERS = {
    **dict.fromkeys(("idefics3", "smolvlm"), (_smol, SMOL_TOKENS)),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"), (_qwen, QWEN_TOKENS)),
    **dict.fromkeys(("llava", "llava_onevision"), (_llava, ["<image>", "<video>"])),
    **dict.fromkeys(("gemma3", "gemma3_text"), (_gemma, GEMMA_TOKENS)),
    **dict.fromkeys(("llama", "qwen3"), (_text_only, [])),
    "internvl": (_internvl, INTERN_TOKENS),
}


def favour(logits):
    """An edit that moves some tokens' logits by about these amounts, whatever the context."""

    def edit(model, tokenizer):
        model.get_input_embeddings().weight[:, 0] = 5.0  # the first feature is then always large
        model.lm_head.weight[:, 0] = 0
        for token, shift in logits.items():
            model.lm_head.weight[token if isinstance(token, int) else tokenizer.convert_tokens_to_ids(token), 0] = (
                shift / 6
            )

    return edit


def classifier(folder):
    torch.manual_seed(0)
    config = tf.ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
        num_labels=10,
        initializer_range=0.5,
    )
    tf.ViTForImageClassification(config).save_pretrained(folder)
    tf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)


def noise(seed, size=(90, 70)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def picture(image, kind="PNG", **options):
    content = encoded(image, kind, **options)
    return Picture.check(lambda: content)


def mixed_questions():
    """With one, no and three images, of different sizes."""
    three = tuple(picture(noise(seed, (60 + 30 * seed, 64))) for seed in (1, 2, 3))
    return [
        Question("one", "What is shown?", "1", (picture(noise(0)),)),
        Question("none", "What is 2 + 2?", "4"),
        Question("three", "Is <image> like <image> or like <image>?", "2", three),
    ]


def film(path, colours, frames_each=5, codec="libx264"):
    """A video at ten frames a second that shows each colour in turn."""
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, width=96, height=64)
        for colour in colours:
            for _ in range(frames_each):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (96, 64), colour))))
        container.mux(stream.encode())
    return path


def rows(count):
    return [
        {"question": f"Number {n}?", "answer": str(n % 2), "image": encoded(noise(n)), "solution": "Hm."}
        for n in range(count)
    ]


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def varied(group):
    """A reward that differs within a group, so that even a random model has a gradient."""
    return [sum(response.tokens) % 7 / 2 for response in group.responses]


def metrics(folder):
    """Without the timings, which no two runs share."""
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in lines(folder / "metrics.jsonl")]
