"""Ctrl-C and SIGTERM. In training they wait for the end of the step, when there is something whole to save."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from fastgrpo.errors import Stopped
from fastgrpo.progress import log

ECHO = 1.0  # seconds in which a second signal is the first again, passed on by a launcher


def stopping_signals() -> AbstractContextManager[None]:
    """Either signal unwinds the job at once, so that it leaves no lock, scratch file or worker behind."""
    return _handled(_stop)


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
            _stop(number, None)

    with _handled(hear):
        yield heard


def _stop(number: int, _: object) -> None:
    raise Stopped(number, "Stopped. The same command resumes from what was last saved.")


@contextmanager
def _handled(hear: Callable[[int, object], None]) -> Iterator[None]:
    ours = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, hear) for number in ours}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
