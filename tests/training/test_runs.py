"""Whole runs, through the Python interface."""

from statistics import fmean

import pytest
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import metrics

import fastgrpo
from fastgrpo import UserError
from fastgrpo.training.step import FastGrpo


def test_training_learns_to_be_right_and_brief(options, warm_model):
    rows = [row | {"answer": "1"} for row in tiny.rows(6)]
    fastgrpo.train(**options | {"model": warm_model, "data": rows, "steps": 30, "rollouts": 8, "schedule": "none"})
    rows = metrics(options["out"])
    start, end = (
        {key: fmean(row[key] for row in part) for key in ("accuracy", "length")} for part in (rows[:3], rows[-3:])
    )
    assert start["accuracy"] < 0.7 < 0.9 < end["accuracy"]
    assert end["length"] < 0.9 * start["length"]


def test_a_run_records_the_method_at_work(options, warm_model):
    fastgrpo.train(**options | {"model": warm_model, "questions": 6, "steps": 4, "lr": 1e-5})
    out = options["out"]
    for row in metrics(out):
        groups = tiny.lines(out / f"rollouts/step-{row['step']:06}.jsonl")
        responses = [response for group in groups for response in group["responses"]]
        dropped = "easy" if row["step"] <= 2 else "hard"
        assert [group["kept"] for group in groups] == [group["tier"] != dropped for group in groups]
        assert row["kept"] == 6 - row[f"groups_{dropped}"]
        assert row["generated_tokens"] == sum(response["length"] for response in responses)
        assert row["accuracy"] == fmean(response["correct"] for response in responses)
        for name in {group["tier"] for group in groups}:
            lengths = [r["length"] for group in groups if group["tier"] == name for r in group["responses"]]
            assert row[f"length_{name}"] == fmean(lengths)
        kept = [group for group in groups if group["kept"]]
        assert len({group["complexity"] for group in kept}) == len(kept) > 0
        for group in kept:
            assert group["s_d"] == pytest.approx(group["s_ext"] * group["complexity"])
            for r in group["responses"]:
                assert r["reward"] == pytest.approx(r["correct"] + r["formatted"] / 2 + r["length_reward"] / 2)
                if r["correct"] and not group["hard"]:  # tokens, whatever the characters
                    assert r["length_reward"] == pytest.approx(max(1 - r["length"] / row["kept_length"], -1))
    history = torch.load(out / "checkpoints/step-000004/state.pt")["history"]
    assert len(history["s_d"]) == sum(row["kept"] for row in metrics(out)[2:])  # forgotten at the switch


@pytest.mark.parametrize("extra", [{}, {"lora_rank": 2, "schedule": "continuous", "forecast": "thrifty"}])
def test_a_resumed_run_equals_an_unbroken_one(options, warm_model, tmp_path, monkeypatch, extra):
    run = options | extra | {"model": warm_model, "steps": 6, "questions": 4, "save_every": 2}
    whole = fastgrpo.train(**run | {"out": tmp_path / "whole"})
    step = FastGrpo.step
    for fatal in (4, 6):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(
                FastGrpo, "step", lambda s, q, n, *rest, fatal=fatal: 1 / (n - fatal) and step(s, q, n, *rest)
            )
            fastgrpo.train(**run)
        partial = run["out"] / "checkpoints/.step-000006.partial"  # as a kill during a save leaves it
        partial.mkdir()
        (partial / "state.pt").write_bytes(b"cut")
        with (run["out"] / "metrics.jsonl").open("a") as file:
            file.write('{"step": ')
    resumed = fastgrpo.train(**run)
    assert metrics(run["out"]) == metrics(tmp_path / "whole")
    assert any(row["kl"] for row in metrics(run["out"])[4:])
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (resumed, whole)), atol=0, rtol=0)
    assert [path.name for path in (run["out"] / "checkpoints").iterdir()] == ["step-000006"]


def test_a_folder_is_resumed_only_by_the_same_job(options, warm_model):
    fastgrpo.train(**options)
    before = (options["out"] / "config.toml").read_text()
    for change, message in (
        ({"lr": 0.5}, "--lr was 0.001 and is now 0.5"),
        ({"steps": 1}, "--steps was 2"),
        ({"data": tiny.rows(7)}, "the data is not the same"),
        ({"model": warm_model}, "the model is not the same"),
    ):
        with pytest.raises(UserError, match=message):
            fastgrpo.train(**options | change)
    with pytest.raises(UserError, match="come from `train`"):
        fastgrpo.evaluate(**{key: options[key] for key in ("model", "data", "out")})
    assert (options["out"] / "config.toml").read_text() == before
    fastgrpo.train(**options | {"steps": 3})
    assert [row["step"] for row in metrics(options["out"])] == [1, 2, 3]


def test_files_that_are_not_ours_are_left_alone(options):
    (options["out"] / "model").mkdir(parents=True)
    with pytest.raises(UserError, match="did not write them"):
        fastgrpo.train(**options)


