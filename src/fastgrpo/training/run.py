"""The loop around a training step: the order of questions, metrics, checkpoints and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.errors import Stopped
from fastgrpo.folders import append_lines, recover_lines
from fastgrpo.policy.learner import Learner
from fastgrpo.progress import Stopwatch, log
from fastgrpo.signals import deferred_signals
from fastgrpo.training import checkpoints
from fastgrpo.training.trackers import trackers


class Run(ABC):
    """Picks up from the folder's latest checkpoint. All randomness comes from the seed and the step."""

    def __init__(self, learner: Learner, questions: Sequence[Question]) -> None:
        self.learner, self.questions = learner, questions
        self.folder, self.steps = learner.settings.out, learner.settings.step_count(len(questions))
        self.done = 0
        if state := checkpoints.restore(self.folder, learner.tensors()):
            self.done = state["step"]
            self.restore(state)
            log.info(f"Resuming {self.folder} after step {self.done} of {self.steps}")
        # Later steps are taken again.
        self.metrics = ranks.lead(lambda: recover_lines(self.folder / "metrics.jsonl", self.done))

    @abstractmethod
    def step(self, rows: list[int], clock: Stopwatch) -> dict[str, Any]:
        """Take step number `done + 1` on these rows of the questions, and return its metrics."""

    @abstractmethod
    def describe(self, row: Mapping[str, Any]) -> str:
        """The metrics worth a glance."""

    def review(self) -> None:
        """Look over the metrics so far."""
        if self.metrics[-1].get("skipped"):
            log.warning(f"Step {self.done} was skipped: its gradient is not finite. If this goes on, lower --lr.")

    def state(self) -> dict[str, Any]:
        """What a checkpoint holds besides the learner's tensors."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take up what `state` gave."""

    def advance(self, to: int) -> None:
        pace, first = Stopwatch(), self.done
        with trackers(self.learner.settings, first) as track, deferred_signals() as signals:
            while self.done < to:
                clock = Stopwatch()
                measured = self.step(self.draw(), clock)
                self.done += 1
                phases = {f"seconds_{phase}": round(seconds, 3) for phase, seconds in clock.phases.items()}
                self.metrics.append(
                    row := {"step": self.done, "seconds": round(clock.seconds, 3), **measured, **phases}
                )
                if ranks.RANK == 0:
                    append_lines(self.folder / "metrics.jsonl", [row])
                    track(row)
                left = pace.time_left(self.done - first, self.steps - self.done)
                log.info(f"step {self.done}/{self.steps}  {self.describe(row)}  {clock.seconds:.1f} s, {left}")
                self.review()
                signal = max(ranks.gather(max(signals, default=0)))
                if signal or self.done % self.learner.settings.save_every == 0 or self.done == to:
                    checkpoints.save(self.folder, self.done, self.learner.tensors(), self.state())
                if signal:
                    raise Stopped(
                        signal, f"Saved step {self.done} of {self.steps}. The same command resumes from there."
                    )

    def finish(self) -> Path:
        """Train to the end, and return the folder of the exported model."""
        self.advance(self.steps)
        self.learner.export(self.folder, self.steps)
        return self.folder / "model"

    def draw(self) -> list[int]:
        """The next step's rows: each once an epoch."""
        size, seed = self.learner.settings.questions, self.learner.settings.seed
        places = (divmod(n, len(self.questions)) for n in range(self.done * size, (self.done + 1) * size))
        return [_order(seed, epoch, len(self.questions))[place] for epoch, place in places]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> list[int]:
    return list(np.random.default_rng((seed, epoch)).permutation(count).tolist())
