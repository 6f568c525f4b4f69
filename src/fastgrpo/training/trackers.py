"""Copies of the metrics for TensorBoard or Weights & Biases, when asked for."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from fastgrpo import ranks
from fastgrpo.errors import UserError
from fastgrpo.settings import TuningSettings, read_toml

Track = Callable[[Mapping[str, Any]], None]


@contextmanager
def trackers(settings: TuningSettings, done: int) -> Iterator[Track]:
    """A function that sends a step's metrics. `done` steps were taken before."""
    with ExitStack() as stack:
        names = dict.fromkeys(settings.log_to if ranks.RANK == 0 else ())
        each = [stack.enter_context(TRACKERS[name](settings, done)) for name in names]

        def track(row: Mapping[str, Any]) -> None:
            for send in each:
                send({key: value for key, value in row.items() if value is not None})

        yield track


@contextmanager
def _tensorboard(settings: TuningSettings, done: int) -> Iterator[Track]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(settings.out / "tensorboard", purge_step=done + 1, flush_secs=10) as writer:

        def send(row: Mapping[str, Any]) -> None:
            for key in row.keys() - {"step"}:
                writer.add_scalar(key, row[key], row["step"])

        yield send


@contextmanager
def _wandb(settings: TuningSettings, done: int) -> Iterator[Track]:
    import wandb

    # One folder is one run there, however often it resumes.
    identity = hashlib.sha256((settings.out / "run.json").read_bytes().partition(b'"versions"')[0]).hexdigest()[:16]
    config = read_toml(settings.out / "config.toml")
    try:
        run = wandb.init(id=identity, resume="allow", name=settings.out.name, dir=settings.out, config=config)
    except wandb.Error as error:
        raise UserError(f"--log-to wandb: {error}") from None
    with run:
        run.define_metric("*", step_metric="step")
        yield lambda row: run.log(dict(row))


TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}
