"""Runs side by side, in processes that end when the study does."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context, parent_process
from multiprocessing.synchronize import Event
from typing import TypeVar

import torch

from fastgrpo.errors import Stopped, UserError
from fastgrpo.progress import quiet
from fastgrpo.signals import stopping_signals

T = TypeVar("T")
_stopping: Event  # in a worker


@contextmanager
def in_workers(
    work: Callable[[T], str], items: Sequence[T], count: int, prepare: Callable[[], None]
) -> Iterator[Iterator[str]]:
    """Yields the outcomes, in order. On leaving, whatever is still at work is told to save and stop."""
    context, threads = get_context("spawn"), max(torch.get_num_threads() // count, 1)
    stopping = context.Event()
    pool = ProcessPoolExecutor(count, context, _settle_in, (stopping, threads, prepare))
    try:
        yield pool.map(partial(_do, work), items)
    except BrokenProcessPool:
        raise UserError("A run was killed, perhaps for memory. Lower --jobs, and the study resumes.") from None
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def _settle_in(stopping: Event, threads: int, prepare: Callable[[], None]) -> None:
    global _stopping
    _stopping = stopping
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # between runs
    threading.Thread(target=_watch, daemon=True).start()
    torch.set_num_threads(threads)
    quiet()
    prepare()


def _watch() -> None:
    parent, told = parent_process(), False
    while parent and parent.is_alive():
        parent.join(0.1)
        if _stopping.is_set() and not told:
            told = True
            os.kill(os.getpid(), signal.SIGINT)
    os._exit(1)  # the study was killed, and its folders must be free for the next try


def _do(work: Callable[[T], str], item: T) -> str:
    try:
        with stopping_signals():
            if _stopping.is_set():
                signal.raise_signal(signal.SIGINT)
            return work(item)
    except Stopped:
        _stopping.set()
        raise
