"""Real processes, stopped by real signals and a real limit on what they may write."""

import multiprocessing
import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
import tiny
import tomli_w
import torch
from safetensors.torch import load_file

import fastgrpo
from fastgrpo import UserError


def assert_as_if_unbroken(run, whole):
    models = fastgrpo.train(**run), fastgrpo.train(**run | {"out": whole})
    assert tiny.metrics(run["out"]) == tiny.metrics(whole)
    rollouts = [{path.name: path.read_bytes() for path in out.glob("rollouts/*")} for out in (run["out"], whole)]
    assert rollouts[0] == rollouts[1]
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in models), atol=0, rtol=0)


def steps_in(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("metrics.jsonl"))


@pytest.fixture
def run(options):
    learning = {"method": "grpo", "reward": "tests/tiny.py:varied", "max_new_tokens": 6, "rollouts": 2, "questions": 1}
    return options | learning | {"data": "builtin:digits", "limit": 6, "steps": 30}


def test_signals_save_and_exit(run, tmp_path):
    (tmp_path / "run.toml").write_text(tomli_w.dumps(run | {"out": str(run["out"]), "save_every": 100}))
    done = 0
    for number in (signal.SIGINT, signal.SIGTERM):
        command = [sys.executable, "-m", "fastgrpo", "train", tmp_path / "run.toml"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            while steps_in(run["out"]) < done + 2:
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.005)
            with pytest.raises(UserError, match="Another job"):
                fastgrpo.train(**run)
            job.send_signal(number)
            said, done = job.stderr.read(), steps_in(run["out"])
        assert job.returncode == 128 + number and f"Saved step {done} of 30" in said and "Traceback" not in said
        assert (run["out"] / f"checkpoints/step-{done:06}").is_dir()
    assert_as_if_unbroken(run, tmp_path / "whole")


def test_twenty_kills_lose_nothing(run, warm_model, tmp_path):
    run |= {"model": warm_model, "method": "fast", "schedule": "fast-to-slow", "forecast": "neighbours"}
    run |= {"data": tiny.rows(6), "max_new_tokens": 24, "rollouts": 4, "questions": 2, "steps": 120, "save_every": 2}
    context, rng, out, saving = multiprocessing.get_context("forkserver"), random.Random(0), run["out"], 0
    context.set_forkserver_preload(["fastgrpo.api", "fastgrpo.training.reinforce", "fastgrpo.policy.loading", "tiny"])
    for kill in range(20):
        goal = steps_in(out) + rng.randint(1, 2)
        (job := context.Process(target=fastgrpo.api.train, kwargs=run)).start()
        while steps_in(out) < goal or (kill % 2 and not any(out.glob("checkpoints/.*.partial"))):
            assert job.is_alive()
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.005 if kill % 2 else 0.1))
        job.kill()
        job.join()
        assert job.exitcode == -signal.SIGKILL
        saving += any(out.glob("checkpoints/.*.partial"))
    assert saving >= 3
    assert_as_if_unbroken(run, tmp_path / "whole")
    assert [path.name for path in (out / "checkpoints").iterdir()] == ["step-000120"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_study_leaves_no_worker(model, tmp_path, number):
    train = {"data": "builtin:digits", "limit": 4, "steps": 9999, "save_every": 9999, "max_new_tokens": 4}
    study = {"model": model(), "jobs": 2, "train": train, "variants": {"grpo": {"method": "grpo"}}}
    (tmp_path / "s.toml").write_text(tomli_w.dumps(study | {"eval": {"data": "builtin:digits", "limit": 1}}))
    command = [sys.executable, "-m", "fastgrpo", "study", "s.toml", "--out", "out"]
    folders = [tmp_path / f"out/grpo/seed-{seed}/train" for seed in range(3)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        while not all(map(steps_in, folders[:2])):
            assert job.poll() is None, job.stderr.read()
            time.sleep(0.05)
        workers = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(number)
        said = job.communicate(timeout=60)[1]  # which ends only once no worker holds the pipe
    left = psutil.wait_procs(workers, timeout=3)[1]
    assert len(workers) >= 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in left)
    if number == signal.SIGTERM:
        assert job.returncode == 143 and "Traceback" not in said
        assert [len(list(folder.glob("checkpoints/step-*"))) for folder in folders] == [1, 1, 0]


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


def test_an_image_that_vanishes_is_named_and_the_run_resumes(run, tmp_path):
    def vanishing(group):
        if steps_in(run["out"]) == 1 and not (tmp_path / "moved").exists():
            (tmp_path / "images").rename(tmp_path / "moved")
        return tiny.varied(group)

    (tmp_path / "images").mkdir()
    rows = [row | {"image": str(tmp_path / f"images/{n}.png")} for n, row in enumerate(tiny.rows(4))]
    for n, row in enumerate(rows):
        tiny.noise(n).save(row["image"])
    run |= {"data": rows, "steps": 4, "save_every": 1, "reward": vanishing}
    with pytest.raises(UserError, match=r"no longer be read .*images/\d.png"):
        fastgrpo.train(**run)
    (tmp_path / "images").symlink_to(tmp_path / "moved")
    assert_as_if_unbroken(run, tmp_path / "whole")


def test_memory_stays_flat_and_the_folder_bounded(run):
    def watched(group):
        resident.append(psutil.Process().memory_info().rss)
        return tiny.varied(group)

    resident = []
    fastgrpo.train(**run | {"limit": 50, "steps": 50, "keep_rollouts": 4, "reward": watched})
    assert resident[-1] < 1.05 * resident[9]
    assert sorted(path.stem[-2:] for path in run["out"].glob("rollouts/*")) == ["01", "14", "27", "40"]
    assert len(list(run["out"].glob("previews/*"))) <= 4 and len(list(run["out"].glob("checkpoints/*"))) == 1
