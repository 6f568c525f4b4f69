"""Real processes, stopped by real signals and a real limit on what they may write."""

import resource
import signal
import subprocess
import sys
import time

import pytest
import tiny
import tomli_w
import torch
from safetensors.torch import load_file

import fastgrpo
from fastgrpo import UserError


def metrics(folder):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in tiny.lines(folder / "metrics.jsonl")]


def assert_as_if_unbroken(run, whole):
    models = fastgrpo.train(**run), fastgrpo.train(**run | {"out": whole})
    assert metrics(run["out"]) == metrics(whole)
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in models), atol=0, rtol=0)


@pytest.fixture
def run(options):
    learning = {"method": "grpo", "reward": "tests/tiny.py:varied", "max_new_tokens": 6, "rollouts": 2, "questions": 1}
    return options | learning | {"data": "builtin:digits", "limit": 6, "steps": 30}


def test_signals_save_and_a_kill_loses_nothing(run, tmp_path):
    (tmp_path / "run.toml").write_text(tomli_w.dumps(run | {"out": str(run["out"])}))
    path, done = run["out"] / "metrics.jsonl", 0
    for number, every in ((signal.SIGINT, 100), (signal.SIGTERM, 100), (signal.SIGKILL, 1)):
        command = [sys.executable, "-m", "fastgrpo", "train", tmp_path / "run.toml", f"--save-every={every}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            while not path.exists() or path.read_text().count("\n") < done + 2:
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.005)
            with pytest.raises(UserError, match="Another job"):
                fastgrpo.train(**run)
            job.send_signal(number)
            said, done = job.stderr.read(), path.read_text().count("\n")
        if number != signal.SIGKILL:
            assert job.returncode == 128 + number and f"Saved step {done} of 30" in said and "Traceback" not in said
            assert (run["out"] / f"checkpoints/step-{done:06}").is_dir()
    assert done < 30
    assert_as_if_unbroken(run, tmp_path / "whole")


def test_no_room_for_a_checkpoint_keeps_the_last_one(run, tmp_path):
    fastgrpo.train(**run | {"steps": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(UserError, match="no room to write"):
            fastgrpo.train(**run | {"steps": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (run["out"] / "checkpoints").iterdir()] == ["step-000001"]
    assert_as_if_unbroken(run | {"steps": 2}, tmp_path / "whole")
