import pytest
import tiny
import torch
from transformers import AutoModelForImageTextToText

from fastgrpo.policy.head import Distribution
from fastgrpo.policy.learner import Learner, MicroBatch
from fastgrpo.policy.packing import Completion
from fastgrpo.policy.sampler import Request, sample
from fastgrpo.settings import SamplingSettings, SftSettings

ENDS_SOMETIMES = tiny.favour({tiny.STOP: 2.0, tiny.SECOND_STOP: 2.0})


def draw(policy, seed=0, repeats=1, **options):
    requests = [Request(q, (seed, n)) for n, q in enumerate(tiny.mixed_questions() * repeats)]
    settings = SamplingSettings(**{"rollouts": 4, "max_new_tokens": 70} | options)
    return sorted(sample(policy, requests, settings), key=lambda draft: draft.index)


def tokens(drafts):
    return [each.tokens for draft in drafts for each in draft.samples]


@pytest.mark.parametrize("family", tiny.FAMILIES + tiny.PLAIN)
def test_greedy_sampling_equals_generate(model, load, family):
    policy = load(model(family))
    plain = tiny.plain(model(family), policy)
    for draft in draw(policy, rollouts=1, max_new_tokens=40):
        inputs = policy.prompter.inputs(draft.prompt.question)
        expected = plain.generate(**inputs, max_new_tokens=40, suppress_tokens=list(policy.prompter.banned_tokens))
        assert draft.samples[0].tokens == expected[0, len(draft.prompt.ids) :].tolist()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_sampling_and_training_agree_on_log_probs(tmp_path, load, family):
    policy = load(tiny.build(family, tmp_path, edit=None if family == "qwen2_5_vl" else ENDS_SOMETIMES))
    learner = Learner(policy, SftSettings(model="", data="", out="", gradient_checkpointing=True))
    options = {"temperature": 0.7, "min_new_tokens": 3}
    drafts = draw(policy, repeats=2, sample_batch=9, **options)
    completions = [Completion(draft.prompt, each.tokens) for draft in drafts for each in draft.samples]
    batch = MicroBatch(list(range(len(completions))), completions)
    scored = learner.log_probs(batch, policy.distribution(SamplingSettings(**options)))
    sampled = torch.tensor([value for draft in drafts for each in draft.samples for value in each.log_probs])
    torch.testing.assert_close(scored.detach(), sampled, atol=1e-4, rtol=0)


def test_samples_depend_on_the_seed_and_not_on_the_batch(tmp_path, load):
    policy = load(tiny.build("idefics3", tmp_path, edit=ENDS_SOMETIMES))
    together = tokens(draw(policy, repeats=2))
    assert len({len(each) for each in together}) > 8
    assert tokens(draw(policy, repeats=2, sample_batch=6)) == together
    assert tokens(draw(policy, repeats=2, seed=1)) != together


def test_the_batch_refills_and_each_prompt_is_read_once(tmp_path, load):
    policy, widths, images = load(tiny.build("idefics3", tmp_path, edit=ENDS_SOMETIMES)), [], []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: widths.append(ids[0].numel()))
    policy.model.model.connector.register_forward_hook(lambda _, tiles, __: images.append(len(tiles[0])))
    drafts = draw(policy, repeats=3, sample_batch=8)
    steps = [width for width in widths if width <= 8]
    assert sum(widths) - sum(steps) == sum(len(draft.prompt.ids) for draft in drafts)
    assert sum(steps) == sum(len(each) - 1 for each in tokens(drafts))  # no ended response is fed again
    in_waves = sum(max(map(len, tokens(drafts[n : n + 2]))) - 1 for n in range(0, 9, 2))
    assert len(steps) < in_waves
    assert images == [1, 1, 1, 1]  # each tile once, though each question came three times


