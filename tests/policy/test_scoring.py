"""Packed scoring against transformers' own forward pass on one response at a time."""

import pytest
import tiny
import torch

from fastgrpo.policy import adapters, head
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.packing import Completion, deal, micro_batches
from fastgrpo.settings import SamplingSettings, SftSettings


def completions_for(policy, lengths=(1, 7, 150, 3, 2)):
    rng = torch.Generator().manual_seed(0)
    return [
        Completion(prompt, torch.randint(256, (length,), generator=rng).tolist())
        for prompt in map(policy.prompt, tiny.mixed_questions())
        for length in lengths
    ]


def plain_log_probs(model, policy, completion, temperature):
    inputs, tokens = dict(policy.prompter.inputs(completion.prompt.question)), torch.tensor([completion.tokens])
    tails = {"input_ids": tokens, "attention_mask": tokens**0, "mm_token_type_ids": tokens * 0}
    for name, tail in (tails | {"token_type_ids": tokens * 0}).items():
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], tail], 1)
    logits = model(**inputs).logits[0, -tokens.shape[1] - 1 : -1] / temperature
    logits = logits.index_fill(1, torch.tensor(policy.prompter.banned_tokens), -torch.inf)
    return logits.log_softmax(-1).gather(1, tokens.T)[:, 0]


def unsettle(*models):
    """Norms start at 1 and biases at 0, which would hide a mistake in their use."""
    for model in models:
        for name, weight in model.get_decoder().named_parameters():
            if weight.dim() == 1:
                weight.data += 0.2 * torch.randn(len(weight), generator=torch.Generator().manual_seed(len(name)))


