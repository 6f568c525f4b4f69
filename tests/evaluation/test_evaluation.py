import json
from statistics import fmean

import pytest
import tiny

import fastgrpo
from fastgrpo import UserError
from fastgrpo.data.reading import read_questions
from fastgrpo.policy import loading
from fastgrpo.settings import DataSettings


@pytest.fixture
def run(warm_model, tmp_path):
    return {"model": warm_model, "out": tmp_path / "eval", "max_new_tokens": 30, "precision": "fp32"}


def test_each_row_is_scored_once_at_any_batch_size(run, tmp_path):
    results = []
    for size in (1, 4):
        summary = fastgrpo.evaluate(**run | {"out": tmp_path / str(size)}, data=tiny.rows(7), sample_batch=size)
        results.append(tiny.lines(tmp_path / f"{size}/responses.jsonl"))
        assert summary == json.loads((tmp_path / f"{size}/summary.json").read_text())
    assert results[0] == results[1] and [row["id"] for row in results[0]] == list("1234567")
    assert summary["questions"] == 7 and summary["tiers"] == {}
    assert 0 < summary["accuracy"] == fmean(row["extracted"] == row["answer"] for row in results[0]) < 1


def test_a_stopped_evaluation_resumes_and_a_finished_one_needs_no_model(run, monkeypatch):
    run |= {"data": tiny.rows(5), "rollouts": 4}
    summary, path = fastgrpo.evaluate(**run), run["out"] / "responses.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2 + 9])
    assert fastgrpo.evaluate(**run) == summary and path.read_bytes() == whole
    monkeypatch.setattr(loading, "load_policy", None)
    assert fastgrpo.evaluate(**run) == summary


def test_tiers_can_come_from_another_evaluation(run, model, tmp_path):
    run |= {"data": tiny.rows(12), "rollouts": 4}
    base = fastgrpo.evaluate(**run)
    other = run | {"model": model(), "out": tmp_path / "other", "tiers": run["out"]}
    sizes = [{name: tier["questions"] for name, tier in s["tiers"].items()} for s in (base, fastgrpo.evaluate(**other))]
    assert sizes[0] == sizes[1] and len(sizes[0]) > 1
    with pytest.raises(UserError, match="these same questions"):
        fastgrpo.evaluate(**other | {"limit": 3, "out": tmp_path / "third"})


def test_compared_models_share_the_tiers_of_a_base_model(run, model, tmp_path, monkeypatch):
    run |= {"data": tiny.rows(12)}
    own = fastgrpo.evaluate(**run | {"out": tmp_path / "base"}, rollouts=8)
    greedy = fastgrpo.evaluate(**run, tiers=run["model"])
    loaded, load = [], loading.load_policy
    monkeypatch.setattr(loading, "load_policy", lambda settings: loaded.append(settings.model) or load(settings))
    other = fastgrpo.evaluate(**run | {"model": model(), "out": tmp_path / "other"}, tiers=run["model"])
    sizes = [{name: tier["questions"] for name, tier in s["tiers"].items()} for s in (own, greedy, other)]
    assert sizes[0] == sizes[1] == sizes[2] and loaded == [model()]
    assert fastgrpo.regrade(run["out"]) == greedy
    gap = fastgrpo.compare(run["out"], tmp_path / "other")
    assert gap["accuracy"] == pytest.approx(greedy["accuracy"] - other["accuracy"]) and gap["accuracy"] > 0


def test_difficulty(run, classifier):
    rows = [*tiny.rows(2), {"question": "Number 0?", "answer": "7"}]
    rated = fastgrpo.difficulty(rows, model=run["model"], complexity_model=classifier, max_new_tokens=30)
    assert sorted(row["complexity"] for row in rated) == [0.25, 0.5, 0.75]
    assert 0 < rated[0]["pass_rate"] < 1 and 0 < rated[0]["texture"] < 1 and 0 < rated[0]["semantic"] < 1
    assert rated[2] == {"id": "3", "texture": None, "semantic": None, "complexity": 0.5, "pass_rate": 0, "tier": "hard"}


def test_curation(run, tmp_path, monkeypatch):
    rows = [row | {"topic": "parity"} for row in tiny.rows(4)]
    rows += [
        rows[0] | {"question": " number  0?", "image": tiny.encoded(tiny.noise(0), "BMP")},
        {"question": "Why?", "answer": "Because the two lines never meet anywhere"},
        {"question": "Number 7?", "answer": "7"},
    ]
    run |= {"out": tmp_path / "kept.jsonl", "rollouts": 16, "test": [rows[3], rows[2] | {"question": "Other?"}]}
    counts = fastgrpo.curate(rows, **run)
    removed = {"duplicates": 1, "not_checkable": 1, "in_the_test_set": 1, "always_right": 0, "always_wrong": 1}
    assert counts == {"read": 7, **removed, "kept": 3, "kept_with_a_test_image": 1}
    kept = read_questions(DataSettings(data=run["out"]))
    assert [(q.text, q.answer, q.images[0].read()) for q in kept] == [
        (r["question"], r["answer"], r["image"]) for r in rows[:3]
    ]
    assert all(q.columns["topic"] == "parity" and 0 < q.columns["pass_rate"] < 1 for q in kept)

    monkeypatch.setattr(loading, "load_policy", None)
    assert fastgrpo.curate(rows, **run) == counts
    run["out"].write_text("edited")
    with pytest.raises(UserError, match="may have been edited"):
        fastgrpo.curate(rows, **run)
    (tmp_path / "mine.jsonl").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        fastgrpo.curate(rows, **run | {"out": tmp_path / "mine.jsonl"})