def test_placeholders_are_never_sampled_however_likely(tmp_path, load):
    policy = load(tiny.build("qwen3_vl", tmp_path, edit=tiny.favour(dict.fromkeys(tiny.QWEN_TOKENS, 30))))
    placeholders = policy.prompter.tokenizer.convert_tokens_to_ids(tiny.QWEN_TOKENS)
    inputs = policy.prompter.inputs(tiny.mixed_questions()[1])
    assert AutoModelForImageTextToText.from_pretrained(tmp_path)(**inputs).logits[0, -1].argmax() in placeholders
    sampled = {token for each in tokens(draw(policy)) for token in each}
    assert not sampled & set(placeholders) and max(sampled) < len(policy.prompter.tokenizer)


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
def test_the_checkpoints_sampling_settings_are_ignored(tmp_path, model, load, family):
    def narrow(model, _):
        model.generation_config.update(do_sample=True, top_k=1, top_p=0.01, repetition_penalty=2.0)

    assert tokens(draw(load(tiny.build(family, tmp_path, edit=narrow)))) == tokens(draw(load(model(family))))


def test_every_declared_stop_token_ends_a_response_and_is_kept(tmp_path, load):
    policy = load(tiny.build("idefics3", tmp_path, edit=tiny.favour({tiny.STOP: 4.0, tiny.SECOND_STOP: 4.0})))
    tokenizer = policy.prompter.tokenizer
    stops = set(tokenizer.convert_tokens_to_ids([tiny.STOP, tiny.SECOND_STOP]))
    assert tokenizer.pad_token_id in stops
    drafts = draw(policy, max_new_tokens=200)
    assert {each[-1] for each in tokens(drafts)} == stops
    assert not any(stops & set(each[:-1]) for each in tokens(drafts))
    completions = [Completion(draft.prompt, each.tokens) for draft in drafts for each in draft.samples]
    assert len(policy.log_probs(completions, policy.distribution())) == sum(map(len, tokens(drafts)))
    assert {len(each) for each in tokens(draw(policy, min_new_tokens=20, max_new_tokens=20))} == {20}


def test_tokens_are_drawn_as_often_as_they_are_likely():
    logits, count = torch.tensor([9.0, 0.0, 1.0, 2.0, 9.0]), 10_000
    uniforms = torch.arange(1, count + 1) / count
    drawn, _ = Distribution((0, 4), (), 0.5).draw(logits.repeat(count, 1), torch.zeros(count), uniforms)
    expected = torch.tensor([0, *torch.tensor([0.0, 2.0, 4.0]).softmax(0), 0])
    torch.testing.assert_close(drawn.bincount(minlength=5) / count, expected, atol=2e-4, rtol=0)


def test_a_template_that_opens_the_think_tag_still_earns_the_format_reward(tmp_path, load):
    from fastgrpo.grading import is_formatted

    tiny.build("idefics3", tmp_path)
    template = tmp_path / "chat_template.jinja"
    template.write_text(template.read_text().replace("assistant:{% endif", "assistant: <think>{% endif"))
    prompter = load(str(tmp_path)).prompter
    written = prompter.response_tokens("<think>One.\nTwo.</think>\n<answer>3</answer>")
    assert prompter.tokenizer.decode(written).startswith("One.")
    assert is_formatted(prompter.response_text(written))


def test_the_real_smolvlm_answers_as_generate_does(load):
    from fastgrpo.data.tasks import generate

    name, question = "HuggingFaceTB/SmolVLM-256M-Instruct", next(generate("tables", "test", 0))
    policy = load(name, max_pixels=256 * 256)
    (draft,) = sample(policy, [Request(question, (0,))], SamplingSettings(max_new_tokens=12))
    plain = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    expected = plain.generate(**policy.prompter.inputs(question), max_new_tokens=12)
    assert draft.samples[0].tokens == expected[0, len(draft.prompt.ids) :].tolist()
    assert policy.prompter.tokenizer.decode(policy.prompter.response_tokens("7")) == " 7<end_of_utterance>"


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_decoding_uses_every_norm_bias_and_adapter(model, load, family, lora_rank):
    learner = Learner(load(model(family)), SftSettings(model="", data="", out="", lora_rank=lora_rank))
    rng, policy = torch.Generator().manual_seed(0), learner.policy
    for weight in learner.weights.values():  # many start at 0 or 1
        weight.data += 0.1 * torch.randn(weight.shape, generator=rng)
    drafts = draw(policy, rollouts=2, max_new_tokens=6)
    completions = [Completion(draft.prompt, each.tokens) for draft in drafts for each in draft.samples]
    sampled = torch.tensor([value for draft in drafts for each in draft.samples for value in each.log_probs])
    torch.testing.assert_close(policy.log_probs(completions, policy.distribution()), sampled, atol=1e-4, rtol=0)
