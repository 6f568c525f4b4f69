"""Every family, through sampling, scoring, an update and export."""

import pytest
import tiny
import torch
import transformers as tf

import fastgrpo
from fastgrpo import UserError
from fastgrpo.policy.packing import Completion


@pytest.mark.parametrize("family", tiny.FAMILIES + tiny.PLAIN + tiny.TEXT_ONLY)
def test_a_family_trains_and_exports(options, model, load, family, caplog):
    rows = [{"question": "What is 2 + 2?", "answer": "4"}]
    if family not in tiny.TEXT_ONLY:
        rows += [*tiny.rows(1), {"question": "<image> or <image>?", "answer": "1", "images": [tiny.noise(1)] * 2}]
    run = {"model": model(family), "data": rows, "questions": len(rows), "method": "grpo", "temperature": 0.8}
    trained = fastgrpo.train(**options | run | {"reward": tiny.varied, "rollouts": 3})
    first, second = tiny.lines(options["out"] / "metrics.jsonl")
    assert max(first["sampler_gap"], second["sampler_gap"]) < 1e-5
    assert first["kl"] == 0 < second["kl"]
    assert ("plain layout" in caplog.text) == (family in (*tiny.PLAIN, "gemma3_text"))

    # Plain transformers, with nothing of ours, against our own reading of the export and of the start.
    question = tiny.mixed_questions()[family in tiny.TEXT_ONLY]
    content = text = question.prompt().removeprefix("<image>")
    if question.images:
        content = [{"type": "image", "image": question.images[0].open()}, {"type": "text", "text": text}]
    inputs = tf.AutoProcessor.from_pretrained(trained).apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=True, return_dict=True,
        return_tensors="pt",
    )  # fmt: skip
    logits = tiny.model_class(family).from_pretrained(trained)(**inputs).logits[0, -1]
    for folder, same in ((trained, True), (model(family), False)):
        policy = load(str(folder))
        ours = policy.log_probs([Completion(policy.prompt(question), [n]) for n in range(9)], policy.distribution())
        assert torch.allclose(ours.diff(), logits[:9].diff(), atol=1e-4) == same


def test_a_packed_family_with_a_sliding_window_takes_the_plain_layout(tmp_path, load):
    window = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
    assert not load(tiny.build("qwen2_5_vl", tmp_path, **window)).packs


def test_a_text_only_model_refuses_images_by_row(options, model):
    with pytest.raises(UserError, match="row 1: has an image"):
        fastgrpo.train(**options | {"model": model("llama")})
