"""The commands as Python functions. Keywords are the settings of docs/settings.md.

Each checks its settings, data and folder before it imports torch, so that a mistake is quick to hear of.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgrpo import jobs, ranks
from fastgrpo.data.reading import read_questions, read_sets
from fastgrpo.data.rows import ad_hoc_question
from fastgrpo.errors import UserError
from fastgrpo.evaluation import causes, curation, suite
from fastgrpo.evaluation.comparison import comparable, paired_difference
from fastgrpo.evaluation.judge import Judge
from fastgrpo.evaluation.saved import finished_evaluations
from fastgrpo.folders import holding, write_text
from fastgrpo.grading import extract_answer
from fastgrpo.progress import log
from fastgrpo.settings import (
    AskSettings,
    CurateSettings,
    DifficultySettings,
    EvalSettings,
    JudgeSettings,
    ReportSettings,
    SftSettings,
    StudySettings,
    TrainSettings,
)
from fastgrpo.study.plan import START, make_plan
from fastgrpo.study.results import results_of
from fastgrpo.study.running import carry_out

Recipe = str | Path | None


def train(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Run FAST-GRPO, or resume it. Returns the folder of the trained model."""
    model = jobs.reinforce(settings := TrainSettings.resolve(recipe, **overrides))
    if not settings.dry_run:
        log.info(f"Wrote {ranks.lead(lambda: write_report(settings.out))}")
    return model


def sft(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Warm-start a model on worked solutions. Returns the folder of the trained model."""
    return jobs.warm_start(SftSettings.resolve(recipe, **overrides))


def run_study(study: str | Path, /, *others: str | Path, **overrides: Any) -> list[dict[str, Any]]:
    """Run every variant at every seed, or resume. Returns what results.json holds, or the runs of a `dry_run`."""
    from fastgrpo.report.page import write_study_page

    settings = StudySettings.resolve(**overrides)
    plan = make_plan([study, *others], settings)
    if settings.dry_run:
        return [{"variant": trial.name, **trial.variant.model_dump(), **dict(trial.train)} for trial in plan.trials]
    if (plan.out / "results.json").exists() and not (plan.out / START).exists():
        raise UserError(f"{plan.out} holds a results.json that is not a study's. Choose another --out.")
    with ranks.leading(holding(plan.out)):
        carry_out(plan)
        results = results_of(plan)
        ranks.lead(lambda: write_text(plan.out / "results.json", json.dumps(results, indent=2) + "\n"))
        log.info(f"Wrote {ranks.lead(lambda: write_study_page(plan, results))}")
    return results


def evaluate(recipe: Recipe = None, /, **overrides: Any) -> dict[str, Any]:
    """Score a model on questions or benchmarks. Returns what summary.json holds."""
    return suite.evaluate(EvalSettings.resolve(recipe, **overrides))


def regrade(folder: str | Path, /, **overrides: Any) -> dict[str, Any]:
    """Grade a finished evaluation again, with no model and no data. Returns what summary.json then holds."""
    return suite.regrade(Path(folder), JudgeSettings.resolve(**overrides))


def compare(folder: str | Path, baseline: str | Path, /) -> dict[str, Any]:
    """The paired differences in accuracy and length, `folder` less `baseline`, with their intervals."""
    both = finished_evaluations([folder]) + finished_evaluations([baseline])
    if len(both) != 2 or len(comparable(both)) != 1:
        raise UserError(f"{folder} and {baseline} must each be one evaluation, of the same questions.")
    return paired_difference(both[0].rows, both[1].rows)


def explain_errors(folder: str | Path, /, **overrides: Any) -> dict[str, dict[str, Any]]:
    """Sort wrong answers by cause. Returns what errors.json holds, for each evaluation in `folder`."""
    settings = JudgeSettings.resolve(**overrides)
    found, judge = finished_evaluations([folder]), Judge(settings) if settings.judge else None
    return {each.job.name: causes.analyse(each, judge) for each in found}


def write_report(folder: str | Path, /, *others: str | Path, **overrides: Any) -> Path:
    """Write one HTML page on the runs and evaluations in these folders. Returns its path."""
    from fastgrpo.report.page import write_page

    return write_page([folder, *others], ReportSettings.resolve(**overrides).out or Path(folder, "report.html"))


def difficulty(data: Any, /, **overrides: Any) -> list[dict[str, Any]]:
    """Each question's image complexity and, given a `model`, its pass rate and tier."""
    settings = DifficultySettings.resolve(data=data, **overrides)
    questions = read_questions(settings)

    from fastgrpo.evaluation.difficulty import rate

    return rate(questions, settings)


def curate(data: Any, /, **overrides: Any) -> dict[str, int]:
    """Write the questions worth training on to `out`. Returns how many each stage removed."""
    settings = CurateSettings.resolve(data=data, **overrides)
    questions, test = read_sets(settings, settings.data, settings.test)
    return curation.curate(questions, test, settings)


@dataclass(frozen=True)
class Reply:
    text: str  # with its reasoning
    answer: str | None
    length: int  # in tokens
    truncated: bool


def ask(question: str, /, **overrides: Any) -> list[Reply]:
    """Put one question to a model. Returns a reply for each of `rollouts`, which is 1 by default."""
    settings = AskSettings.resolve(**overrides)
    asked = ad_hoc_question(question, settings.image, settings.video, settings.video_frames)

    from fastgrpo.policy.loading import load_policy
    from fastgrpo.policy.sampler import Request, sample

    policy = load_policy(settings, [asked])
    (draft,) = sample(policy, [Request(asked, (settings.seed,))], settings)
    return [
        Reply(each.text, None if each.truncated else extract_answer(each.text), len(each.tokens), each.truncated)
        for each in draft.samples
    ]
