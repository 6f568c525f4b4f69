"""Against a stand-in that speaks vLLM 0.36's routes, and samples from the weights it is sent with transformers."""

import math
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import servers
import tiny
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import fastgrpo
from fastgrpo import UserError

RESETS = ["/reset_prefix_cache", "/reset_mm_cache", "/reset_encoder_cache"]


@contextmanager
def stand_in(folder, mode="processed_logprobs", shift=0.0, own_pixels=False):
    server, lock = SimpleNamespace(calls=[], model=None), threading.Lock()
    processor = AutoProcessor.from_pretrained(folder)

    def complete(body):
        inputs = processor.apply_chat_template(
            body["messages"], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt",
            processor_kwargs={} if own_pixels else body["mm_processor_kwargs"],
        )  # fmt: skip
        torch.manual_seed(body["seed"])
        output = server.model.generate(
            **inputs,
            **{key: body[key] for key in ("temperature", "top_k", "top_p", "repetition_penalty")},
            **{"do_sample": True, "output_scores": True, "return_dict_in_generate": True},
            num_return_sequences=body["n"],
            max_new_tokens=body["max_completion_tokens"],
            eos_token_id=body["stop_token_ids"],
            suppress_tokens=[int(token) for token in body["logit_bias"]],
        )
        choices, scores = [], torch.stack(output.scores, 1).log_softmax(-1)
        for row, tokens in enumerate(output.sequences[:, -scores.shape[1] :].tolist()):
            end = next((n + 1 for n, token in enumerate(tokens) if token in body["stop_token_ids"]), len(tokens))
            content = [{"logprob": scores[row, n, tokens[n]].item() + shift} for n in range(end)]
            choices.append({"token_ids": tokens[:end], "logprobs": {"content": content}})
        return {"choices": choices, "prompt_token_ids": inputs["input_ids"][0].tolist()}

    def respond(path, body, _):
        with lock:
            server.calls.append(path := path.partition("?")[0])
            if path == "/collective_rpc" and body["method"] == "reload_weights":
                server.model = AutoModelForImageTextToText.from_pretrained(body["kwargs"]["weights_path"])
                return 200, {"results": [None]}
            if path == "/v1/chat/completions":
                return 200, complete(body)
            return 200, {
                "/server_info": {"vllm_config": {"model_config": {"logprobs_mode": mode, "dtype": "torch.float32"}}},
                "/v1/models": {"data": [{"id": folder}]},
                **dict(zip(RESETS, ({"success": True}, None, None), strict=True)),
            }[path]

    with servers.serving(respond) as server.url:
        yield server


@pytest.fixture
def run(options, model):
    data = [*tiny.rows(1), {"question": "Why?", "answer": "1"}]
    data[0]["image"] = tiny.noise(0, (300, 300))
    return options | {"model": model("qwen2_5_vl"), "data": data, "method": "grpo", "reward": tiny.varied}


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_each_step_samples_from_new_weights_and_empty_caches(run, lora_rank):
    with stand_in(run["model"]) as server:
        fastgrpo.train(**run, vllm=server.url, lora_rank=lora_rank, temperature=0.7)
    assert server.calls[2:] == ["/collective_rpc", *RESETS, "/v1/chat/completions", "/v1/chat/completions"] * 2
    second = tiny.lines(run["out"] / "metrics.jsonl")[1]
    assert second["sampler_gap"] < 1e-5 < second["kl"]  # stale weights would be as far off as the reference is
    assert not (run["out"] / ".vllm-weights").exists()


def test_the_gap_is_logged_and_corrected_up_to_the_cap(run, tmp_path, caplog):
    rows = []
    for shift in (0.0, 0.5, -3.0):
        with stand_in(run["model"], shift=shift) as server:
            fastgrpo.train(**run | {"out": tmp_path / str(shift), "steps": 1}, vllm=server.url)
        rows += tiny.lines(tmp_path / str(shift) / "metrics.jsonl")
    assert [row["sampler_gap"] for row in rows] == pytest.approx([0, 0.5, 3], abs=1e-4)
    assert [row["grad_norm"] / rows[0]["grad_norm"] for row in rows] == pytest.approx([1, math.exp(-0.5), 2], rel=1e-3)
    assert "Sampling and the loss disagree" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"own_pixels": True}, r"row 1: vLLM made \d+ prompt tokens"), ({"mode": "raw_logprobs"}, "--logprobs-mode")],
)
def test_a_server_that_would_spoil_the_loss_is_refused(run, fault, message):
    with stand_in(run["model"], **fault) as server, pytest.raises(UserError, match=message):
        fastgrpo.train(**run, vllm=server.url)
