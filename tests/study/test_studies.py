import json
from pathlib import Path
from statistics import fmean

import pytest
import tiny

import fastgrpo
from fastgrpo import UserError
from fastgrpo.cli import main
from fastgrpo.policy.loading import SHARED_FEATURES
from fastgrpo.policy.model import Policy
from fastgrpo.settings import read_toml

SMALL = """
scale = "laboratory"
jobs = 1
warm_start = { limit = 8, steps = 2 }
train = { limit = 8, steps = 2, questions = 2, rollouts = 2, max_new_tokens = 6 }
eval = { limit = 2, max_new_tokens = 6 }
[variants]
grpo = { method = "grpo" }
half = { forecast = "neighbours", budget = 0.5 }
"""


def test_a_study_runs_each_variant_at_each_seed_and_resumes(tmp_path, capsys):
    (study := tmp_path / "small.toml").write_text(SMALL)
    main(["study", str(study), "--out", str(out := tmp_path / "out"), "--seeds", "4", "5"])
    assert "Means over the seeds 4, 5" in capsys.readouterr().out and (out / "report.html").exists()
    start, grpo, half = results = json.loads((out / "results.json").read_text())
    assert [row["variant"] for row in results] == ["start", "grpo", "half"] and start["generated_tokens"] == 0
    for row, steps in ((grpo, 2), (half, 1)):
        runs = [tiny.lines(path) for path in out.glob(f"{row['variant']}/*/train/metrics.jsonl")]
        assert list(map(len, runs)) == [steps] * 2
        assert row["generated_tokens"] == fmean(sum(step["generated_tokens"] for step in run) for run in runs)
    for row in (grpo, half):
        evaluation = out / row["variant"] / "seed-4/eval"
        assert read_toml(evaluation / "config.toml")["tiers"] == str(out / "start/seed-4/eval")
        assert {each["tier"] for each in tiny.lines(evaluation / "responses.jsonl")} == {*start["seeds"][0]["tiers"]}
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.safetensors")}
    assert fastgrpo.run_study(study, out=out, seeds=[4, 5]) == results
    assert written == {path: path.stat().st_mtime_ns for path in out.rglob("*.safetensors")}


@pytest.mark.parametrize("scale", sorted(path.stem for path in Path("studies/scales").glob("*.toml")))
def test_every_shipped_study_is_valid_at_every_scale(scale, tmp_path):
    runs = fastgrpo.run_study(*Path("studies").glob("*.toml"), scale=scale, seeds=0, out=tmp_path, dry_run=True)
    assert {"grpo", "fast", "fast-forecast", "fast-half"} < {run["variant"] for run in runs}
    assert scale in ("laboratory", "smolvlm-tabmwp") or {(run["questions"], run["lr"]) for run in runs} == {(512, 1e-6)}


@pytest.mark.parametrize(("train_vision", "again"), [("false", False), ("true", True)])
def test_an_image_is_encoded_once_in_a_study_unless_the_encoder_trains(tmp_path, monkeypatch, train_vision, again):
    (study := tmp_path / "small.toml").write_text(
        SMALL.replace('"grpo" }', f'"grpo", train_vision = {train_vision} }}')
    )
    seen, inputs = [], Policy.inputs
    monkeypatch.setattr(Policy, "inputs", lambda self, q: seen.append(q.images[0].digest) or inputs(self, q))
    fastgrpo.run_study(study, out=tmp_path / "out", seeds=0)
    assert (len(seen) > len(set(seen))) == again and SHARED_FEATURES.get() is None


def test_a_mistake_names_its_variant(tmp_path):
    (study := tmp_path / "small.toml").write_text(SMALL.replace("forecast =", "forcast ="))
    with pytest.raises(UserError, match=r"variant 'half'.*Did you mean 'forecast'"):
        fastgrpo.run_study(study, out=tmp_path)
