"""The update on fixed rollouts."""

import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, AutoProcessor

import fastgrpo
from fastgrpo.data.reading import read_questions
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.loading import load_policy
from fastgrpo.progress import Stopwatch
from fastgrpo.settings import TrainSettings
from fastgrpo.training.custom_rewards import load_rewards
from fastgrpo.training.reinforce import sampler_for
from fastgrpo.training.step import FastGrpo

# Placeholders and padding get no mass, so that masking them makes no difference to TRL, which does not.
UNMASKED = {tiny.SECOND_STOP: -40, "<image>": -40} | dict.fromkeys(range(282, 320), -40)


def nudge(model):
    """Move the language model off its reference, so that the KL term has a gradient."""
    rng = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for _, weight in sorted(model.get_decoder().layers.named_parameters()):
            weight += 0.05 * torch.randn(weight.shape, generator=rng)


def one_step(options, **overrides):
    """The step, and the gradient that it was about to apply."""
    settings = TrainSettings(**options | {"method": "grpo", "max_grad_norm": 1e9} | overrides)
    learner, gradient = Learner(load_policy(settings), settings, needs_reference=True), {}
    nudge(learner.policy.model)
    learner.optimizer.register_step_pre_hook(
        lambda *_: gradient.update({n: w.grad.clone() for n, w in learner.weights.items()})
    )
    method = FastGrpo(learner, sampler_for(learner, settings), settings, {}, load_rewards([tiny.varied]))
    return method.step(read_questions(settings)[:2], 1, 0.0, Stopwatch()), gradient


def flat(gradient):
    return torch.cat([gradient[name].flatten() for name in sorted(gradient)])


@pytest.mark.parametrize(("temperature", "beta", "stop"), [(1.0, 0.01, 4), (0.7, 5.0, 4), (1.0, 0.01, 9)])
def test_plain_grpo_has_the_loss_and_gradient_of_trl(options, tmp_path, monkeypatch, temperature, beta, stop):
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    folder = tiny.build("idefics3", tmp_path / "model", edit=tiny.favour(UNMASKED | {tiny.STOP: stop}))
    step, ours = one_step(options, model=folder, temperature=temperature, beta=beta)
    rollouts = [list(response.tokens) for group in step.groups for response in group.responses]
    assert len(set(map(len, rollouts))) > 1
    if stop == 9:  # so quick to stop that responses repeat, and we score each only once
        assert any(len({tuple(r.tokens) for r in group.responses}) < 4 for group in step.groups)

    theirs = {}

    class Capture(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            theirs.update({name: weight.grad.clone() for name, weight in model.named_parameters() if name in ours})

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    prompts = [group.prompt.ids.tolist() for group in step.groups for _ in group.responses]
    rows = [
        {"prompt": [{"role": "user", "content": "ours stands in"}], "image": group.question.images[0].open()}
        for group in step.groups
    ]
    trainer = GRPOTrainer(
        AutoModelForImageTextToText.from_pretrained(folder),
        reward_funcs=lambda **_: step.lesson.assessment.reward.flatten().tolist(),
        rollout_func=lambda *_: {"prompt_ids": prompts, "completion_ids": rollouts, "logprobs": None},
        train_dataset=Dataset.from_list(rows),
        processing_class=load_policy(TrainSettings(**options | {"model": folder})).prompter.processor,
        callbacks=[Capture()],
        args=GRPOConfig(
            output_dir=str(tmp_path / "trl"),
            loss_type="grpo",
            use_bias_correction_kl=False,
            beta=beta,
            temperature=temperature,
            num_generations=4,
            per_device_train_batch_size=8,
            max_steps=1,
            max_grad_norm=0,
            shuffle_dataset=False,
            bf16=False,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
        ),
    )
    nudge(trainer.model)
    loss = trainer.train().training_loss
    assert step.lesson.update.kl > 1e-5
    assert step.lesson.update.loss == pytest.approx(loss, rel=1e-3, abs=1e-6)
    assert (flat(ours) - flat(theirs)).norm() < 1e-3 * flat(theirs).norm()


def test_the_gradient_does_not_depend_on_the_micro_batches(options, tmp_path, monkeypatch):
    folder, passes, log_probs = (
        tiny.build("idefics3", tmp_path / "model", edit=tiny.favour({tiny.STOP: 1.5})),
        [],
        Learner.log_probs,
    )
    monkeypatch.setattr(Learner, "log_probs", lambda *args: passes.append(1) or log_probs(*args))
    gradients, counts = [], []
    for budget in (10_000, 700, 1):
        gradients.append(flat(one_step(options, model=folder, max_new_tokens=120, micro_batch_tokens=budget)[1]))
        counts.append(len(passes) - sum(counts))
    assert counts[:2] == [1, 2] and counts[2] >= 4
    for other in gradients[1:]:
        torch.testing.assert_close(other, gradients[0], atol=1e-5, rtol=0)


def weights(folder):
    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).state_dict()


