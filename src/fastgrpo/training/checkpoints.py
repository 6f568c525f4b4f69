"""Saving and finding checkpoints. Only the latest whole one is kept, and reading one runs none of its code."""

import shutil
import warnings
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor

from fastgrpo import ranks
from fastgrpo.errors import UserError
from fastgrpo.folders import draft_of, replacing
from fastgrpo.policy.heap import release_freed_memory

FILE_BYTES = 2**27  # of one rank's file, which passes through memory whole
warnings.filterwarnings("ignore", "torch.distributed is disabled")


def save(folder: Path, step: int, tensors: dict[str, Tensor], state: Mapping[str, Any]) -> None:
    """Each rank writes its own shards of `tensors`. `state` is small, and the same on all."""
    release_freed_memory()  # or the files would come on top of the peak
    target = folder / "checkpoints" / f"step-{step:06}"
    ends = accumulate(tensor.nbytes // ranks.SIZE for tensor in tensors.values())
    files = {name: end // FILE_BYTES + 1 for name, end in zip(tensors, ends, strict=True)}
    with ranks.leading(replacing(target)):
        draft = draft_of(target)
        try:
            dcp.save(tensors, storage_writer=dcp.HuggingFaceStorageWriter(str(draft), files, save_distributed=True))
        except dcp.CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None
        ranks.lead(lambda: torch.save({"step": step, **state}, draft / "state.pt"))
    ranks.lead(lambda: _prune(target))


def restore(folder: Path, tensors: dict[str, Tensor]) -> dict[str, Any] | None:
    """Read the latest checkpoint into `tensors`, however many ranks wrote it, and return its state."""
    saved = (path.parent for path in folder.glob("checkpoints/step-*/state.pt"))
    if not (latest := max(saved, key=lambda path: int(path.name.removeprefix("step-")), default=None)):
        return None
    try:
        dcp.load(tensors, storage_reader=dcp.HuggingFaceStorageReader(str(latest)))
        return dict(torch.load(latest / "state.pt", weights_only=True))
    except dcp.CheckpointException as error:
        reason = str(next(iter(error.failures.values()))[0])
    except (UnpicklingError, EOFError, RuntimeError):
        reason = "state.pt is not plain data"
    raise UserError(f"{latest} is damaged ({reason}). Restore it, or choose another --out.")


def _prune(keep: Path) -> None:
    for other in keep.parent.glob("*step-*"):
        if other != keep:
            shutil.rmtree(other)
