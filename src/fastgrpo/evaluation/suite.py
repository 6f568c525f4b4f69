"""The `eval` command: one or several benchmarks, with their tiers and their judge."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.data.reading import digest
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks import BENCHMARKS
from fastgrpo.evaluation.benchmarks.loading import each_benchmark, questions_of
from fastgrpo.evaluation.judge import Judge
from fastgrpo.evaluation.saved import finished_evaluations
from fastgrpo.evaluation.scoring import RESPONSES, collect, settle, unanswered
from fastgrpo.evaluation.speakers import Local, Speaker
from fastgrpo.evaluation.summary import Summary, own_tiers, summarise_suite
from fastgrpo.folders import cache_folder, claim, holding, model_digest, read_lines, write_text
from fastgrpo.progress import log
from fastgrpo.settings import EvalSettings, JudgeSettings

BASE_SAMPLING = {"rollouts": 8, "temperature": 1.0, "seed": 0, "min_new_tokens": 0, "endpoint": None, "tiers": None}


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    parts = [(part, questions_of(part)) for part in each_benchmark(settings)]
    if not parts:
        raise UserError(f"With several benchmarks, --data must hold a folder for each: {', '.join(BENCHMARKS)}.")
    judge = Judge(settings) if settings.judge else None
    if judge and not any(BENCHMARKS[name].judged for part, _ in parts for name in part.benchmark):
        raise UserError(f"--judge serves only {', '.join(n for n, each in BENCHMARKS.items() if each.judged)}.")
    with ExitStack() as held:
        if settings.is_suite:
            held.enter_context(claim(settings, "suite", ""))
        for part, questions in parts:
            held.enter_context(claim(part, "eval", digest(questions)))
        speaker = _speaker(settings)
        if waiting := [questions[index] for part, questions in parts for index in unanswered(questions, part)]:
            speaker.check(waiting)
            if judge:
                judge.speaker.check([])
        tiers = [base_tiers(part, questions, judge) if part.tiers else None for part, questions in parts]
        for part, questions in parts:
            if settings.is_suite:
                log.info(f"{BENCHMARKS[part.benchmark[0]].title}: {len(questions):,} questions")
            collect(speaker, questions, part)
        del speaker  # a local judge needs the memory
        summaries = [settle(part.out, judge, each) for (part, _), each in zip(parts, tiers, strict=True)]
        return ranks.lead(lambda: _close_suite(settings.out, summaries)) if settings.is_suite else summaries[0]


def regrade(folder: Path, settings: JudgeSettings) -> dict[str, Any]:
    judge, summaries = Judge(settings) if settings.judge else None, []
    for each in finished_evaluations([folder]):
        with holding(each.job.folder):
            summaries.append(settle(each.job.folder, judge))
    if len(summaries) == 1 and (folder / RESPONSES).exists():
        return summaries[0]
    return _close_suite(folder, summaries) if (folder / "run.json").exists() else {"evaluations": summaries}


def base_tiers(settings: EvalSettings, questions: Sequence[Question], judge: Judge | None = None) -> dict[int, str]:
    """Each question's tier by a base model's pass rate: from its evaluation, or sampled once and cached."""
    source, data = Path(str(settings.tiers)), digest(questions)
    if (source / "run.json").exists():
        same = [each for each in finished_evaluations([source]) if each.job.data_digest == data]
        if not same or not any(row["sample"] for row in same[0].rows):
            raise UserError(f"--tiers {source} is not an evaluation of these same questions with several --rollouts.")
        return own_tiers(same[0].rows)
    identity = [model_digest(str(settings.tiers)), data, settings.max_new_tokens, settings.max_pixels]
    # Ranks on other nodes may not share our cache.
    out = (
        (cache_folder() if ranks.SIZE == 1 else settings.out)
        / "tiers"
        / hashlib.sha256(json.dumps([*identity, judge and judge.name]).encode()).hexdigest()
    )
    base = settings.model_copy(update=BASE_SAMPLING | {"model": settings.tiers, "out": out})
    with ranks.leading(FileLock(out.with_suffix(".lock"))):  # evaluations that start together take turns
        out.mkdir(exist_ok=True)
        if waiting := unanswered(questions, base):
            log.info(f"Tiers: sampling {base.model} {base.rollouts} times on {len(waiting):,} questions")
        collect(Local(base), questions, base, previews=False)
        settle(out, judge)
        return own_tiers(read_lines(out / RESPONSES))


def _speaker(settings: EvalSettings) -> Speaker:
    if not settings.endpoint:
        return Local(settings)
    from fastgrpo.evaluation.endpoint import Endpoint

    return Endpoint(settings.endpoint, settings.model, "FASTGRPO_API_KEY", settings, settings.max_pixels)


def _close_suite(folder: Path, summaries: Sequence[Summary]) -> dict[str, Any]:
    suite = summarise_suite({summary["benchmark"]: summary for summary in summaries})
    write_text(folder / "summary.json", json.dumps(suite, indent=2) + "\n")
    return suite
