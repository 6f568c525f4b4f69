import json
import os
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tiny

from fastgrpo import demo
from fastgrpo.cli import main
from fastgrpo.cli.reference import reference
from fastgrpo.settings import TrainSettings


def run(*words):
    main([str(word) for word in words])


def test_from_a_warm_start_to_an_answer(model, classifier, tmp_path, capsys):
    data = ("--data", "builtin:shapes", "--limit", 6)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("steps = 5\nrollouts = 2\nmax-new-tokens = 9\n")
    run("sft", "--model", model("qwen2_5_vl"), *data, "--max-pixels", 10_000, "--out", tmp_path / "warm")
    run(
        "train",
        recipe,
        "--steps",
        2,
        "--model",
        tmp_path / "warm/model",
        *data,
        "--complexity-model",
        classifier,
        "--out",
        tmp_path / "fast",
    )
    printed = capsys.readouterr()
    assert printed.out.split() == [str(tmp_path / name / "model") for name in ("warm", "fast")]
    assert re.search(r"step 1/2 .* left", printed.err)
    config = tomllib.loads((tmp_path / "fast/config.toml").read_text())
    assert (config["steps"], config["rollouts"], config["schedule"]) == (2, 2, "slow-to-fast")
    run("train", tmp_path / "fast/config.toml")
    assert "already finished" in capsys.readouterr().err

    trained = ("--model", tmp_path / "fast/model", "--max-new-tokens", 5)
    run("eval", *trained, *data, "--rollouts", 2, "--out", tmp_path / "eval")
    assert re.search(r"all +6 +0.0 / +[1-5].\d", capsys.readouterr().out)
    run("grade", tmp_path / "eval/responses.jsonl")
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == tiny.lines(
        tmp_path / "eval/responses.jsonl"
    )
    tiny.noise(0).save(tmp_path / "a.png")
    run("ask", *trained, "--image", tmp_path / "a.png", "What is it?")
    assert capsys.readouterr().out.splitlines()[-1].startswith(tuple(f"({n} tokens" for n in range(1, 6)))


def test_the_demo_fills_its_folders_and_resumes(warm_model, classifier, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "TRAIN_QUESTIONS", 6)
    monkeypatch.setattr(demo, "TEST_QUESTIONS", 3)
    monkeypatch.setattr(demo, "TRAINING", {"steps": 2, "complexity_model": classifier})
    outputs = []
    for _ in range(2):
        run("demo", "--model", warm_model, "--out", tmp_path, "--seed", 3)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] and re.search("before +halfway +after", outputs[0])
    assert [len(tiny.lines(tmp_path / name / "responses.jsonl")) for name in ("before", "halfway", "after")] == [12] * 3


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["grade", "q.jsonl"], ["inspect", "q.jsonl"]])
def test_light_commands_do_not_import_torch(tmp_path, words):
    (tmp_path / "q.jsonl").write_text('{"question": "Half?", "answer": "0.5", "response": "It is 1/2."}')
    command = [sys.executable, "-X", "importtime", "-m", "fastgrpo", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "fastgrpo.settings" in done.stderr and not re.search(r"\| +torch\b", done.stderr)
    assert {"grade": '"correct": true', "inspect": '"images": []'}.get(words[0], "usage:") in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --model m --data d --out o --step 3", "Did you mean '--steps'"),
        ("train typo.toml --model m --data d --out o", "Unknown setting 'rolouts'. Did you mean 'rollouts'"),
        ("train --model m --data d --out o --learning-rate 1", "Did you mean '--lr'"),
        ("train absent.toml", "Cannot read absent.toml"),
        ("train --model m --data d", "--out is required"),
        ("train --model m --data d --out o --schedule quick", "'slow-to-fast'"),
        ("eval --model m --data absent.csv --out o", "no file or folder absent.csv"),
        ("eval --model ./absent --data builtin:charts --limit 1 --out o", "Cannot load the model './absent'"),
        ("eval --model m --data builtin:charts --limit 1 --out o --device abacus", "--device abacus"),
        ("ask --model m --image absent.png Why?", "does not exist"),
        ("trian", "invalid choice"),
    ],
)
def test_a_mistake_is_one_message_and_exit_2(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text("rolouts = 4")
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    printed = capsys.readouterr()
    assert message in printed.err and len(printed.err.splitlines()) == 1 and not printed.out


def test_the_papers_recipe_is_valid():
    settings = TrainSettings.resolve("recipes/paper.toml", data="questions.jsonl", out="run")
    assert (settings.questions, settings.rollouts, settings.step_count(18_000)) == (512, 8, 352)


def test_the_settings_page_is_current():
    assert Path("docs/settings.md").read_text() == reference(), "run `make docs`"


def test_with_no_network_a_missing_model_is_one_message():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        command = [sys.executable, "-m", "fastgrpo", "ask", "--model", "nobody/nothing", "Why?"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2 and "Cannot load the model 'nobody/nothing'" in message
