"""The one exception that means "change your input", as opposed to a fault of ours."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

SHOWN = 20  # mistakes in one message
TO_USE_LESS = {
    "weights": "Add --lora-rank 16, with --four-bit if that is not enough, or use more devices.",
    "sampling": "Lower --sample-batch, --max-new-tokens or --max-pixels. Training can also sample on --vllm.",
    "update": "Add --gradient-checkpointing, or lower --micro-batch-tokens or --max-pixels.",
}


class UserError(ValueError):
    """A mistake in settings or data. The message says where it is and how to fix it."""


class Stopped(KeyboardInterrupt):
    """A signal ended the job."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal

    def __reduce__(self) -> tuple[type["Stopped"], tuple[int, str]]:
        return Stopped, (self.signal, str(self))  # a worker sends it to its parent


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`."""
    return "".join(f" Did you mean '{near}'?" for near in get_close_matches(name, list(known), 1, cutoff=0))


def raise_all(problems: Sequence[str]) -> None:
    """Report several mistakes at once, so that they take one round to fix."""
    if problems:
        more = ["... and more."] * (len(problems) > SHOWN)
        raise UserError("\n".join([*problems[:SHOWN], *more]))


@contextmanager
def within_memory(part: str) -> Iterator[None]:
    """Turn a failed allocation into a message that names the settings for this part of the work."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
            raise
        raise UserError(
            f"Out of memory for the {part}. {TO_USE_LESS[part]} `train --dry-run` estimates what a run needs."
        ) from None


@contextmanager
def within_disk(folder: object) -> Iterator[None]:
    """Turn a full disk into a message. Some writers report it only in the text of their error."""
    try:
        yield
    except Exception as error:
        if not re.search("No space left|quota exceeded|File too large|file write failed|unexpected pos", str(error)):
            raise
        raise UserError(
            f"There is no room to write in {folder}. What was saved before is whole: "
            "free some space, and the same command resumes from there."
        ) from None
