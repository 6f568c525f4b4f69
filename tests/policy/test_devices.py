"""The paths that only a GPU takes, against those of the CPU in fp32.

Without a GPU, plain computations stand in for the two CUDA calls, which tests all the index arithmetic.
"""

from itertools import pairwise

import pytest
import tiny
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import varlen

from fastgrpo.policy import graphs
from fastgrpo.policy.attention import attend_block
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.packing import Completion
from fastgrpo.policy.sampler import Request, sample
from fastgrpo.settings import SamplingSettings, SftSettings

GPU = torch.cuda.is_available()
FAMILIES = ("idefics3", "qwen2_5_vl", "qwen3_vl")


def wide(family, folder, **options):
    """Flash attention takes heads whose width is a multiple of 8."""
    return tiny.build(family, folder, num_attention_heads=2, num_key_value_heads=1, head_dim=24, **options)


def plain_varlen(query, key, value, query_starts, key_starts, most_queries, most_keys, scale, window_size, enable_gqa):
    assert (most_queries, most_keys) == (query_starts.diff().max(), key_starts.diff().max())
    assert window_size == (-1, 0) and (query_starts[-1], key_starts[-1]) == (len(query), len(key))
    outputs = []
    for (q0, q1), (k0, k1) in zip(pairwise(query_starts.tolist()), pairwise(key_starts.tolist()), strict=True):
        mask = torch.ones(q1 - q0, k1 - k0, dtype=torch.bool).tril((k1 - k0) - (q1 - q0))
        outputs.append(attend_block(query[q0:q1], key[k0:k1], value[k0:k1], mask, scale))
    return torch.cat(outputs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("budget", [10_000, 1], ids=["whole groups", "divided groups"])
def test_variable_length_attention_gives_the_same_log_probs_and_gradients(tmp_path, load, family, monkeypatch, budget):
    def scored(**hardware):
        learner = Learner(load(folder, **hardware), SftSettings(model="", data="", out="", micro_batch_tokens=budget))
        prompts = map(learner.policy.prompt, tiny.mixed_questions())
        batch = [Completion(prompt, list(range(n, 2 * n))) for prompt in prompts for n in (1, 7, 120, 3, 120, 120)]
        log_probs = []
        for part in learner.micro_batches(batch):
            log_probs.append(learner.log_probs(part, learner.policy.distribution()))
            learner.backward(part, log_probs[-1].mean())
        return torch.cat(log_probs).detach().cpu(), torch.cat(
            [w.grad.flatten() for w in learner.weights.values()]
        ).cpu()

    folder, calls, real = wide(family, tmp_path), [], varlen.varlen_attn if GPU else plain_varlen
    expected = scored()
    monkeypatch.setattr(varlen, "varlen_attn", lambda *args, **options: calls.append(1) or real(*args, **options))
    if not GPU:
        monkeypatch.setattr(Hardware, "has_flash_attention", True)
    for ours, theirs in zip(scored(device="cuda", precision="bf16") if GPU else scored(), expected, strict=True):
        assert (ours - theirs).norm() < (0.05 if GPU else 1e-5) * theirs.norm()
    assert len(calls) > 6 if budget == 1 else len(calls) == 2  # one a layer and pass


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_replayed_decoding_samples_the_same(tmp_path, load, family, monkeypatch):
    def drawn(**options):
        requests = [Request(question, (n,)) for n, question in enumerate(tiny.mixed_questions() * 2)]
        settings = SamplingSettings(rollouts=3, max_new_tokens=40, sample_batch=12, **options)
        drafts = sorted(sample(policy, requests, settings), key=lambda draft: draft.index)
        return [each for draft in drafts for each in draft.samples]

    def traced(work):  # as a recording does, a trace bakes in every host value, and refuses to read a tensor's
        return make_fx(work)()

    folder = wide(family, tmp_path, edit=None if family == "qwen2_5_vl" else tiny.favour({tiny.STOP: 1.5}))
    policy, recordings, record = load(folder, device="cuda" if GPU else "cpu"), [], graphs.record if GPU else traced
    monkeypatch.setattr(graphs, "record", lambda work: recordings.append(1) or record(work))
    monkeypatch.setattr(graphs, "DEVICES", ("cuda", "cpu"))
    expected, replayed = drawn(cuda_graphs=False), drawn()
    assert [each.tokens for each in replayed] == [each.tokens for each in expected]
    torch.testing.assert_close(*([each.log_probs for each in run] for run in (replayed, expected)), atol=1e-4, rtol=0)
    assert 0 < len(recordings) < max(len(each.tokens) for each in expected) / 2


def test_dynamic_rope_samples_without_a_recording(tmp_path, load, monkeypatch):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}  # as InternVL3 has
    policy = load(wide("internvl", tmp_path, rope_parameters=rope), device="cuda" if GPU else "cpu")
    monkeypatch.setattr(graphs, "DEVICES", ("cuda", "cpu"))
    monkeypatch.setattr(graphs, "record", lambda work: pytest.fail("recorded"))
    settings = SamplingSettings(min_new_tokens=4, max_new_tokens=4)
    (draft,) = sample(policy, [Request(tiny.mixed_questions()[0], (0,))], settings)
    assert len(draft.samples[0].tokens) == 4


@pytest.mark.skipif(not GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("extra", [{}, {"cuda_graphs": False}, {"lora_rank": 4}, {"lora_rank": 4, "four_bit": True}])
def test_a_run_on_the_gpu_scores_what_it_sampled(options, tmp_path, extra):
    import fastgrpo

    run = {"model": wide("qwen2_5_vl", tmp_path / "model"), "device": "cuda", "precision": "auto", "method": "grpo"}
    fastgrpo.train(**options | run | extra | {"reward": tiny.varied})
    first, second = tiny.lines(options["out"] / "metrics.jsonl")
    assert first["kl"] == 0 < second["kl"] and second["sampler_gap"] < 0.05
