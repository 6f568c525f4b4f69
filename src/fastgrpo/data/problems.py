"""What is wrong with the rows, in their order, while their images decode in the background."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from fastgrpo.errors import UserError

PATIENCE = 1.0  # seconds spent looking for more mistakes after the first
DECODING = 8  # images at once, while later rows are read


class Problems:
    def __init__(self) -> None:
        self.found: list[str] = []
        self._deadline = math.inf
        self._decoders = ThreadPoolExecutor(DECODING)
        self._decoding: deque[tuple[str, Future[None]]] = deque()

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def note(self, problem: str) -> None:
        self._settle()
        self._add(problem)

    def decode(self, subject: str, decode: Callable[[], None]) -> None:
        self._settle(leave=DECODING - 1)
        self._decoding.append((subject, self._decoders.submit(decode)))

    def finish(self) -> list[str]:
        self._settle()
        self._decoders.shutdown()
        return self.found

    def _settle(self, leave: int = 0) -> None:
        while len(self._decoding) > leave:
            subject, outcome = self._decoding.popleft()
            try:
                outcome.result()
            except UserError as error:
                self._add(f"{subject} {error}")

    def _add(self, problem: str) -> None:
        self.found.append(problem)
        self._deadline = min(self._deadline, time.monotonic() + PATIENCE)
