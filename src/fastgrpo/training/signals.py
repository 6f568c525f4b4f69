"""Ctrl-C and SIGTERM wait for the end of the step, when there is something whole to save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastgrpo.errors import Stopped
from fastgrpo.progress import log

ECHO = 1.0  # seconds in which a second signal is the first again, passed on by a launcher


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list that a first signal joins. A second one stops the program at once."""
    heard: list[int] = []
    first_heard = 0.0

    def hear(number: int, _: object) -> None:
        nonlocal first_heard
        if not heard:
            heard.append(number)
            first_heard = time.monotonic()
            log.warning("Stopping once this step is done and saved. A second Ctrl-C stops now, without it.")
        elif time.monotonic() > first_heard + ECHO:
            raise Stopped(number, "Stopped. The same command resumes from the last checkpoint.")

    ours = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, hear) for number in ours}
    try:
        yield heard
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
