"""A benchmark's questions, from the hub or from a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastgrpo.data import Question
from fastgrpo.data.reading import read_questions
from fastgrpo.data.sources import hub_files
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks import BENCHMARKS
from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells
from fastgrpo.progress import log
from fastgrpo.settings import DataSettings, EvalSettings


def each_benchmark(settings: EvalSettings) -> Iterator[EvalSettings]:
    """The settings of each evaluation to run. Several get a folder each, in `out` and in `data`."""
    if not settings.is_suite:
        yield settings
        return
    for name in BENCHMARKS if "all" in settings.benchmark else dict.fromkeys(settings.benchmark):
        data = [path for root in settings.data if (path := Path(root).expanduser() / name).is_dir()]
        if settings.data and not data:
            log.warning(f"Leaving out {name}: --data has no folder of that name.")
        else:
            yield settings.model_copy(update={"benchmark": [name], "data": data, "out": settings.out / name})


def questions_of(settings: EvalSettings) -> list[Question]:
    if not settings.benchmark:
        return read_questions(settings)
    benchmark = BENCHMARKS[settings.benchmark[0]]

    def pose(cells: Cells, source: str) -> Cells:
        try:
            return benchmark.pose(cells, source)
        except KeyError as error:
            raise UserError(f"has no {error}, as {benchmark.title} has. For other data, omit --benchmark.") from None
        except (TypeError, AttributeError):
            raise UserError(f"is not laid out as {benchmark.title} is. For other data, omit --benchmark.") from None

    given = settings.data or [source if "@" in source else hub_files(source) for source in benchmark.hub]
    sources = [file for source in given for file in _files(benchmark, source)]
    questions = read_questions(DataSettings(data=sources, limit=settings.limit), pose)
    if settings.limit:  # the versions of a problem stay together
        order: dict[object, int] = {}
        questions.sort(key=lambda q: order.setdefault(q.columns.get("facts", {}).get("problem", q.origin), len(order)))
    own_prompt = settings.prompt == "benchmark"
    return [replace(q, wording=q.columns.get("wording")) if own_prompt else q for q in questions[: settings.limit]]


def _files(benchmark: Benchmark, source: Any) -> Sequence[Any]:
    if not isinstance(source, str | Path) or not (folder := Path(source).expanduser()).is_dir():
        return [source]
    for pattern in benchmark.layouts:
        if files := sorted(folder.glob(pattern), key=lambda path: (len(str(path)), path)):
            return files
    return [f"{folder}@{split.partition('@')[2]}" for split in benchmark.hub if "@" in split] or [folder]
