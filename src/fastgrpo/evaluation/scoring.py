"""Filling an evaluation's folder. Each question's responses are saved as they end, so a stopped one resumes."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.data.previews import save_previews
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks import benchmark_of, verdict
from fastgrpo.evaluation.judge import Failure, Judge
from fastgrpo.evaluation.speakers import Speaker, Utterance
from fastgrpo.evaluation.summary import summarise
from fastgrpo.folders import append_lines, json_lines, read_lines, write_text
from fastgrpo.grading import is_formatted
from fastgrpo.progress import log, track
from fastgrpo.settings import EvalSettings

RESPONSES = "responses.jsonl"
MOST_FAILURES = 16  # in a row, before an endpoint is given up on


def unanswered(questions: Sequence[Question], settings: EvalSettings) -> list[int]:
    saved = ranks.lead(lambda: _tidy(settings.out, settings.rollouts))
    return [index for index in range(len(questions)) if index not in saved]


def _tidy(folder: Path, rollouts: int) -> set[int]:
    """Leave one file, of the questions that have all their responses, and return those."""
    paths = [
        *folder.glob(RESPONSES),
        *folder.glob(f".{RESPONSES}.rank-*"),
    ]  # each further rank appends to a file of its own
    rows = {(row["row"], row["sample"]): row for path in paths for row in read_lines(path)}
    whole = {index for index, count in Counter(index for index, _ in rows).items() if count == rollouts}
    if paths:
        write_text(folder / RESPONSES, json_lines(row for row in rows.values() if row["row"] in whole))
    for path in set(paths) - {folder / RESPONSES}:
        path.unlink()
    return whole


def collect(speaker: Speaker, questions: Sequence[Question], settings: EvalSettings, previews: bool = True) -> None:
    """Sample and save the responses that are not there yet."""
    if not (waiting := unanswered(questions, settings)):
        return
    failure = _answer(speaker, questions, ranks.share(waiting), settings, previews)
    failure = max(ranks.gather(failure))
    if missing := unanswered(questions, settings):
        raise UserError(
            f"{len(missing):,} of {len(questions):,} questions got no response. {failure}\n"
            "The others are saved; the same command tries these again."
        )


def _answer(
    speaker: Speaker, questions: Sequence[Question], waiting: Sequence[int], settings: EvalSettings, previews: bool
) -> str:
    """Returns the last failure, if there was one."""
    path = settings.out / (f".{RESPONSES}.rank-{ranks.RANK}" if ranks.RANK else RESPONSES)
    asked = [(questions[index], (settings.seed, index)) for index in waiting]
    failure, streak = "", 0
    for place, result in track(speaker.answer(asked, settings), "questions", len(asked)):
        index, question = waiting[place], questions[waiting[place]]
        if isinstance(result, str) or any(each.length is None for each in result):
            why = result if isinstance(result, str) else "the reply has no `usage`, so its length is unknown"
            failure, streak = f"{question.origin}: {why}", streak + 1
            if streak == MOST_FAILURES:
                break
            continue
        record = {"row": index, **question.record()}
        record["previews"] = save_previews(question, settings.out) if previews else []
        if settings.benchmark:
            record |= {"benchmark": settings.benchmark[0], "facts": question.columns.get("facts", {})}
            record["prompt"] = question.prompt()
        append_lines(path, [_row(record | {"sample": n}, each) for n, each in enumerate(result)])
        streak = 0
    return failure


def _row(record: dict[str, Any], said: Utterance) -> dict[str, Any]:
    row = record | {"response": said.text, "length": said.length, "truncated": said.truncated}
    return row | {"formatted": not said.truncated and is_formatted(said.text)} | verdict(row)


def settle(folder: Path, judge: Judge | None = None, tiers: Mapping[int, str] | None = None) -> dict[str, Any]:
    """Grade the saved responses and write the summary. Findings and tiers already saved stand, unless replaced."""
    return ranks.lead(lambda: _settle(folder, judge, tiers))


def _settle(folder: Path, judge: Judge | None, tiers: Mapping[int, str] | None) -> dict[str, Any]:
    rows = sorted(read_lines(folder / RESPONSES), key=lambda row: (row["row"], row["sample"]))
    if judge and benchmark_of(rows[0]).judged:
        _consult(judge, rows, folder)
    for row in rows:
        row |= verdict(row) | ({"tier": tiers[row["row"]]} if tiers else {})
    write_text(folder / RESPONSES, json_lines(rows))
    summary = summarise(rows)
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    if summary["unjudged"]:
        why = next(row["judge_failure"] for row in rows if row["score"] is None)
        log.warning(
            f"The judge failed on {summary['unjudged']:,} of {len(rows):,} responses, which are left out of the "
            f"score ({why}). `fast-grpo regrade {folder}` with the same judge tries them again."
        )
    return summary


def _consult(judge: Judge, rows: list[dict[str, Any]], folder: Path) -> None:
    benchmark = benchmark_of(rows[0])
    for row in rows:
        row |= {"judge": judge.name, "findings": [], "judge_failure": None}
    while queries := [
        (row, query)
        for row in rows
        if not row["truncated"] and not row["judge_failure"] and (query := benchmark.query(row, row["findings"]))
    ]:
        for (row, _), finding in zip(queries, judge.ask([(query, ()) for _, query in queries], folder), strict=True):
            if isinstance(finding, Failure):
                row["judge_failure"] = finding.reason
            else:
                row["findings"].append(finding)
