"""Adapters, 4-bit weights, and knowing beforehand what will fit."""

import tomllib

import pytest
import tiny
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

import fastgrpo
from fastgrpo import UserError
from fastgrpo.cli import main
from fastgrpo.data.reading import read_questions
from fastgrpo.policy import pages
from fastgrpo.policy.head import Distribution
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.loading import load_policy
from fastgrpo.policy.packing import Completion
from fastgrpo.settings import TrainSettings
from fastgrpo.training.custom_rewards import load_rewards
from fastgrpo.training.dry_run import memory_needed
from fastgrpo.training.reinforce import Reinforce

LEARNS = {"method": "grpo", "reward": tiny.varied, "lora_rank": 4}


def test_the_adapter_opens_in_peft_and_training_goes_on_from_it(options, tmp_path):
    merged = AutoModelForImageTextToText.from_pretrained(fastgrpo.train(**options | LEARNS))
    adapter = options["out"] / "adapter"
    base = AutoModelForImageTextToText.from_pretrained(options["model"])
    assert not torch.equal(
        base.get_decoder().layers[0].mlp.up_proj.weight, merged.get_decoder().layers[0].mlp.up_proj.weight
    )
    torch.testing.assert_close(
        PeftModel.from_pretrained(base, adapter).merge_and_unload().state_dict(), merged.state_dict()
    )

    further = fastgrpo.train(**options | LEARNS | {"model": adapter, "out": tmp_path / "further"})
    both = [load_policy(TrainSettings(**options | {"model": m})).model for m in (further, further.parent / "adapter")]
    torch.testing.assert_close(*(model.state_dict() for model in both))


def biases(model):
    return [layer.self_attn.v_proj.bias.data for layer in model.get_decoder().layers]


def unsettle_biases(model, _):
    for bias in biases(model):
        bias.normal_()


@pytest.mark.parametrize("extra", [{}, {"gradient_checkpointing": True, "precision": "bf16"}])
def test_four_bit_weights_train_and_export_as_they_were_trained(options, load, tmp_path, extra):
    options["model"] = tiny.build("idefics3", tmp_path / "model", edit=unsettle_biases, attention_bias=True)
    settings = TrainSettings(**options | LEARNS | extra | {"four_bit": True})
    settings.out.mkdir()
    run = Reinforce(load_policy(settings), read_questions(settings), settings, load_rewards([tiny.varied]))
    run.advance(2)
    assert run.metrics[0]["kl"] == 0 < run.metrics[1]["kl"] and run.metrics[1]["sampler_gap"] < 0.05
    stored = run.learner.policy.model.get_decoder().layers[0].mlp.up_proj.base_layer.weight
    assert stored.nbytes == 48 * 64 / 2

    def scores(policy):
        return policy.log_probs([Completion(policy.prompt(run.questions[0]), range(30))], policy.distribution())

    trained, close = scores(run.learner.policy), 0.03 if extra else 1e-5
    assert (scores(load(str(run.finish()))) - trained).abs().mean() < close
    assert (scores(load(options["model"])) - trained).abs().mean() > 0.05


def test_four_bit_layers_train_in_bf16_and_keep_their_biases_exact(options, tmp_path):
    folder = tiny.build("qwen2_5_vl", tmp_path / "model", edit=unsettle_biases)
    trained = fastgrpo.train(**options | LEARNS | {"model": folder, "four_bit": True, "precision": "bf16"})
    before, after = (biases(AutoModelForImageTextToText.from_pretrained(each)) for each in (folder, trained))
    assert all(map(torch.equal, before, after))
    assert all(step["sampler_gap"] < 0.05 for step in tiny.lines(options["out"] / "metrics.jsonl"))


def test_a_dry_run_prints_a_recipe_and_reads_no_weights(tmp_path, capsys):
    folder = tiny.build("qwen2_5_vl", tmp_path / "model")
    (tmp_path / "model/model.safetensors").unlink()
    main(f"train --model {folder} --data builtin:charts --limit 8 --out {tmp_path}/run --device cuda --dry-run".split())
    printed = capsys.readouterr().out
    assert TrainSettings(**tomllib.loads(printed)).steps == 2 and "# peak" in printed and "cuda" in printed
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("extra", [{}, {"lora_rank": 4}, {"train_vision": True, "precision": "bf16"}])
def test_the_estimate_counts_the_tensors_that_a_run_holds(options, tmp_path, extra):
    folder = tiny.build("qwen2_5_vl", tmp_path / "model", dtype=torch.bfloat16)
    settings = TrainSettings(**options | extra | {"model": folder})
    memory = memory_needed(settings, read_questions(settings))[1][1]
    learner = Learner(load_policy(settings), settings, needs_reference=True)
    held = set(learner.policy.model.parameters())
    assert memory.weights == sum(weight.nbytes for weight in held)
    assert memory.reference == sum(weight.nbytes for weight in set(learner._reference.model.parameters()) - held)
    assert memory.optimiser == sum(t.nbytes for name, t in learner.tensors().items() if not name.endswith("step"))


@pytest.mark.parametrize(
    ("owner", "name", "setting"),
    [(pages.Pool, "write", "--sample-batch"), (Distribution, "log_probs", "--micro-batch-tokens")],
)
def test_running_out_of_memory_names_the_setting(options, monkeypatch, owner, name, setting):
    monkeypatch.setattr(owner, name, lambda *_: torch.empty(2**58))
    with pytest.raises(UserError, match=f"Out of memory.*{setting}"):
        fastgrpo.train(**options)
