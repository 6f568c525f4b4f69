"""Reading every row of every source, and reporting all that is wrong with them at once."""

import hashlib
import json
import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from fastgrpo.data import digits, tasks
from fastgrpo.data.columns import Columns
from fastgrpo.data.formats import Rows
from fastgrpo.data.pictures import PictureFinder
from fastgrpo.data.question import Question
from fastgrpo.data.rows import Row, to_question
from fastgrpo.data.sources import Table, tables
from fastgrpo.errors import SHOWN, UserError, raise_all
from fastgrpo.progress import track
from fastgrpo.settings import DataSettings

T = TypeVar("T")
Rewrite = Callable[[Mapping[str, Any], str], Mapping[str, Any]]  # a row's cells and its source, to other cells
PATIENCE = 1.0  # seconds spent looking for more mistakes after the first
ALWAYS_READ = 100  # rows of a source, however long they take
DECODING = 8  # images at once, while later rows are read


def read_questions(settings: DataSettings, rewrite: Rewrite | None = None) -> list[Question]:
    reader = _Reader(settings, rewrite)
    questions = [question for source in settings.data for question in reader.questions(source, settings.limit)]
    reader.finish()
    return questions


def read_sets(settings: DataSettings, data: Sequence[Any], *others: Sequence[Any]) -> list[list[Question]]:
    """The questions of several lists of sources. Only the first is cut to `settings.limit`."""
    reader = _Reader(settings)
    sets = [[q for source in data for q in reader.questions(source, settings.limit)]]
    sets += [[q for source in sources for q in reader.questions(source, None)] for sources in others]
    reader.finish()
    return sets


def read_rows(settings: DataSettings, convert: Callable[[Row], T]) -> list[T]:
    """For rows that are not questions."""
    reader = _Reader(settings)
    rows = [r for source in settings.data for r in reader.read(source, settings.limit, lambda row, *_: convert(row))]
    reader.finish()
    return rows


def digest(questions: Sequence[Question]) -> str:
    """Changes if anything does that a model or the grader sees."""
    total = hashlib.sha256()
    for question in questions:
        images = [picture.digest for picture in question.images]
        total.update(json.dumps([question.record(), question.solutions, question.wording, images]).encode())
    return total.hexdigest()[:32]


class _Reader:
    def __init__(self, settings: DataSettings, rewrite: Rewrite | None = None) -> None:
        self.columns, self.rewrite, self.video_frames = Columns(settings.columns), rewrite, settings.video_frames
        self.problems: list[str] = []
        self._deadline, self._origin = math.inf, ""
        self._decoders = ThreadPoolExecutor(DECODING)
        self._decoding: deque[tuple[str, Future[None]]] = deque()

    def questions(self, source: Any, limit: int | None) -> Iterator[Question]:
        built_in = isinstance(source, str) and source.startswith("builtin:")
        return _built_in(source, limit) if built_in else self.read(source, limit, to_question)

    def read(self, source: Any, limit: int | None, convert: Callable[[Row, int, str, PictureFinder], T]) -> Iterator[T]:
        count, known = 0, len(self.problems)
        for table in tables(source, self.columns):
            finder = PictureFinder(table.folder, self.video_frames, self._decode)
            for place, cells in track(islice(self._rows(table), limit and limit - count), "checking rows"):
                count, origin = count + 1, f"{table.name}, {place}"
                self._origin = origin
                try:
                    if isinstance(cells, UserError):
                        raise cells
                    yield convert(
                        Row(self.rewrite(cells, table.name) if self.rewrite else cells, self.columns),
                        count,
                        origin,
                        finder,
                    )
                except UserError as error:
                    self._settle()
                    self._note(f"{origin}: {error}")
                if len(self.problems) > SHOWN:
                    return
                if count >= ALWAYS_READ and time.monotonic() > self._deadline:
                    self._settle()
                    self.problems.append(f"{origin}: later rows have not been checked yet.")
                    return
        if not count and len(self.problems) == known:
            self.problems.append(f"{source!s:.200} has no rows.")

    def finish(self) -> None:
        self._settle()
        self._decoders.shutdown()
        raise_all([f"--columns names '{name}', which no row has." for name in self.columns.unmatched] + self.problems)

    def _decode(self, label: str, decode: Callable[[], None]) -> None:
        self._settle(leave=DECODING - 1)
        self._decoding.append((f"{self._origin}: {label}", self._decoders.submit(decode)))

    def _settle(self, leave: int = 0) -> None:
        """Wait for images in the order of their rows."""
        while len(self._decoding) > leave:
            subject, outcome = self._decoding.popleft()
            try:
                outcome.result()
            except UserError as error:
                self._note(f"{subject} {error}")

    def _note(self, problem: str) -> None:
        self.problems.append(problem)
        self._deadline = min(self._deadline, time.monotonic() + PATIENCE)

    def _rows(self, table: Table) -> Rows:
        """As far as the file can be read."""
        try:
            yield from table.rows
        except UserError as error:
            self.problems.append(f"{table.name}: {error}")
        except UnicodeError:
            self.problems.append(f"{table.name}: is not all text in one encoding. Save it as UTF-8.")
        except Exception as error:  # each library has its own for a damaged file
            self.problems.append(f"{table.name}: cannot be read ({error}). Check that it is whole, and of this format.")


def _built_in(source: str, limit: int | None) -> Iterator[Question]:
    generators = {name: partial(tasks.generate, name) for name in tasks.TASKS} | {"digits": partial(digits.generate)}
    found = re.fullmatch(rf"builtin:({'|'.join(generators)})(?:/(train|test)(?:/(\d+))?)?", source)
    if not found:
        raise UserError(
            f"{source}: write builtin:TASK/SPLIT/SEED, "
            f"where TASK is one of {', '.join(generators)} and SPLIT is train or test."
        )
    split = found[2] or "train"
    return islice(generators[found[1]](split, int(found[3] or 0)), limit or tasks.SPLIT_SIZES[split])
