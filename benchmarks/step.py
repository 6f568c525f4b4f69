"""Time training steps of fast-grpo beside TRL's, on the same work and the same machine.

Each side runs in a process of its own, so that its peak memory is its own. The workloads and the
latest figures are in docs/performance.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import mean

import torch
from arithmetic import peak_flops, step_flops
from workloads import CASES, MODEL, TEXT_MODEL, Case

from fastgrpo.policy.hardware import Hardware


def spawn(**job):
    """What the side took, or None if it failed, as a batch that is too large does."""
    with tempfile.TemporaryDirectory() as folder:
        result, began = Path(folder, "result.json"), time.perf_counter()
        command = [sys.executable, Path(__file__).with_name("trainers.py"), json.dumps(job | {"result": str(result)})]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            return None
        return json.loads(result.read_text()) | {"whole": time.perf_counter() - began}


def cells(side):
    if not side:
        return "failed"
    seconds = side["seconds"]
    spread = f" ({min(seconds):.1f}-{max(seconds):.1f})" * (len(seconds) > 1)
    return f"{mean(seconds):.1f}{spread}, {side['peak_gb']:.1f} GB, {side['whole']:.0f} s in all"


def shares(phases, flops, peak):
    """Each phase's seconds, and its arithmetic as a share of what the machine could do in them."""
    phases, flops = phases | {"all": sum(phases.values())}, flops | {"all": sum(flops.values())}
    each = [f"{name} {seconds:.2f} s, {flops[name] / seconds / peak:.0%}" for name, seconds in phases.items()]
    return f"of {peak / 1e9:,.0f} GFLOP/s: {'; '.join(each)}"


def compare(args):
    hardware = Hardware.choose("auto", args.precision)
    args.precision = "bf16" if hardware.dtype == torch.bfloat16 else "fp32"
    args.trl_weights = args.trl_weights or str(hardware.dtype).removeprefix("torch.")
    print(f"{hardware}, {torch.get_num_threads()} threads; TRL with {args.trl_weights} weights")
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl")), end="\n\n")
    print("| Case | TRL: batch, cache | TRL: seconds a step | fast-grpo | Speed-up | Whole process |")
    print("|---|---|---|---|---|---|")
    changes = {key: value for key in ("steps", "warm_up") if (value := getattr(args, key)) is not None}
    profiles = []
    for name in CASES if args.cases == ["all"] else args.cases:
        case = replace(Case(tokens=int(name)) if name.isdigit() else CASES[name], **changes)
        job = vars(args) | {"case": vars(case), "model": args.model if case.images else TEXT_MODEL}
        peak = peak_flops(hardware)
        ours = spawn(**job, side="ours")
        if ours and name.isdigit():
            profiles.append((name, case, ours["phases"], max(peak, peak_flops(hardware))))
        for batch, cache in product(args.trl_batch, args.trl_cache):
            theirs = spawn(**job | {"trl_batch": batch, "trl_cache": cache}, side="trl")
            ratios = "|"
            if ours and theirs:
                ratios = (
                    f"{mean(theirs['seconds']) / mean(ours['seconds']):.1f}x | {theirs['whole'] / ours['whole']:.1f}x"
                )
            print(f"| {name} | {batch}, {cache} | {cells(theirs)} | {cells(ours)} | {ratios} |", flush=True)
    for name, case, phases, peak in profiles:
        print(f"\n{name} tokens, {shares(phases, step_flops(args.model, case), peak)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"response lengths, any of {', '.join(CASES)}, or all"
    parser.add_argument("--cases", nargs="+", default=["64", "256"], help=names)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--complexity", default="both", help="texture needs no classifier, and so no network")
    parser.add_argument("--steps", type=int, help="steps on each side, in place of the case's own")
    parser.add_argument("--warm-up", type=int, help="of those, how many are not timed")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    parser.add_argument("--trl-weights", choices=["bfloat16", "float32"], help="default: as the precision")
    parser.add_argument("--trl-batch", type=int, nargs="+", default=[4], help="responses in a backward pass of TRL")
    parser.add_argument("--trl-cache", nargs="+", default=["dynamic"], help="static has a GPU compile TRL's decoding")
    parser.add_argument("--save", type=int, default=1, help="0 skips our checkpoint and export, 52 GB at 3B")
    compare(parser.parse_args())