@pytest.mark.parametrize(
    ("family", "checkpointing"),
    [*((family, True) for family in tiny.FAMILIES + tiny.PLAIN), ("idefics3", False), ("qwen3_vl", False)],
)
@pytest.mark.parametrize("budget", [10_000, 1], ids=["whole groups", "divided groups"])
def test_packed_log_probs_and_gradients_equal_plain_ones(model, load, family, checkpointing, budget):
    tuning = {"train_vision": True, "gradient_checkpointing": checkpointing, "micro_batch_tokens": budget}
    learner = Learner(load(model(family)), SftSettings(model="", data="", out="", **tuning), needs_reference=True)
    policy, plain = learner.policy, tiny.plain(model(family), learner.policy)
    unsettle(learner.policy.model, learner._reference.model, plain)
    lengths = (1, 400, 1, 7, 150, 3, 2)
    completions = completions_for(policy, lengths)
    distribution, rng = policy.distribution(SamplingSettings(temperature=0.7)), torch.Generator().manual_seed(1)
    for batch in learner.micro_batches(completions):
        reference, packed = learner.reference_log_probs(batch, distribution), learner.log_probs(batch, distribution)
        expected = torch.cat([plain_log_probs(plain, policy, each, 0.7) for each in batch.completions])
        torch.testing.assert_close((packed, reference), (expected, expected), atol=2e-5, rtol=0)
        weights = torch.randn(len(packed), generator=rng) / sum(lengths)
        learner.backward(batch, packed @ weights)
        (expected @ weights).backward()
    for name, weight in plain.named_parameters():
        expected = torch.zeros_like(weight) if weight.grad is None else weight.grad
        torch.testing.assert_close(learner.weights[name].grad, expected, atol=1e-5, rtol=1e-4, msg=name)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_adapters_give_the_log_probs_and_gradients_that_peft_does(model, load, checkpointing):
    settings = SftSettings(model="", data="", out="", lora_rank=4, gradient_checkpointing=checkpointing)
    learner, rng = Learner(load(model("qwen2_5_vl")), settings), torch.Generator().manual_seed(0)
    policy, plain = learner.policy, tiny.plain(model("qwen2_5_vl"), learner.policy)
    (batch,) = learner.micro_batches(completions := completions_for(policy, (7, 20)))
    before = torch.cat([plain_log_probs(plain, policy, each, 1) for each in completions])
    adapters.add_lora(plain, settings)
    for name, weight in learner.weights.items():
        plain.get_parameter(name).data.copy_(weight.data.normal_(std=0.1, generator=rng))
    after = torch.cat([plain_log_probs(plain, policy, each, 1) for each in completions])
    reference, ours = (
        score(batch, policy.distribution()) for score in (learner.reference_log_probs, learner.log_probs)
    )
    torch.testing.assert_close((reference, ours), (before, after), atol=2e-5, rtol=0)
    learner.backward(batch, ours.mean())
    after.mean().backward()
    for name, weight in learner.weights.items():
        assert (weight.grad - plain.get_parameter(name).grad).norm() < 1e-4 * weight.grad.norm()


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
@pytest.mark.parametrize("tuning", [{}, {"lora_rank": 4}, {"gradient_checkpointing": True}], ids=str)
def test_the_gradient_in_bf16_stays_near_that_in_fp32(model, load, family, tuning):
    def gradients(precision):
        learner = Learner(load(model(family), precision=precision), SftSettings(model="", data="", out="", **tuning))
        unsettle(learner.policy.model)
        for batch in learner.micro_batches(completions_for(learner.policy)):
            learner.backward(batch, learner.log_probs(batch, learner.policy.distribution()).mean())
        return [weight.grad for name, weight in learner.weights.items() if "lora_A" not in name]  # A's is 0 at first

    for quick, exact in zip(gradients("bf16"), gradients("fp32"), strict=True):
        assert 0 < (quick - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_gradient_checkpointing_keeps_far_less_for_the_backward_pass(model, load, family):
    def kept(checkpointing):
        settings = SftSettings(model="", data="", out="", gradient_checkpointing=checkpointing)
        learner, sizes = Learner(load(model(family)), settings), []
        batch = next(learner.micro_batches(completions_for(learner.policy)))
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            learner.log_probs(batch, learner.policy.distribution())
        return sum(sizes)

    assert kept(True) < kept(False) / 2


def test_a_divided_group_reads_its_prompt_once(model, load):
    learner = Learner(load(model()), SftSettings(model="", data="", out="", micro_batch_tokens=1))
    completions, rows = completions_for(learner.policy, [400] * 3)[:3], []
    learner.policy.model.get_decoder().norm.register_forward_hook(lambda _, __, out: rows.append(out.shape[1]))
    for batch in learner.micro_batches(completions):
        learner.backward(batch, learner.log_probs(batch, learner.policy.distribution()).sum())
    assert rows == [len(completions[0].prompt.ids), 399, 399, 399]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_row_scores_the_same_alone_and_in_a_shuffled_batch(model, load, family):
    policy = load(model(family))
    completions = [completions_for(policy, [9])[index] for index in (2, 0, 1)]
    alone = torch.cat([policy.log_probs([completion], policy.distribution()) for completion in completions])
    torch.testing.assert_close(policy.log_probs(completions, policy.distribution()), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_bf16_stays_near_fp32(model, load, family):
    exact, quick = load(model(family)), load(model(family), precision="bf16")
    a, b = (policy.log_probs(completions_for(policy), policy.distribution()) for policy in (exact, quick))
    assert 0 < (a - b).abs().mean() < 0.03


@pytest.mark.parametrize("kept", [0, 6000])
def test_the_chunked_head_equals_the_whole_one(monkeypatch, kept):
    monkeypatch.setattr(head, "KEPT_LOGITS", kept)
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 64 * 20)
    widths, adjust = [], Distribution.adjust
    monkeypatch.setattr(
        Distribution, "adjust", lambda self, x, *rest: widths.append(x.shape[1]) or adjust(self, x, *rest)
    )
    torch.manual_seed(0)
    hidden, weight = torch.randn(20, 8, requires_grad=True), torch.randn(300, 8, requires_grad=True)
    targets, offsets, upstream = torch.randint(130, 299, (20,)), torch.arange(20), torch.randn(20)
    banned = (3, *range(64, 128))  # a whole chunk among them
    chunked = Distribution(banned, (299,), 0.7, min_new_tokens=5).log_probs(hidden, weight, targets, offsets)

    forbidden = torch.zeros(20, 300, dtype=torch.bool)
    forbidden[:, banned] = forbidden[:5, 299] = True
    whole = (hidden @ weight.T / 0.7).masked_fill(forbidden, -torch.inf).log_softmax(-1)[offsets, targets]
    gradients = [torch.autograd.grad(each @ upstream, (hidden, weight)) for each in (chunked, whole)]
    torch.testing.assert_close((chunked, gradients[0]), (whole, gradients[1]), atol=1e-5, rtol=1e-5)
    assert max(widths) == 64 and sum(widths) == (300 if kept else 600)


def test_micro_batches_keep_to_the_budget_and_split_no_group_that_fits(model, load):
    policy = load(model())
    completions = [Completion(policy.prompt(tiny.mixed_questions()[1]), [0] * 50) for _ in range(64)]
    completions = [completion for completion in completions for _ in range(4)]
    group = len(completions[0].prompt.ids) + 200
    assert list(micro_batches(completions, 2 * group + 100)) == [slice(n, n + 8) for n in range(0, 256, 8)]
    assert list(micro_batches(completions[:5], group - 5)) == [slice(0, 3), slice(3, 4), slice(4, 5)]


def test_groups_are_dealt_whole_and_balanced_by_tokens(model, load):
    policy, question = load(model()), tiny.mixed_questions()[1]
    prompts = [(policy.prompt(question), length) for length in (100, 1900, 900, 1000)]
    completions = [Completion(prompt, [0] * length) for prompt, length in prompts for _ in range(2)]
    assert deal(completions, 10_000, 2) == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]
    assert deal(completions[:2], None, 2) == [[[0], [1]], []]


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "internvl", "llava_onevision"])
def test_a_lower_pixel_limit_gives_fewer_image_tokens(model, load, family):
    question = tiny.Question("1", "What?", "1", (tiny.picture(tiny.noise(0, (600, 600))),))
    counts = []
    for max_pixels in (64 * 64, 128 * 128, 256 * 256):
        policy = load(model(family), max_pixels=max_pixels)
        prompt = policy.prompt(question)
        counts.append(int((prompt.ids == policy.model.config.image_token_id).sum()))
        assert policy.features([prompt]).shape[1] == counts[-1]
    assert counts[0] < counts[1] < counts[2]
