"""Error analysis: why each wrong answer is wrong."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastgrpo.data.images import Picture
from fastgrpo.data.previews import preview_path
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks.base import Query, Row, lettered, quoted
from fastgrpo.evaluation.comparison import Table, percent
from fastgrpo.evaluation.judge import Failure, Judge
from fastgrpo.evaluation.saved import Evaluation
from fastgrpo.folders import FORMAT, holding, json_lines, read_lines, write_text

BY_JUDGE = {
    "visual perception": "it misread or overlooked something in the image",
    "propagated reasoning": "it saw correctly, but a slip in logic or arithmetic carried through to the answer",
    "knowledge conflict": "it lacked a fact or formula, used a false one, or trusted what it knew over what it saw",
    "other": "none of these, or the response is in fact right",
}
CAUSES = (*BY_JUDGE, "format", "truncated", "unlabelled")
NAMED = re.compile(r"(?i)(?:\A|cause\W*:)\W*(?:(visual)|(propagated)|(knowledge)|(other)\b)")


def analyse(evaluation: Evaluation, judge: Judge | None) -> dict[str, Any]:
    """Write errors.jsonl, a line for each wrong response, and errors.json, which is returned."""
    folder, wrong = evaluation.job.folder, [row for row in evaluation.rows if row["correct"] is False]
    with holding(folder):
        earlier = {(row["row"], row["sample"]): row for row in labels_of(evaluation) if row["by"] == "model"}
        labels = [_by_rule(row) or (None if judge else earlier.get((row["row"], row["sample"]))) for row in wrong]
        open_cases = [row for row, label in zip(wrong, labels, strict=True) if not label]
        found = iter(judge.ask([(_query(row), _images(row, folder)) for row in open_cases], folder) if judge else ())
        rows = [
            {key: row[key] for key in ("row", "sample", "id")} | (label or _by_judge(next(found, None), judge))
            for row, label in zip(wrong, labels, strict=True)
        ]
        write_text(folder / "errors.jsonl", json_lines(rows))
        counts = Counter(row["cause"] for row in rows)
        summary = {"format": FORMAT, "wrong": len(rows), "causes": {cause: counts[cause] for cause in CAUSES}}
        summary["model_labelled_by"] = next((row["judge"] for row in rows if row["by"] == "model"), None)
        write_text(folder / "errors.json", json.dumps(summary, indent=2) + "\n")
    return summary


def labels_of(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Those saved, for the responses that are still wrong."""
    wrong = {(row["row"], row["sample"]) for row in evaluation.rows if row["correct"] is False}
    return [row for row in read_lines(evaluation.job.folder / "errors.jsonl") if (row["row"], row["sample"]) in wrong]


def cause_table(evaluations: Sequence[Evaluation]) -> Table:
    labels = [labels_of(each) for each in evaluations]
    counts = [Counter(row["cause"] for row in own) for own in labels]
    rows = [
        [cause, *(f"{count[cause]:,} ({percent(count[cause] / max(count.total(), 1))}%)" for count in counts)]
        for cause in CAUSES
    ]
    judges = sorted({row["judge"] for own in labels for row in own if row["by"] == "model"})
    notes = [f"The first four causes are model-labelled, by {', '.join(judges)}."] if judges else []
    notes += [f"Unlabelled: {row['reason']}" for own in labels for row in own if row["cause"] == "unlabelled"][:1]
    return Table("Wrong answers by cause", ["", *(each.job.name for each in evaluations)], rows, notes)


def _by_rule(row: Row) -> dict[str, Any] | None:
    if row["truncated"]:
        return {"cause": "truncated", "reason": "It reached the token limit.", "by": "rule"}
    if row["extracted"] is None and not row["undecided"]:
        return {"cause": "format", "reason": "No answer could be found in it.", "by": "rule"}
    return None


def _by_judge(finding: str | Failure | None, judge: Judge | None) -> dict[str, Any]:
    if isinstance(finding, str) and judge:
        cause, _, reason = finding.partition(": ")
        return {"cause": cause, "reason": reason, "by": "model", "label": "model-labelled", "judge": judge.name}
    why = f"the judge failed: {finding.reason}" if isinstance(finding, Failure) else "no --judge was given."
    return {"cause": "unlabelled", "reason": why, "by": None}


def _query(row: Row) -> Query:
    question = "\n".join([row["question"], *lettered(row["choices"] or ())])
    kinds = "\n".join(f"- {cause}: {meaning}" for cause, meaning in BY_JUDGE.items())
    return Query(
        f"{quoted(question=question, reference=row['answer'], response=row['response'])}\n"
        f"The response was marked wrong. Find its first mistake, and choose one cause:\n{kinds}\n"
        "Reply with two lines:\nCause: ...\nReason: one sentence",
        _read,
    )


def _read(reply: str) -> str | None:
    named = {found.lastindex for found in NAMED.finditer(reply)}
    reason = re.search(r"(?is)\breason\W*:\W*(\w.*)", reply)
    if len(named) != 1 or not reason:
        return None
    return f"{list(BY_JUDGE)[(named.pop() or 0) - 1]}: {' '.join(reason[1].split())}"


def _images(row: Row, folder: Path) -> tuple[Picture, ...]:
    try:
        return tuple(Picture.check(preview_path(folder, name).read_bytes) for name in row["previews"])
    except (OSError, UserError):
        raise UserError(f"{folder / 'previews'} has lost the image of question {row['id']}. Restore it.") from None
