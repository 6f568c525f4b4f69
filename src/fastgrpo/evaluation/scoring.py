"""Running an evaluation. Each question's responses are saved as they end, so a stopped one resumes."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from fastgrpo.data import Question
from fastgrpo.evaluation.summary import read_tiers, summarise
from fastgrpo.folders import append_lines, json_lines, read_lines, write_text
from fastgrpo.policy.model import Policy
from fastgrpo.policy.sampler import Request
from fastgrpo.progress import track
from fastgrpo.rollouts import roll_out
from fastgrpo.settings import EvalSettings


def score(load: Callable[[], Policy], questions: Sequence[Question], settings: EvalSettings) -> dict[str, Any]:
    """Fill `settings.out` and return the summary. `load` is called only if there is something to sample."""
    tiers = read_tiers(settings.tiers, questions) if settings.tiers else None
    path = settings.out / "responses.jsonl"
    rows = read_lines(path)
    saved = Counter(row["row"] for row in rows)
    rows = [row for row in rows if saved[row["row"]] == settings.rollouts]
    if waiting := [index for index in range(len(questions)) if saved[index] != settings.rollouts]:
        policy = load()
        write_text(path, json_lines(rows))
        requests = (Request(questions[index], (settings.seed, index)) for index in waiting)
        for group in track(roll_out(policy, requests, settings, strict=False), "questions", len(waiting)):
            question = {"row": waiting[group.index], **group.question.record()}
            fresh = [question | {"sample": n} | response.record() for n, response in enumerate(group.responses)]
            append_lines(path, fresh)
            rows += fresh
    rows.sort(key=lambda row: (row["row"], row["sample"]))
    write_text(path, json_lines(rows))
    summary = summarise(rows, tiers)
    write_text(settings.out / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary
