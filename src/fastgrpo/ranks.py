"""The processes of one torchrun job. Every rank must make the same calls here, in the same order.

With one process, each call is trivial and torch is not imported.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from fastgrpo.errors import UserError

T = TypeVar("T")

_launched = "TORCHELASTIC_RUN_ID" in os.environ  # schedulers set WORLD_SIZE for jobs that are not ours to join
SIZE, RANK, LOCAL_RANK = (
    (int(os.environ[name]) for name in ("WORLD_SIZE", "RANK", "LOCAL_RANK")) if _launched else (1, 0, 0)
)
# One rank may judge or export for hours. A dead one is noticed at once, by its closed connection.
PATIENCE = timedelta(days=7)


@cache
def group() -> Any:
    """torch.distributed, joined."""
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=PATIENCE)
    atexit.register(dist.destroy_process_group)
    return dist


def gather(mine: T) -> list[T]:
    """Every rank's value, in order."""
    values = [mine] * SIZE
    if SIZE > 1:
        group().all_gather_object(values, mine)
    return values


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's part."""
    return items[RANK::SIZE]


def unite(results: Sequence[T]) -> list[T]:
    """From one result for each item of `share(items)` to one for each of `items`."""
    parts = gather(results)
    return [parts[index % SIZE][index // SIZE] for index in range(sum(map(len, parts)))]


def lead(work: Callable[[], T]) -> T:
    """Do `work` on the first rank alone. All get its result, or its `UserError`."""
    if SIZE == 1:
        return work()
    outcome: list[Any] = [None]
    group()  # before the work, so that no rank gives up on joining
    if RANK == 0:
        try:
            outcome = [work()]
        except UserError as error:
            outcome = [error]
    group().broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    result: T = outcome[0]
    return result


@contextmanager
def leading(context: AbstractContextManager[object]) -> Iterator[None]:
    """Enter `context` on the first rank alone."""
    with ExitStack() as stack:

        def enter() -> None:
            stack.enter_context(context)

        lead(enter)
        yield
