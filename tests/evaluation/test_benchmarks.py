import json
from typing import get_args

import layouts
import pyarrow
import pyarrow.parquet
import pytest
import servers
import tiny

import fastgrpo
from fastgrpo import UserError
from fastgrpo.cli import main
from fastgrpo.evaluation.benchmarks import BENCHMARKS, verdict
from fastgrpo.evaluation.benchmarks.loading import questions_of
from fastgrpo.settings import BenchmarkName, EvalSettings


@pytest.fixture
def own(tmp_path):
    return layouts.write_own(tmp_path / "data")


def posed(name, **options):
    return questions_of(EvalSettings(model="m", out="o", benchmark=name, **options))


def test_all_of_them_make_the_papers_two_tables(own, tmp_path, capsys):
    assert set(get_args(BenchmarkName)) == set(BENCHMARKS)
    with servers.scripted(layouts.right_reply) as server:
        main(f"eval --benchmark all --data {own} --model m --endpoint {server.url} --out {tmp_path}/out".split())
    *_, accuracy, tokens = capsys.readouterr().out.split("\n\n")
    assert accuracy.splitlines()[2].split() == [
        "out",
        "100.0",
        "100.0*",
        "100.0*",
        "100.0",
        "100.0",
        "100.0",
        "100.0*",
        "100.0",
        "100.0",
    ]
    assert "Rule-only" in accuracy and tokens.splitlines()[1].split()[-1] == "Mean"
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    parts = summary["benchmarks"]
    assert summary["questions"] == 31 and len(summary["mean_of"]) == 7
    assert parts["wemath"]["aggregates"] == {"strict": 1, "loose": 1}
    assert list(parts["mathvista"]["breakdowns"]["skills"]) == ["add", "read"]
    assert fastgrpo.regrade(tmp_path / "out") == summary
    for name in BENCHMARKS:  # the file alone is enough to grade again
        main(["grade", str(path := tmp_path / "out" / name / "responses.jsonl")])
        assert list(map(json.loads, capsys.readouterr().out.splitlines())) == tiny.lines(path)


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if name != "mm-math"])
def test_the_hubs_layout_gives_the_same_questions(name, own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where `datasets` finds a folder of the repository's name first
    table = pyarrow.Table.from_pylist([layouts.on_the_hub(name, row) for row in layouts.ROWS[name]])
    for source in BENCHMARKS[name].hub:
        repository, split = source.split("@")
        (folder := tmp_path / repository.partition(":")[0]).mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(table, folder / f"{split}.parquet")
    files = "data_files: [{split: testmini, path: testmini.parquet}]"
    (folder / "README.md").write_text(f"---\nconfigs: [{{config_name: testmini, {files}}}]\n---\n")
    hub, local = (
        [(q.id, q.prompt(), q.answer, q.images[0].digest) for q in posed(name, data=d)] for d in ([], own / name)
    )
    assert hub == local


def test_prompts(own):
    def prompts(name, **options):
        return [question.prompt() for question in posed(name, data=own / name, **options)]

    assert prompts("mmvet") == ["<image>What is it?"] and prompts("mathvista") == ["<image>Hint: count."]
    assert "61" not in prompts("geometry3k")[0] and "<think>" in prompts("geometry3k")[0]
    assert prompts("mathvision")[1].endswith("letter.\nCount.\n(A) 6\n(B) 7\n(C) 8\n(D) 9\n(E) 10")
    assert prompts("mathverse", prompt="training")[0].startswith("<image>Find x.\n(A) 6\n(B) 7\nWork through")
    assert [q.id for q in posed("dynamath", data=own / "dynamath", limit=11)] == [f"3-{n}" for n in range(1, 11)] + [
        "5-1"
    ]
    with pytest.raises(UserError, match="line 1: has no 'question', as MathVision has"):
        posed("mathvision", data=own / "geometry3k")


CHOICES = ["red", "green", "blue"]
INTEGER, FLOAT = {"answer_type": "integer"}, {"answer_type": "float", "precision": 1.0}


@pytest.mark.parametrize(
    ("name", "answer", "extra", "right", "wrong"),
    [
        ("mathvision", "\\sqrt{2}", {}, ["\\boxed{1.41}", "\\boxed{2} no, \\boxed{x=1.414}"], ["\\boxed{1.4}", "1.41 or 2"]),
        ("mathvision", "(1,0.5)", {}, ["The answer is (1, 1/2)."], ["\\boxed{[1,0.5]}", "\\boxed{9^{9^{9^9}}}"]),
        ("mathvision", "B", {"choices": CHOICES}, ["\\boxed{(B)}", "<answer>green</answer>"], ["<think>\\boxed{B}</think>"]),
        ("mathvista", "2", {"facts": INTEGER}, ["2.9", "There are two cats.", "<answer>2 cm</answer>"], ["3", "1e999", ""]),
        ("mathvista", "1.3", {"facts": FLOAT}, ["1.26", "It is about 1.30."], ["1.24"]),
        ("mathvista", "red", {"choices": CHOICES}, ["A", "(a)", "rad", ""], ["(B) green", "The answer is C."]),
        ("mm-math", "\\pm 2", {}, ["\\boxed{-2}, \\boxed{2}", "\\boxed{2, -2.01}"], ["\\boxed{2}", "\\boxed{2, 2}"]),
        ("mm-math", "35^\\circ", {}, ["\\boxed{35}", "<answer>0.35</answer>"], ["\\boxed{35.02}", "no idea"]),
        ("mm-math", "y=2x+1", {}, ["\\boxed{2y-4x=2}"], ["\\boxed{y=2x}", "\\boxed{1.5y=3x+1.5}"]),
        ("mm-math", "(1,\\sqrt{4}]", {}, ["\\boxed{(1, 2]}"], ["\\boxed{(1, 2)}"]),
        ("mm-math", "(x+1)^2", {}, ["\\boxed{x^2+2x+1}"], ["\\boxed{x^2+1}"]),
        ("wemath", "B", {}, ["Answer: A. No. <Answer>: <<B>>", "<answer>(B)</answer>"], ["Answer: C, not B", ""]),
        ("dynamath", "6.2832", {"facts": FLOAT}, ['{"short answer": "2π"}', "It is 6.283."], ['{"short answer": 6.28}']),
        ("dynamath", "A", {"facts": {"answer_type": "multiple choice"}}, ['{"short answer": "(A) Yes"}'], ["The answer is B"]),
        ("dynamath", "CE", {"facts": {"answer_type": "text"}}, ['{"short answer": "edge CE"}'], ['{"short answer": "C"}']),
        ("mmvet", "-1<AND>5<OR>none", {}, ["5 and -1", "None."], ["15 and -1.5"]),
    ],
)  # fmt: skip
def test_official_rules(name, answer, extra, right, wrong):
    row = {"benchmark": name, "answer": answer, "choices": None, "unit": None, "facts": {}, **extra}
    scores = {response: verdict(row | {"response": response})["score"] for response in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("marks", "strict", "loose"),
    [("111", 1, 1), ("011", 0, 1), ("001", 0, 0), ("110", 0.5, 0.5), ("100", 0, 0), ("11", None, None)],
)
def test_we_maths_classes(marks, strict, loose):
    rows = [
        {"facts": {"problem": 1, "key": k}, "correct": m == "1"} for k, m in zip(layouts.STEPS, marks, strict=False)
    ]
    assert BENCHMARKS["wemath"].aggregates(rows) == {"strict": strict, "loose": loose}


def test_dynamaths_worst_case():
    rows = [{"facts": {"problem": n // 10}, "correct": n != 3, "score": n != 3} for n in range(20)]
    assert BENCHMARKS["dynamath"].aggregates(rows) == {"average": 0.95, "worst_case": 0.5}
