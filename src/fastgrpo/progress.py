"""Messages and progress bars. They go to standard error, which leaves standard output to results."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from fastgrpo import ranks

T = TypeVar("T")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(label + record.getMessage(), file=sys.stderr)


log = logging.getLogger("fastgrpo")
log.setLevel(logging.ERROR if ranks.RANK else logging.INFO)  # the first rank speaks for all
log.addHandler(_AboveTheBar())


def quiet() -> None:
    """For a process that works beside others: only warnings, and no bars."""
    log.setLevel(logging.WARNING)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, with a bar and the time left once they take over a second in a terminal."""
    yield from tqdm(items, label, total, leave=False, delay=1, disable=None if log.isEnabledFor(logging.INFO) else True)


class Stopwatch:
    """Seconds by phase, and since it was made."""

    def __init__(self) -> None:
        self.phases: defaultdict[str, float] = defaultdict(float)
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        before = self.seconds
        yield
        self.phases[phase] += self.seconds - before

    def time_left(self, done: int, left: int) -> str:
        """At the pace so far."""
        return f"{tqdm.format_interval(self.seconds / done * left)} left"
