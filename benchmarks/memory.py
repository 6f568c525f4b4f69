"""The estimate of `train --dry-run` beside the measured peak of one step. Further flags go to `train`."""

import argparse
import sys
import tempfile

import torch
from resident import peak_gb

from fastgrpo.cli import main
from fastgrpo.data.reading import read_questions
from fastgrpo.settings import TrainSettings
from fastgrpo.training.dry_run import memory_needed

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tokens", default="64", help="length of every response")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as out:
        fixed = ["--model", "HuggingFaceTB/SmolVLM-256M-Instruct", "--data", "builtin:charts", "--limit", "12"]
        fixed += ["--steps", "1", "--method", "grpo", "--min-new-tokens", args.tokens, "--max-new-tokens", args.tokens]
        main(["train", *fixed, "--out", out, *flags])
        on_host = peak_gb()
        settings = TrainSettings.resolve(f"{out}/config.toml")
        hardware, estimates = memory_needed(settings, read_questions(settings))
    measured = on_host if hardware.on_cpu else torch.cuda.max_memory_reserved() / 1e9
    print(f"{' '.join(flags)}: estimated {estimates[1].peak / 1e9:.1f} GB, measured {measured:.1f} GB")
    print(estimates[1], file=sys.stderr)
