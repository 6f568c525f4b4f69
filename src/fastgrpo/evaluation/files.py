"""Grading a file of responses."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from fastgrpo.data.formats import untyped
from fastgrpo.data.reading import read_rows
from fastgrpo.data.rows import Row
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks import BENCHMARKS, verdict
from fastgrpo.grading.verdicts import CUT_OFF, grade
from fastgrpo.progress import log
from fastgrpo.settings import GradeSettings

Cells = dict[str, Any]


def grade_rows(settings: GradeSettings) -> Iterator[Cells]:
    """Each row with its verdict. All are checked before the first is graded."""
    rows = read_rows(settings, lambda row: _checked(row, settings))
    scores, undecided = [], 0
    for cells, row in rows:
        if "benchmark" in row:
            result = verdict(row)
        else:
            arguments = (row[name] for name in ("response", "answer", "choices", "unit"))
            result = vars(CUT_OFF if row["truncated"] else grade(*arguments, strict=settings.strict))
            result = result | ({"score": float(result["correct"])} if "score" in cells and "sample" in cells else {})
        scores += [] if result["correct"] is None else [result.get("score", result["correct"])]
        undecided += result["undecided"]
        yield cells | result
    log.info(f"{sum(scores):,.0f} of {len(scores):,} correct ({fmean(scores or [0]):.2%}), {undecided:,} undecided")


def _checked(row: Row, settings: GradeSettings) -> tuple[Cells, Cells]:
    """The cells to print, and the same as an evaluation would have saved them."""
    if not row.names["response"]:
        raise row.missing("response")
    cells = untyped(dict(row.cells))
    ours: Cells = {"response": row.text("response") or "", "answer": row.answer(), "choices": row.choices()}
    ours |= {"unit": row.text("unit"), "truncated": cells.get("truncated") is True}
    if "facts" in cells and cells.get("benchmark") in tuple(BENCHMARKS):
        return cells, cells | ours
    if not settings.benchmark:
        return cells, ours
    if missing := [name for name in BENCHMARKS[settings.benchmark].needs if name not in cells]:
        raise UserError(f"has no '{missing[0]}', which {settings.benchmark} is scored by. Add that column.")
    extraction = row.text("extraction") or "" if row.names["extraction"] else None
    return cells, ours | {"benchmark": settings.benchmark, "facts": cells, "extraction": extraction}
