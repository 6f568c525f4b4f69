"""Grading saved responses."""

from collections.abc import Iterator
from typing import Any

from fastgrpo.data.formats import untyped
from fastgrpo.data.reading import read_rows
from fastgrpo.data.rows import Row
from fastgrpo.grading.verdicts import CUT_OFF, grade
from fastgrpo.progress import log
from fastgrpo.settings import GradeSettings


def grade_rows(settings: GradeSettings) -> Iterator[dict[str, Any]]:
    """Each row with its verdict. All are checked before the first is graded."""
    rows = read_rows(settings, _checked)
    correct = undecided = 0
    for cells, arguments in rows:
        verdict = CUT_OFF if cells.get("truncated") is True else grade(*arguments, strict=settings.strict)
        correct, undecided = correct + verdict.correct, undecided + verdict.undecided
        yield cells | vars(verdict)
    log.info(f"{correct:,} of {len(rows):,} correct ({correct / len(rows):.1%}), {undecided:,} undecided")


def _checked(row: Row) -> tuple[dict[str, Any], tuple[str, str, tuple[str, ...], str | None]]:
    if not row.names["response"]:
        raise row.missing("response")
    return untyped(dict(row.cells)), (row.text("response") or "", row.answer(), row.choices(), row.text("unit"))