def test_a_failed_start_does_not_spoil_the_folder(options):
    with pytest.raises(UserError, match="Cannot load the model"):
        fastgrpo.train(**options | {"model": options["out"] / "absent", "lr": 0.1})
    assert fastgrpo.train(**options).is_dir()


def test_a_model_without_the_format_is_noticed_at_once_and_goes_on(options, caplog):
    fastgrpo.train(**options | {"steps": 10, "max_new_tokens": 4})
    said = [record.message for record in caplog.records]
    advice = [n for n, message in enumerate(said) if "fast-grpo sft" in message]
    assert len(advice) == 1 and said[advice[0] - 1].startswith("step 1/10")
    assert "Raise --max-new-tokens" in caplog.text and "dropped every group" in caplog.text
    rows = metrics(options["out"])
    assert rows[0]["flat_groups"] == 1 and [row["kept"] for row in rows] == [2] * 5 + [0] * 5


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl"])
def test_tiny_and_thin_images_train(options, model, family):
    rows = [
        {"question": "What?", "answer": "1", "image": Image.new("RGB", size, "red")}
        for size in ((1, 1), (3000, 10), (1, 900))
    ]
    run = {"model": model(family), "data": rows, "questions": 3, "steps": 1, "reward": tiny.varied}
    fastgrpo.train(**options | run)
    assert metrics(options["out"])[0]["grad_norm"] > 0


def test_a_model_that_favours_placeholders_finishes_a_step(options, tmp_path):
    biased = tiny.build("idefics3", tmp_path / "model", edit=tiny.favour({"<image>": 30}))
    fastgrpo.train(**options | {"model": biased, "steps": 1, "reward": tiny.varied})
    assert metrics(options["out"])[0]["grad_norm"] > 0


def test_prompts_that_cannot_be_taken_are_refused_by_row(options):
    rows = [{"question": "Short?", "answer": "1"} for _ in range(3)]
    rows[1]["image"], rows[2]["question"] = tiny.noise(0), f"Stop {tiny.STOP} here?"
    with pytest.raises(UserError, match=r"(?s)^data, row 2: the prompt has \d+ tokens.*row 3: .*control token"):
        fastgrpo.train(**options | {"data": rows, "max_pixels": 512 * 512, "max_prompt_tokens": 300})


def test_several_rewards_are_weighted_and_logged(options, tmp_path):
    (tmp_path / "own.py").write_text(
        "def bonus(group):\n    return [group.question.columns['bonus'] * r.length for r in group.responses]\n"
    )
    rows = [row | {"bonus": 0.5} for row in tiny.rows(2)]
    fastgrpo.train(
        **options | {"data": rows, "method": "grpo", "reward": [f"{tmp_path}/own.py:bonus:0.1", (tiny.varied, -2)]}
    )
    row = metrics(options["out"])[0]
    assert row["reward_bonus"] == row["length"] / 2
    assert row["reward"] == pytest.approx(0.1 * row["reward_bonus"] - 2 * row["reward_varied"])


def test_the_example_reward_runs(options):
    fastgrpo.train(**options | {"steps": 1, "reward": "examples/rewards.py:no_repeats:0.2"})
    assert -1 <= metrics(options["out"])[0]["reward_no_repeats"] <= 0


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda group: [1.0], "one finite number for each of the 4"),
        (lambda group: [float("nan")] * 4, "one finite number"),
        (lambda group: group.question.columns["absent"], r"on data, row \d, raised KeyError"),
        ("examples/rewards.py:no_repeat", "Did you mean 'no_repeats'"),
        ("absent.py:f", "no file absent.py"),
    ],
)
def test_a_faulty_reward_is_named(options, reward, message):
    with pytest.raises(UserError, match=message):
        fastgrpo.train(**options | {"reward": reward})


@pytest.mark.parametrize("change", [{"temperature": 0}, {"rollouts": 1}, {"beta": 0.5}, {"min_new_tokens": 99}])
def test_settings_that_cannot_work_are_refused(options, change):
    with pytest.raises(UserError, match=next(iter(change)).replace("_", "-")):
        fastgrpo.train(**options | change)


def test_a_warm_start_needs_solutions(model, tmp_path):
    with pytest.raises(UserError, match="row 1: no worked solution"):
        fastgrpo.sft(model=model(), data=[{"question": "Why?", "answer": "1"}], out=tmp_path)


def test_a_reward_may_be_mended_but_not_changed_unnoticed(options, tmp_path):
    def train(body):
        (tmp_path / "own.py").write_text(f"def own(group):\n    return {body}\n")
        fastgrpo.train(**options | {"method": "grpo", "save_every": 1, "reward": f"{tmp_path}/own.py:own"})

    with pytest.raises(UserError, match="raised ZeroDivisionError"):
        train(f"[1 / (not __import__('os').path.exists({str(options['out'] / 'checkpoints')!r}))] * 4")
    train("[2] * 4")
    assert [row["reward_own"] for row in metrics(options["out"])] == [1, 2]
    with pytest.raises(UserError, match="the code of the reward 'own' is not the same"):
        train("[30] * 4")
