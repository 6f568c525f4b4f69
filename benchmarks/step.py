"""Time one training step of fast-grpo beside TRL's GRPOTrainer, on the same work and the same machine.

Each side runs in a process of its own, so that its peak memory is its own. The workload and the
latest figures are in docs/performance.md.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from unittest import mock

from fastgrpo.data.tasks import generate

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS, ROLLOUTS, LR = 4, 8, 1e-6


def questions(steps):
    """One question a picture, so that no step meets an image twice."""
    return list(islice(generate("charts", "train", seed=0), 0, 3 * QUESTIONS * steps, 3))


def reward(text):
    """Varies within every group, so that no gradient is zero."""
    return zlib.crc32(text.encode()) / 2**32


def run_ours(args, out):
    import fastgrpo

    if not args.save:
        mock.patch("fastgrpo.training.checkpoints.save").start()
        mock.patch("fastgrpo.policy.learner.Learner.export").start()

    def varied(group):
        return [reward(response.text) for response in group.responses]

    os.environ["FASTGRPO_CACHE"] = str(out / "cache")  # image complexity is computed, not remembered
    rows = [{"question": q.text, "answer": q.answer, "image": q.images[0].read()} for q in questions(args.steps)]
    fastgrpo.train(
        model=args.model,
        data=rows,
        out=out / "run",
        steps=args.steps,
        questions=QUESTIONS,
        rollouts=ROLLOUTS,
        min_new_tokens=args.tokens[0],
        max_new_tokens=args.tokens[0],
        max_pixels=512 * 512,
        lr=LR,
        schedule="none",
        reward=varied,
        precision=args.precision,
        complexity=args.complexity,
    )
    steps = [json.loads(line) for line in (out / "run/metrics.jsonl").read_text().splitlines()]
    assert all(step["kept"] == QUESTIONS for step in steps)
    phases = [key for key in steps[0] if key.startswith("seconds_")]
    return steps, {
        key.removeprefix("seconds_"): statistics.mean(s[key] for s in steps[args.warm_up :]) for key in phases
    }


def run_trl(args, out):
    import torch
    from datasets import Dataset
    from transformers import AutoModelForImageTextToText, AutoProcessor, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    steps = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.began = time.perf_counter()

        def on_step_end(self, *_, **__):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            steps.append({"seconds": time.perf_counter() - self.began})

        def on_log(self, *_, logs, **__):
            if "grad_norm" in logs:
                steps[-1].update(grad_norm=logs["grad_norm"], length=logs["completions/mean_length"])

    dtype = getattr(torch, args.trl_weights)
    model = AutoModelForImageTextToText.from_pretrained(args.model, dtype=dtype)
    for part in model.model.children():
        part.requires_grad_(part is model.get_decoder())
    one_tile = {"size": {"longest_edge": 512}} if args.model == MODEL else {}
    rows = [
        {"prompt": [{"role": "user", "content": q.prompt().removeprefix("<image>")}], "image": q.images[0].open()}
        for q in questions(args.steps)
    ]
    placeholders = [token for kind in ("image", "video") if (token := getattr(model.config, f"{kind}_token_id", None))]
    config = GRPOConfig(
        output_dir=str(out),
        max_steps=args.steps,
        num_generations=ROLLOUTS,
        per_device_train_batch_size=args.trl_batch[0],
        gradient_accumulation_steps=QUESTIONS * ROLLOUTS // args.trl_batch[0],
        max_completion_length=args.tokens[0],
        # A sampled image placeholder would crash TRL's next forward pass.
        generation_kwargs={"min_new_tokens": args.tokens[0], "suppress_tokens": placeholders},
        learning_rate=LR,
        beta=0.01,
        loss_type="grpo",
        use_bias_correction_kl=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": dtype},
        bf16=args.precision == "bf16",
        use_cpu=not torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    GRPOTrainer(
        model,
        reward_funcs=lambda completions, **_: [reward(turns[0]["content"]) for turns in completions],
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoProcessor.from_pretrained(args.model, **one_tile),
        callbacks=[Clock()],
    ).train()
    return steps, {}


def measure(args):
    """Run one side here, and write what it took to `args.result`."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        steps, phases = {"ours": run_ours, "trl": run_trl}[args.side](args, Path(out))
        total = time.perf_counter() - began
    assert len(steps) == args.steps
    assert all(step["length"] == args.tokens[0] and step["grad_norm"] > 0 for step in steps), steps
    seconds = [step["seconds"] for step in steps[args.warm_up :]]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if (torch := sys.modules["torch"]).cuda.is_available():
        peak = torch.cuda.max_memory_reserved()
    result = {"seconds": seconds, "one_off": total - sum(seconds), "peak_gb": peak / 1e9, "phases": phases}
    args.result.write_text(json.dumps(result))


def spawn(side, tokens, args, **changes):
    """What the side took, or None if it failed, as a batch that is too large does."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        options = (
            vars(args) | {"side": side, "tokens": tokens, "result": result, "trl_batch": args.trl_batch[0]} | changes
        )
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        failed = subprocess.run([sys.executable, __file__, *flags], stdout=sys.stderr).returncode
        return None if failed else json.loads(result.read_text())


def compare(args):
    import torch

    from fastgrpo.policy.hardware import Hardware

    hardware = Hardware.choose("auto", args.precision)
    args.precision = "bf16" if hardware.dtype == torch.bfloat16 else "fp32"
    args.trl_weights = args.trl_weights or str(hardware.dtype).removeprefix("torch.")
    print(f"{hardware}, {torch.get_num_threads()} threads; TRL with {args.trl_weights} weights")
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl")), end="\n\n")
    print("| Tokens | Trainer | Seconds a step (range) | One-off seconds | Peak GB | Speed-up |")
    print("|---|---|---|---|---|---|")
    notes = []
    for tokens in args.tokens:
        sides = {f"TRL, batch {n}": spawn("trl", tokens, args, trl_batch=n) for n in args.trl_batch}
        fastest = min((statistics.mean(side["seconds"]) for side in sides.values() if side), default=float("nan"))
        sides["fast-grpo"] = spawn("ours", tokens, args)
        for name, side in sides.items():
            if not side:
                print(f"| {tokens} | {name} | failed | | | |")
                continue
            if phases := ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in side["phases"].items()):
                notes.append(f"{name}, seconds at {tokens} tokens: {phases}")
            mean = statistics.mean(side["seconds"])
            print(
                f"| {tokens} | {name} | {mean:.1f} ({min(side['seconds']):.1f}-{max(side['seconds']):.1f}) "
                f"| {side['one_off']:.0f} | {side['peak_gb']:.1f} "
                f"| {fastest / mean:.1f}x |",
                flush=True,
            )
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--complexity", default="both", help="texture needs no classifier, and so no network")
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 256], help="response lengths")
    parser.add_argument("--steps", type=int, default=2, help="steps on each side")
    parser.add_argument("--warm-up", type=int, default=0, help="of those, how many count as one-off work")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    parser.add_argument("--trl-weights", choices=["bfloat16", "float32"], help="default: as the precision")
    parser.add_argument("--trl-batch", type=int, nargs="+", default=[4], help="responses in a backward pass of TRL")
    parser.add_argument("--save", type=int, default=1, help="0 skips our checkpoint and export, 52 GB at 3B")
    parser.add_argument("--side", choices=["ours", "trl"], help=argparse.SUPPRESS)
    parser.add_argument("--result", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (measure if arguments.side else compare)(arguments)
