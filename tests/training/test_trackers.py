import pytest
import tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastgrpo


def test_metrics_reach_both_trackers_across_a_resume(options, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    for steps in (2, 3):
        fastgrpo.train(**options | {"steps": steps}, log_to=["tensorboard", "wandb"])
    lengths = [row["length"] for row in tiny.lines(options["out"] / "metrics.jsonl")]
    events = EventAccumulator(str(options["out"] / "tensorboard")).Reload().Scalars("length")
    assert [event.step for event in events] == [1, 2, 3] and [e.value for e in events] == pytest.approx(lengths)
    saved = list(options["out"].glob("wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in saved}) == 1 and all(b"generated_tokens" in path.read_bytes() for path in saved)
