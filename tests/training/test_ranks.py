"""Real torchrun jobs on loopback, against the same jobs in one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import tomli_w
import torch
from safetensors.torch import load_file

import fastgrpo
from fastgrpo.settings import read_toml

VARIED = "tests/tiny.py:varied"
DYING = """
import os, pathlib, signal

def varied(group):
    pathlib.Path(__file__).with_name(f"pid-{os.getpid()}").touch()
    if os.environ.get("RANK") == "1" and pathlib.Path(__file__).with_name("run").joinpath("checkpoints").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return [sum(response.tokens) % 7 / 2 for response in group.responses]
"""
SEVERAL_JOBS = """
import json, sys, fastgrpo
for name, arguments, options in json.loads(sys.argv[1]):
    getattr(fastgrpo, name)(*arguments, **options)
"""


def launch(*words, processes=2, node=None, port=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = port or free.getsockname()[1]
    nodes = [] if node is None else ["--nnodes=2", f"--node-rank={node}"]
    where = ["--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={processes}", *nodes]
    command = [sys.executable, "-m", "torch.distributed.run", *where, *map(str, words)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True), port


def finished(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.terminate()
    assert process.returncode == 0, err[-6000:]
    return out


def recipe(options, path):
    path.write_text(tomli_w.dumps({key: str(v) if isinstance(v, Path) else v for key, v in options.items()}))
    return path


def assert_same_run(ours, theirs):
    for a, b in zip(*(tiny.lines(folder / "metrics.jsonl") for folder in (ours, theirs)), strict=True):
        timeless = [{k: float(v) for k, v in row.items() if "seconds" not in k and v is not None} for row in (a, b)]
        assert timeless[0] == pytest.approx(timeless[1], rel=2e-3, abs=2e-5)
    for path in theirs.glob("rollouts/*"):
        assert tiny.lines(ours / "rollouts" / path.name) == tiny.lines(path)
    start = load_file(Path(read_toml(theirs / "config.toml")["model"], "model.safetensors"))
    moved = [
        torch.cat([(weights[name] - start[name]).flatten() for name in start])
        for weights in (load_file(folder / "model/model.safetensors") for folder in (ours, theirs))
    ]
    assert (moved[0] - moved[1]).norm() < 0.02 * moved[1].norm()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Rows with and without an image in turn."""
    folder = tmp_path_factory.mktemp("data")
    rows = [{"question": f"Number {n}?", "answer": str(n % 2), "solution": "Hm." * (n + 1)} for n in range(7)]
    for n in range(0, 7, 2):
        tiny.noise(n).save(folder / f"{n}.png")
        rows[n]["image"] = f"{n}.png"
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "rows.jsonl")


@pytest.fixture(scope="module")
def both(data, model, warm_model, classifier, tmp_path_factory):
    """Each job's folder from two ranks, and from one. They share a launch, which is most of their time."""
    root = tmp_path_factory.mktemp("ranks")
    base = {"data": data, "max_pixels": 128 * 128, "precision": "fp32", "device": "cpu"}
    sampling = base | {"model": warm_model, "max_new_tokens": 24}
    train = sampling | {"complexity_model": classifier, "steps": 4, "questions": 5, "rollouts": 4, "lr": 1e-4}
    random = train | {"method": "grpo", "reward": VARIED, "steps": 2}
    jobs = {
        "fast": ("train", train | {"micro_batch_tokens": 400}),
        # One rank has the image and the other only text.
        "vision": ("train", random | {"model": model("qwen2_5_vl"), "train_vision": True, "limit": 2, "questions": 2}),
        # One rank has no group at all.
        "lora": ("train", random | {"lora_rank": 2, "questions": 1, "gradient_checkpointing": True}),
        "plain": ("train", random | {"model": model("gemma3"), "questions": 3, "rollouts": 2}),
        "sft": ("sft", base | {"model": model("qwen3_vl"), "steps": 3, "questions": 3}),
        "eval": ("evaluate", sampling),
        "tiered": ("evaluate", sampling | {"tiers": warm_model, "limit": 1}),
        "kept.jsonl": ("curate", sampling),
    }

    def calls(folder):
        for name, (function, options) in jobs.items():
            options = options | {"out": str(root / folder / name)}
            yield function, [options.pop("data")] if function == "curate" else [], options

    finished(launch("--no-python", sys.executable, "-c", SEVERAL_JOBS, json.dumps([*calls("two")]))[0])
    for function, arguments, options in calls("one"):
        getattr(fastgrpo, function)(*arguments, **options)
    return lambda name: (root / "two" / name, root / "one" / name)


@pytest.mark.parametrize("name", ["fast", "vision", "lora", "plain", "sft"])
def test_two_ranks_train_as_one_does(both, name):
    assert_same_run(*both(name))
    assert len({path.name[:11] for path in both(name)[0].glob("checkpoints/*/shard-*")}) == 2


@pytest.mark.parametrize("name", ["eval/responses.jsonl", "tiered/summary.json", "kept.jsonl"])
def test_two_ranks_evaluate_and_curate_as_one_does(both, name):
    two, one = (path.read_text() for path in both(name))
    assert two == one != ""


def test_two_nodes_go_on_from_one_process_and_sample_apart(options, data, tmp_path):
    run = options | {"data": data, "limit": 1, "method": "grpo", "reward": VARIED, "steps": 3, "lr": 1e-4}
    fastgrpo.train(**run | {"out": tmp_path / "whole"})
    fastgrpo.train(**run | {"steps": 1})
    command = ("-m", "fastgrpo", "train", recipe(run, tmp_path / "run.toml"))
    first, port = launch(*command, processes=1, node=0)
    second, _ = launch(*command, processes=1, node=1, port=port)
    assert [finished(first).strip(), finished(second)] == [str(run["out"] / "model"), ""]
    assert_same_run(run["out"], tmp_path / "whole")
    ours, theirs = tiny.lines(run["out"] / "rollouts/step-000002.jsonl")  # the same question, on each rank
    assert not {r["response"] for r in ours["responses"]} & {r["response"] for r in theirs["responses"]}


def test_a_rank_that_dies_ends_the_job_and_one_process_resumes_it(options, data, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    run = options | {"data": data, "method": "grpo", "reward": f"{tmp_path}/dying.py:varied", "lr": 1e-4}
    run |= {"steps": 3, "save_every": 1}
    job, _ = launch("-m", "fastgrpo", "train", recipe(run, tmp_path / "run.toml"))
    job.communicate(timeout=120)
    assert job.returncode != 0 and len(tiny.lines(run["out"] / "metrics.jsonl")) == 1
    pids = [path.name.removeprefix("pid-") for path in tmp_path.glob("pid-*")]
    assert len(pids) == 2 and not any(Path("/proc", pid).exists() for pid in pids)
    fastgrpo.train(**run)
    fastgrpo.train(**run | {"out": tmp_path / "whole"})
    assert_same_run(run["out"], tmp_path / "whole")
