"""One trainer's half of `step.py`, which starts this file with a JSON description of the work."""

import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import workloads
from resident import peak_gb
from workloads import LR, Case


def ours(job, case, out):
    """Through the command line, from a file of questions."""
    from fastgrpo.cli import main
    from fastgrpo.policy import sampler
    from fastgrpo.policy.model import Policy
    from fastgrpo.settings import flag

    if not job.save:
        mock.patch("fastgrpo.training.checkpoints.save").start()
        mock.patch("fastgrpo.policy.learner.Learner.export").start()
    os.environ["FASTGRPO_CACHE"] = str(out / "cache")  # image complexity is computed, not remembered
    encode, extend, encoding, planned, lengths = Policy._features, sampler._extend, [], {}, cycle(case.lengths())

    def timed_encode(*arguments):
        began = time.perf_counter()
        features = encode(*arguments)
        encoding.append(time.perf_counter() - began)
        return features

    def extend_as_planned(under_way, logits, distribution, prompter, settings):
        extend(under_way, logits, distribution, prompter, settings)
        for sample, _ in under_way:
            if len(sample.tokens) == (planned.get(sample) or planned.setdefault(sample, next(lengths))):
                sample.end(prompter)

    Policy._features, sampler._extend = timed_encode, extend_as_planned if case.uneven else extend
    with (out / "rows.jsonl").open("w") as file:
        for number, row in enumerate(case.rows()):
            record = {"question": row.text, "answer": row.answer, "solution": row.solutions[-1]}
            for picture in row.images:
                (out / record.setdefault("image", f"{number}.png")).write_bytes(picture.read())
            print(json.dumps(record), file=file)
    options = {"model": job.model, "data": out / "rows.jsonl", "out": out / "run", "precision": job.precision}
    options |= {"steps": case.steps, "questions": case.questions, "lora_rank": case.lora_rank, "lr": LR}
    options["max_pixels"] = case.side**2
    if not case.sft:
        options |= {"rollouts": case.rollouts, "min_new_tokens": case.tokens, "max_new_tokens": case.tokens}
        options |= {"schedule": "none", "reward": f"{workloads.__file__}:varied", "complexity": job.complexity}
    flags = [f"{flag(key)}={value}" for key, value in options.items()] + ["--train-vision"] * case.train_vision
    main(["sft" if case.sft else "train", *flags])
    steps = [json.loads(line) for line in (out / "run/metrics.jsonl").read_text().splitlines()]
    assert case.sft or all(step["kept"] == case.questions for step in steps)
    timed, phases = steps[case.warm_up :], {}
    if not case.sft:
        # Each question's features are asked for in three passes, in step order.
        phases["vision"] = sum(encoding[len(encoding) * case.warm_up // case.steps :]) / len(timed)
        for phase in ("sample", "reference", "update", "optimiser"):
            phases[phase] = statistics.mean(step[f"seconds_{phase}"] for step in timed)
        phases["sample"] -= phases["vision"]
    return steps, phases


def trl(job, case, out):
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

    steps = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_, **__):
            self.began = time.perf_counter()

        def on_step_end(self, *_, **__):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            steps.append({"seconds": time.perf_counter() - self.began})
            self.began = time.perf_counter()

        def on_log(self, *_, logs, **__):
            if "grad_norm" in logs:
                steps[-1].update(grad_norm=logs["grad_norm"], length=logs.get("completions/mean_length"))

    dtype = getattr(torch, job.trl_weights)
    kind = AutoModelForImageTextToText if case.images else AutoModelForCausalLM
    model = kind.from_pretrained(job.model, dtype=dtype)
    if case.images and not case.train_vision:
        for part in model.model.children():
            part.requires_grad_(part is model.get_decoder())
    tiles = {"size": {"longest_edge": case.side}} if job.model == workloads.MODEL else {}
    processor = AutoProcessor.from_pretrained(job.model, **tiles)
    rows = [
        {"prompt": [{"role": "user", "content": row.prompt().removeprefix("<image>")}]}
        | ({"completion": [{"role": "assistant", "content": row.worked_responses()[-1]}]} if case.sft else {})
        | ({"image": row.images[0].open()} if case.images else {})
        for row in case.rows()
    ]
    parts = {"train_dataset": Dataset.from_list(rows), "processing_class": processor, "callbacks": [Clock()]}
    if case.lora_rank:
        linears = {module for module in model.get_decoder().modules() if isinstance(module, torch.nn.Linear)}
        names = [name for name, module in model.named_modules() if module in linears]
        parts["peft_config"] = LoraConfig(r=case.lora_rank, lora_alpha=2 * case.lora_rank, target_modules=names)
    options = {"output_dir": str(out), "max_steps": case.steps, "learning_rate": LR, "gradient_checkpointing": False}
    options |= {"bf16": job.precision == "bf16", "use_cpu": not torch.cuda.is_available()}
    options |= {"logging_steps": 1, "save_strategy": "no", "report_to": "none"}
    if case.sft:
        config = SFTConfig(**options, per_device_train_batch_size=case.questions, max_length=None)
        SFTTrainer(model, args=config, **parts).train()
        return steps, {}

    def stop_as_planned(ids, scores):
        due = torch.tensor(case.lengths()) == 1 + ids.shape[1] - widths.setdefault(len(steps), ids.shape[1])
        scores[due] = -torch.inf
        scores[due, getattr(processor, "tokenizer", processor).eos_token_id] = 0
        return scores

    if case.uneven:
        widths, model.generate = {}, partial(model.generate, logits_processor=[stop_as_planned])
    # A sampled image placeholder would crash TRL's next forward pass.
    placeholders = [token for name in ("image", "video") if (token := getattr(model.config, f"{name}_token_id", None))]
    config = GRPOConfig(
        **options,
        num_generations=case.rollouts,
        per_device_train_batch_size=job.trl_batch,
        gradient_accumulation_steps=case.questions * case.rollouts // job.trl_batch,
        max_completion_length=case.tokens,
        generation_kwargs={"min_new_tokens": case.tokens, "suppress_tokens": placeholders or None},
        cache_implementation=job.trl_cache,
        beta=0.01,
        loss_type="grpo",
        use_bias_correction_kl=False,
        model_init_kwargs={"dtype": dtype},
    )
    GRPOTrainer(
        model,
        lambda completions, **_: [workloads.reward(turns[0]["content"]) for turns in completions],
        config,
        **parts,
    ).train()
    return steps, {}


if __name__ == "__main__":
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    case = Case(**job.case)
    with tempfile.TemporaryDirectory() as folder:
        steps, phases = {"ours": ours, "trl": trl}[job.side](job, case, Path(folder))
    assert len(steps) == case.steps and all(step["grad_norm"] > 0 for step in steps), steps
    assert case.sft or all(step["length"] == statistics.mean(case.lengths()) for step in steps), steps
    peak = peak_gb()
    if (torch := sys.modules["torch"]).cuda.is_available():
        peak = torch.cuda.max_memory_reserved() / 1e9
    seconds = [step["seconds"] for step in steps[case.warm_up :]]
    Path(job.result).write_text(json.dumps({"seconds": seconds, "peak_gb": peak, "phases": phases}))