def test_small_updates_to_a_bf16_checkpoint_are_not_rounded_away(options, tmp_path):
    folder, moved = tiny.build("idefics3", tmp_path / "model", dtype=torch.bfloat16), []
    for precision in ("fp32", "bf16"):
        run = options | {"model": folder, "out": tmp_path / precision, "precision": precision, "max_new_tokens": 8}
        trained = fastgrpo.train(**run | {"steps": 20, "lr": 1e-6, "method": "grpo", "reward": tiny.varied})
        moved.append((flat(weights(trained)) - flat(weights(folder))).norm().item())
    assert moved[0] > 1e-4 and moved[1] == pytest.approx(moved[0], rel=0.1)


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl", "gemma3"])
@pytest.mark.parametrize("train_vision", [False, True])
def test_only_the_trainable_weights_change(options, model, family, train_vision):
    run = options | {"model": model(family), "train_vision": train_vision, "reward": tiny.varied, "precision": "bf16"}
    before, after = weights(model(family)), weights(fastgrpo.train(**run))
    for name in (name for name in before if before[name].ndim > 1):
        frozen = not train_vision and any(part in name for part in ("vision", "connector", "visual", "projector"))
        assert torch.equal(before[name], after[name]) == frozen, name


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("extra", [{}, {"lora_rank": 4}, {"gradient_checkpointing": True, "train_vision": True}])
def test_kl_starts_at_zero_with_dropout_and_from_an_adapter(options, tmp_path, precision, extra):
    base = tiny.build("idefics3", tmp_path / "base", attention_dropout=0.5, dtype=torch.bfloat16)
    lora = LoraConfig(target_modules=["v_proj"], lora_dropout=0.5, init_lora_weights=False)
    get_peft_model(AutoModelForImageTextToText.from_pretrained(base), lora).save_pretrained(tmp_path / "adapter")
    run = options | extra | {"model": tmp_path / "adapter", "precision": precision, "reward": tiny.varied}
    trained = fastgrpo.train(**run)
    first, second = tiny.lines(options["out"] / "metrics.jsonl")
    assert first["kl"] == 0 and first["gc_kl"] == 0 and first["gc_advantage"] > 0
    assert second["kl"] is None  # the second half drops a random model's groups
    name = "model.text_model.layers.0.self_attn.v_proj.weight"
    assert (weights(trained)[name] - weights(base)[name]).abs().max() > 0.01  # the adapter, not one small step


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_export_is_the_trained_model_in_plain_transformers(options, lora_rank):
    settings = TrainSettings(**options | {"lora_rank": lora_rank, "method": "grpo", "max_pixels": 64 * 64})
    learner, question = Learner(load_policy(settings), settings, True), tiny.mixed_questions()[0]
    method = FastGrpo(learner, sampler_for(learner, settings), settings, {}, load_rewards([tiny.varied]))
    group = method.step([question], 1, 0.0, Stopwatch()).groups[0]
    assert method.step([question], 2, 0.0, Stopwatch()).lesson.update.kl > 0

    from fastgrpo.policy.packing import Completion

    trained = learner.policy.log_probs(
        [Completion(group.prompt, [token]) for token in (5, 6)], learner.policy.distribution()
    )
    learner.export(settings.out, 2)
    exported = settings.out / "model"
    processor = AutoProcessor.from_pretrained(exported, local_files_only=True)
    turn = {
        "role": "user",
        "content": [{"type": "image"}, {"type": "text", "text": question.prompt().removeprefix("<image>")}],
    }
    inputs = processor(
        text=processor.apply_chat_template([turn], add_generation_prompt=True),
        images=[question.images[0].open()],
        return_tensors="pt",
    )
    assert torch.equal(inputs["input_ids"][0], group.prompt.ids)
    gaps = [
        -AutoModelForImageTextToText.from_pretrained(folder)(**inputs).logits[0, -1, 5:7].diff().item()
        for folder in (exported, settings.model)
    ]
    assert gaps[0] == pytest.approx((trained[0] - trained[1]).item(), abs=1e-5) and abs(gaps[0] - gaps[1]) > 1e-3
    assert (
        load_policy(TrainSettings(**options | {"model": exported, "max_pixels": None})).prompter.max_pixels == 64 * 64
    )


def test_a_step_with_no_finite_gradient_is_skipped_and_counted(options, monkeypatch, caplog):
    log_probs = Learner.log_probs
    monkeypatch.setattr(Learner, "log_probs", lambda *args: log_probs(*args) * torch.nan)
    trained = fastgrpo.train(**options | {"method": "grpo", "reward": tiny.varied})
    assert [row["skipped"] for row in tiny.lines(options["out"] / "metrics.jsonl")] == [True, True]
    assert "Step 2 was skipped" in caplog.text
    start, end = (load_file(f"{folder}/model.safetensors") for folder in (options["model"], trained))
    assert torch.equal(flat(start), flat(end))
