"""What is opened from disk: folders of earlier releases stay whole, and no file's code is run."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

import fastgrpo
from fastgrpo import UserError


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A model and data, a run of 4 steps that was stopped after 2, and an evaluation. Never write it again."""
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_format_1_resumes_and_reports(stored):
    before = tiny.lines(Path("run/metrics.jsonl"))
    saved = load_file(next(Path("run").glob("checkpoints/*/*.safetensors")))
    assert "2 of 4 steps" in fastgrpo.write_report("run", "eval", out="page.html").read_text()
    weights = load_file(fastgrpo.train("run/config.toml") / "model.safetensors")
    after = tiny.lines(Path("run/metrics.jsonl"))
    assert after[:2] == before and [row["step"] for row in after] == [1, 2, 3, 4] and after[2]["kl"] > 0
    resumed = load_file(next(Path("run").glob("checkpoints/*/*.safetensors")))
    assert (saved["lm_head.weight/step"], resumed["lm_head.weight/step"]) == (2, 4)
    assert torch.equal(weights["lm_head.weight"], resumed["lm_head.weight/weight"])
    summary = json.loads(Path("eval/summary.json").read_text())
    assert fastgrpo.evaluate("eval/config.toml") == fastgrpo.regrade("eval") == summary


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickle_in_a_checkpoint_or_a_model_is_not_run(stored):
    torch.save({"step": Trap()}, "run/checkpoints/step-000002/state.pt")
    with pytest.raises(UserError, match="step-000002 is damaged"):
        fastgrpo.train("run/config.toml")
    Path("model/model.safetensors").unlink()
    torch.save({"lm_head.weight": Trap()}, "model/pytorch_model.bin")
    with pytest.raises(UserError, match="Cannot load the model"):
        fastgrpo.ask("Why?", model="model")
    assert not Path("sprung").exists()


def test_a_models_code_needs_the_flag_and_a_data_sets_is_never_run(stored, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(Path("modules").resolve()))
    shutil.copytree("model", "custom")
    Path("set").mkdir()
    for path in ("custom/own.py", "set/set.py"):
        Path(path).write_text("import os\nos.mkdir('sprung')\nraise OSError('ran')")
    Path("custom/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}))
    with pytest.raises(UserError, match="--trust-remote-code"):
        fastgrpo.ask("Why?", model="custom")
    with pytest.raises(UserError):
        fastgrpo.evaluate(model="model", data="set", out="out")
    assert not Path("sprung").exists()
    with pytest.raises(UserError, match="ran"):
        fastgrpo.ask("Why?", model="custom", trust_remote_code=True)
    assert Path("sprung").exists()


def test_damaged_weights_are_named(stored):
    path = Path("model/model.safetensors")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="Cannot load the model 'model'"):
        fastgrpo.ask("Why?", model="model")
