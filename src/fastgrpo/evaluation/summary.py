"""Accuracy and length, overall and by tier."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fastgrpo.data import Question
from fastgrpo.errors import UserError
from fastgrpo.folders import FORMAT, read_lines
from fastgrpo.method import TIERS, tier

Row = Mapping[str, Any]  # a line of responses.jsonl


def summarise(rows: Sequence[Row], tiers: Mapping[int, str] | None = None) -> dict[str, Any]:
    """Without `tiers`, several samples a question are sorted by their own pass rate; one is not sorted."""
    if tiers is None and any(row["sample"] for row in rows):
        tiers = _own_tiers(rows)
    by_tier = {name: [row for row in rows if tiers[row["row"]] == name] for name in TIERS} if tiers else {}
    return {
        "format": FORMAT,
        **_scores(rows),
        "responses": len(rows),
        "formatted": fmean(row["formatted"] for row in rows),
        "truncated": fmean(row["truncated"] for row in rows),
        "undecided": sum(row["undecided"] for row in rows),
        "tiers": {name: _scores(members) for name, members in by_tier.items() if members},
    }


def read_tiers(folder: Path, questions: Sequence[Question]) -> dict[int, str]:
    """Each row's tier by the pass rates of an earlier evaluation of the same questions."""
    rows = read_lines(folder / "responses.jsonl")
    if {row["row"]: (row["id"], row["question"]) for row in rows} != {
        index: (question.id, question.text) for index, question in enumerate(questions)
    }:
        raise UserError(f"--tiers {folder} is not a finished evaluation of these same questions.")
    return _own_tiers(rows)


def _own_tiers(rows: Sequence[Row]) -> dict[int, str]:
    wrong = defaultdict(list)
    for row in rows:
        wrong[row["row"]].append(not row["correct"])
    return {index: tier(fmean(values)) for index, values in wrong.items()}


def _scores(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "questions": len({row["row"] for row in rows}),
        "accuracy": fmean(row["correct"] for row in rows),
        "length": fmean(row["length"] for row in rows),
    }
