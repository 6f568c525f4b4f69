"""Saving and finding checkpoints. Only the latest whole one is kept."""

import shutil
from pathlib import Path
from typing import Any

import torch

from fastgrpo.folders import replacing


def save(folder: Path, step: int, state: dict[str, Any]) -> None:
    target = folder / "checkpoints" / f"step-{step:06}"
    with replacing(target) as draft:
        torch.save({"step": step, **state}, draft / "state.pt")
    for other in target.parent.glob("*step-*"):
        if other != target:
            shutil.rmtree(other)


def latest(folder: Path) -> dict[str, Any] | None:
    saved = folder.glob("checkpoints/step-*/state.pt")
    path = max(saved, key=lambda path: int(path.parent.name.removeprefix("step-")), default=None)
    return dict(torch.load(path, map_location="cpu", weights_only=True)) if path else None
