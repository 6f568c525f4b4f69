"""The docs' commands and Python, run as they are written, in a folder where every name is a small local thing."""

import doctest
import json
import re
import shlex
import shutil
from pathlib import Path

import layouts
import pandas as pd
import pytest
import servers
import tiny

from fastgrpo.cli import main

PAGES = [Path("README.md").resolve(), *sorted(Path("docs").resolve().glob("*.md"))]
# What would need the hub or many minutes is given local data, or only checked.
ADDED = {"--benchmark all": "--data benchmarks --max-new-tokens 4", "fast-grpo study": "--dry-run"}


def blocks(language):
    return [code for page in PAGES for code in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)]


@pytest.fixture
def project(warm_model, model, classifier, tmp_path, monkeypatch):
    shutil.copytree("examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    stand_ins = {"HuggingFaceTB/SmolVLM-256M-Instruct": warm_model, "google/vit-base-patch16-224": classifier}
    stand_ins |= {f"Qwen/Qwen2.5-VL-{size}-Instruct": model("qwen2_5_vl") for size in ("3B", "7B")}
    for name, folder in stand_ins.items():
        shutil.copytree(folder, name)
    tiny.noise(0).save("cars.png")
    for name, ask in (("train", "Number 0?"), ("test", "Number 1?")):
        rows = [row | {"image": "cars.png", "question": ask} for row in tiny.rows(2)]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pd.DataFrame(rows).to_parquet("questions.parquet")
    Path("recipe.toml").write_text(next(code for code in blocks("toml") if code.startswith("model")))
    layouts.write_own(tmp_path / "benchmarks")


def test_the_commands_and_the_python_run(project):
    commands = [line for code in blocks("sh") for line in code.splitlines() if line.startswith("fast-grpo ")]
    assert len(commands) > 10
    with servers.scripted(lambda _: "perception") as judge:
        for command in sorted(commands, key=lambda command: "fast-grpo report" in command):
            command += "".join(f" {flags}" for part, flags in ADDED.items() if part in command)
            main(shlex.split(command.replace("http://localhost:8000/v1", judge.url), comments=True)[1:])
    assert Path("report.html").exists() and Path("kept.jsonl").exists()
    for code in blocks("python"):
        if code.startswith(">>>"):
            assert not doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(code, {}, "", "", 0)).failed
        else:
            exec(code, {})
    assert len(tiny.lines(Path("runs/mine/metrics.jsonl"))) == 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
