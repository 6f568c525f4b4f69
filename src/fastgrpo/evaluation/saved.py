"""Evaluations as they lie on disk, finished or not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks import BENCHMARKS
from fastgrpo.evaluation.benchmarks.base import Row
from fastgrpo.evaluation.summary import summarise
from fastgrpo.folders import Job, jobs_in, read_lines


@dataclass(frozen=True)
class Evaluation:
    job: Job
    rows: Sequence[Row]

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.rows)

    @property
    def finished(self) -> bool:
        return (self.job.folder / "summary.json").exists()

    @property
    def benchmark(self) -> str | None:
        return self.rows[0].get("benchmark")

    @property
    def model(self) -> str:
        """What to call it. The benchmarks of a suite share the suite's name."""
        return self.job.name.removesuffix(f"/{self.benchmark}")

    @property
    def title(self) -> str:
        """Of its questions."""
        data = ", ".join("/".join(Path(source).parts[-3:]) for source in self.job.config["data"])
        return BENCHMARKS[self.benchmark].title if self.benchmark else data


def evaluations(jobs: Iterable[Job]) -> list[Evaluation]:
    read = ((job, read_lines(job.folder / "responses.jsonl")) for job in jobs if job.command == "eval")
    return [Evaluation(job, rows) for job, rows in read if rows]


def finished_evaluations(folders: Sequence[str | Path]) -> list[Evaluation]:
    if not (found := evaluations(jobs_in(folders))):
        raise UserError(f"There is no evaluation in {', '.join(map(str, folders))}. Give the --out of `eval`.")
    if unfinished := [each.job.folder for each in found if not each.finished]:
        raise UserError(f"The evaluation in {unfinished[0]} is not finished. Run its command again to resume it.")
    return found
