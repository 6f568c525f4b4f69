"""Reading every row of every source, and reporting all that is wrong with them at once."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from fastgrpo.data import digits, tasks
from fastgrpo.data.columns import Columns
from fastgrpo.data.formats import Rows
from fastgrpo.data.pictures import PictureFinder
from fastgrpo.data.problems import Problems
from fastgrpo.data.question import Question
from fastgrpo.data.rows import Row, to_question
from fastgrpo.data.sources import Table, tables
from fastgrpo.errors import SHOWN, UserError, raise_all
from fastgrpo.progress import track
from fastgrpo.settings import DataSettings

T = TypeVar("T")
Rewrite = Callable[[Mapping[str, Any], str], Mapping[str, Any]]  # a row's cells and its source, to other cells
ALWAYS_READ = 100  # rows of a source, however long they take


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
        self.problems = Problems()

    def questions(self, source: Any, limit: int | None) -> Iterator[Question]:
        built_in = isinstance(source, str) and source.startswith("builtin:")
        return _built_in(source, limit) if built_in else self.read(source, limit, to_question)

    def read(self, source: Any, limit: int | None, convert: Callable[[Row, int, str, PictureFinder], T]) -> Iterator[T]:
        count, known, origin = 0, len(self.problems.found), ""

        def decode(label: str, work: Callable[[], None]) -> None:
            self.problems.decode(f"{origin}: {label}", work)

        for table in tables(source, self.columns):
            finder = PictureFinder(table.folder, self.video_frames, decode)
            for place, cells in track(islice(self._rows(table), limit and limit - count), "checking rows"):
                count, origin = count + 1, f"{table.name}, {place}"
                try:
                    if isinstance(cells, UserError):
                        raise cells
                    row = Row(self.rewrite(cells, table.name) if self.rewrite else cells, self.columns)
                    yield convert(row, count, origin, finder)
                except UserError as error:
                    self.problems.note(f"{origin}: {error}")
                if len(self.problems.found) > SHOWN:
                    return
                if count >= ALWAYS_READ and self.problems.overdue:
                    self.problems.note(f"{origin}: later rows have not been checked yet.")
                    return
        if not count and len(self.problems.found) == known:
            self.problems.note(f"{source!s:.200} has no rows.")

    def finish(self) -> None:
        unmatched = [f"--columns names '{name}', which no row has." for name in self.columns.unmatched]
        raise_all(unmatched + self.problems.finish())

    def _rows(self, table: Table) -> Rows:
        """As far as the file can be read."""
        try:
            yield from table.rows
        except UserError as error:
            self.problems.note(f"{table.name}: {error}")
        except UnicodeError:
            self.problems.note(f"{table.name}: is not all text in one encoding. Save it as UTF-8.")
        except Exception as error:  # each library has its own for a damaged file
            self.problems.note(f"{table.name}: cannot be read ({error}). Check that it is whole, and of this format.")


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
