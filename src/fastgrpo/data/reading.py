"""Reading every row of every source, and reporting all that is wrong with them at once."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar
from zipfile import BadZipFile

from fastgrpo.data import tasks
from fastgrpo.data.columns import Columns
from fastgrpo.data.pictures import PictureFinder
from fastgrpo.data.question import Question
from fastgrpo.data.rows import Row, to_question
from fastgrpo.data.sources import tables
from fastgrpo.errors import SHOWN, UserError, raise_all
from fastgrpo.progress import track
from fastgrpo.settings import DataSettings

T = TypeVar("T")


def read_questions(settings: DataSettings) -> list[Question]:
    questions: list[Question] = []
    problems: list[str] = []
    for source in settings.data:
        if isinstance(source, str) and source.startswith("builtin:"):
            questions += _built_in(source, settings.limit)
        else:
            questions += _read(source, settings, to_question, problems)
    raise_all(problems)
    return questions


def read_rows(settings: DataSettings, convert: Callable[[Row], T]) -> list[T]:
    """For rows that are not questions."""
    problems: list[str] = []
    rows = [
        each for source in settings.data for each in _read(source, settings, lambda row, *_: convert(row), problems)
    ]
    raise_all(problems)
    return rows


def digest(questions: Sequence[Question]) -> str:
    """Changes if anything does that a model or the grader sees."""
    total = hashlib.sha256()
    for question in questions:
        images = [picture.digest for picture in question.images]
        total.update(json.dumps([question.record(), question.solutions, images]).encode())
    return total.hexdigest()[:32]


def _read(
    source: Any, settings: DataSettings, convert: Callable[[Row, int, str, PictureFinder], T], problems: list[str]
) -> Iterator[T]:
    columns, count, known = Columns(settings.columns), 0, len(problems)
    for table in tables(source, columns):
        finder, seen = PictureFinder(table.folder), set[str]()
        try:
            for place, cells in track(islice(table.rows, settings.limit and settings.limit - count), "checking rows"):
                count += 1
                try:
                    if isinstance(cells, UserError):
                        raise cells
                    row = Row(cells, columns)
                    seen.update(row.cells)
                    yield convert(row, count, f"{table.name}, {place}", finder)
                except UserError as error:
                    problems.append(f"{table.name}, {place}: {error}")
                if len(problems) > SHOWN:
                    return
        except UserError as error:
            problems.append(f"{table.name}: {error}")
        except UnicodeError:
            problems.append(f"{table.name}: cannot be read as text after row {count}. Save it as UTF-8.")
        except (OSError, ValueError, EOFError, KeyError, BadZipFile, RecursionError) as error:
            problems.append(f"{table.name}: cannot be read ({error}). Check that it is whole, and what its name says.")
        problems += [
            f"{table.name}: --columns names '{name}', but it has {sorted(seen)}."
            for name in columns.unmatched(seen)
            if seen
        ]
    if not count and len(problems) == known:
        problems.append(f"{source!s:.200} has no rows.")


def _built_in(source: str, limit: int | None) -> Iterator[Question]:
    found = re.fullmatch(rf"builtin:({'|'.join(tasks.TASKS)})(?:/(train|test)(?:/(\d+))?)?", source)
    if not found:
        raise UserError(
            f"{source}: write builtin:TASK/SPLIT/SEED, "
            f"where TASK is one of {', '.join(tasks.TASKS)} and SPLIT is train or test."
        )
    split = found[2] or "train"
    return islice(tasks.generate(found[1], split, int(found[3] or 0)), limit or tasks.SPLIT_SIZES[split])
