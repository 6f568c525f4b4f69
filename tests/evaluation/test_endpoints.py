import json
import threading
import time

import layouts
import pytest
import servers
import tiny

import fastgrpo
from fastgrpo import UserError
from fastgrpo.cli import main

KEY = "key-that-must-stay-secret"


@pytest.fixture
def mmvet(tmp_path):
    """An evaluation of six questions, by a model that repeats each."""
    rows = [layouts.ROWS["mmvet"][0] | {"id": n, "question": f"Q{n}", "image": layouts.PNG} for n in range(6)]
    with servers.scripted(lambda request: f"You ask {request.text}</response>") as model:
        yield {"benchmark": "mmvet", "data": rows, "model": "m", "endpoint": model.url, "out": tmp_path / "out"}


def test_a_failed_judgement_is_not_a_wrong_answer_and_is_tried_again(mmvet, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTGRPO_JUDGE_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    trouble = {"Q0": 500, "Q1": "Quite good, 8 out of 10.", "Q2": "Grade: 1..."}

    def judge(request):
        return next((reply for name, reply in trouble.items() if name in request.text), "**Grade:** 0.5")

    with servers.scripted(judge) as server:
        judging = {"judge": "j", "judge_endpoint": server.url}
        summary = fastgrpo.evaluate(**mmvet, **judging)
        assert (summary["accuracy"], summary["unjudged"], summary["scoring"]) == (0.5, 3, "judge")
        assert [row["correct"] for row in tiny.lines(mmvet["out"] / "responses.jsonl")] == [None] * 3 + [False] * 3
        assert {request.key for request in server.requests} == {f"Bearer {KEY}"}
        assert all(request.text.count("</response>") == 1 for request in server.requests[1:])
        assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

        trouble = dict.fromkeys(trouble, "1.0")
        server.requests.clear()
        summary = fastgrpo.regrade(mmvet["out"], **judging)
        assert (summary["accuracy"], summary["unjudged"], len(server.requests)) == (0.75, 0, 3)
    assert fastgrpo.regrade(mmvet["out"]) == fastgrpo.evaluate(**mmvet, **judging) == summary  # with the judge gone


def test_a_judge_that_times_out_has_failed(mmvet):
    with servers.scripted(lambda request: time.sleep(2 * ("Q0" in request.text)) or "1") as server:
        fastgrpo.evaluate(**mmvet)
        summary = fastgrpo.regrade(mmvet["out"], judge="j", judge_endpoint=server.url, timeout=1)
    assert (summary["accuracy"], summary["unjudged"]) == (1, 1)


def test_mathverse_extracts_then_judges_and_mathvista_only_extracts(tmp_path):
    def judge(request):
        return "Grade: 1" if "<candidate>\n7\n" in request.text else "Answer: 7"

    with servers.scripted(lambda _: "Mumble.") as model, servers.scripted(judge) as server:
        run = {"model": "m", "endpoint": model.url, "data": layouts.write_own(tmp_path), "out": tmp_path / "out"}
        assert fastgrpo.evaluate(**run, benchmark=["mathverse", "mathvista"])["accuracy"] == 0
        assert fastgrpo.regrade(run["out"], judge="j", judge_endpoint=server.url)["accuracy"] == 1
    assert len(server.requests) == 5


def test_requests_are_bounded_and_a_failed_one_is_resumed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    seats, broken = threading.Semaphore(2), ["Number 3"]

    def model(request):
        if not seats.acquire(blocking=False):
            return 400
        time.sleep(0.02)
        seats.release()
        return 500 if any(text in request.text for text in broken) else "<answer>1</answer>"

    with servers.scripted(model) as server:
        run = {"model": "m", "endpoint": server.url, "data": tiny.rows(8), "out": tmp_path, "concurrency": 2}
        with pytest.raises(UserError, match=r"1 of 8 questions got no response\. data, row 4"):
            fastgrpo.evaluate(**run, rollouts=2)
        assert not any("openai" in request.key for request in server.requests)
        broken.clear()
        server.requests.clear()
        assert fastgrpo.evaluate(**run, rollouts=2)["accuracy"] == 0.5
    assert len({request.seed for request in server.requests[1:]}) == len(server.requests[1:]) == 2


def test_mistakes_are_heard_before_any_sampling(mmvet):
    with servers.scripted(lambda _: 401) as server, pytest.raises(UserError, match="FASTGRPO_JUDGE_API_KEY"):
        fastgrpo.evaluate(**mmvet, judge="j", judge_endpoint=server.url)
    assert not (mmvet["out"] / "responses.jsonl").exists()
    with pytest.raises(UserError, match="in the environment") as refusal:
        fastgrpo.evaluate(**mmvet | {"endpoint": f"{mmvet['endpoint']}?key={KEY}"})
    assert KEY not in str(refusal.value)


def test_errors_are_sorted_by_rule_and_by_a_judge_that_sees_the_image(tmp_path, capsys):
    replies = [
        "<answer>0</answer>",
        "On and on...",
        "<think>Hm.</think>",
        *[f"<answer>{n}</answer>" for n in (7, 8, 9)],
    ]
    labels = {"7": "Cause: Visual perception\nReason: It misread the bar.", "8": "**Cause:** other. Reason: Odd."}

    def judge(request):
        assert request.parts[0]["image_url"]["url"].startswith("data:image/png")
        return next((label for said, label in labels.items() if f"<answer>{said}" in request.text), "No idea.")

    with servers.scripted(lambda r: replies[int(r.text[7])] if "Number" in r.text else "Hi") as model:
        fastgrpo.evaluate(model="m", endpoint=model.url, data=tiny.rows(6), out=tmp_path)
    with servers.scripted(judge) as server:
        main(["errors", str(tmp_path), "--judge", "j", "--judge-endpoint", server.url])
    rows = tiny.lines(tmp_path / "errors.jsonl")
    assert [row["cause"] for row in rows] == ["truncated", "format", "visual perception", "other", "unlabelled"]
    assert (rows[2]["reason"], rows[2]["label"]) == ("It misread the bar.", "model-labelled")
    assert "model-labelled, by j" in capsys.readouterr().out
    fastgrpo.explain_errors(tmp_path)  # without a judge, its labels stand
    assert tiny.lines(tmp_path / "errors.jsonl")[:4] == rows[:4]


def test_a_real_server_and_a_local_model_agree_as_model_and_as_judge(model, mmvet, tmp_path):
    lesson = {"question": "Q?", "answer": "0", "solution": "<answer>Grade: 0.5"}
    lessons = [
        lesson | {"question": "ab\n" * n + "Grade: ...", "image": layouts.PNG if n % 2 else None} for n in range(8)
    ]
    small = {"max_pixels": 128 * 128, "precision": "fp32"}
    folder = str(fastgrpo.sft(model=model(), data=lessons, out=tmp_path / "sft", steps=40, lr=1e-2, **small))
    with servers.transformers_serve(folder) as url:
        for name, where in (("here", {"precision": "fp32"}), ("there", {"endpoint": url})):
            fastgrpo.evaluate(model=folder, data=tiny.rows(3), out=tmp_path / name, max_new_tokens=20, **where)
        here, there = (tiny.lines(tmp_path / name / "responses.jsonl") for name in ("here", "there"))
        assert here == there
        fastgrpo.evaluate(**mmvet, limit=2)
        for where in ({"precision": "fp32"}, {"judge_endpoint": url}):
            summary = fastgrpo.regrade(mmvet["out"], judge=folder, judge_tokens=20, **where)
            assert (summary["accuracy"], summary["unjudged"]) == (0.5, 0), json.dumps(summary)
    assert len(tiny.lines(mmvet["out"] / "judgements.jsonl")) == 4
