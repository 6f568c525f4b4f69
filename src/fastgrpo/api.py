"""The commands as Python functions. Keywords are the settings of docs/settings.md.

Each checks its settings, data and folder before it imports torch, so that a mistake is quick to hear of.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgrpo.data.reading import digest, read_questions, read_sets
from fastgrpo.data.rows import ad_hoc_question
from fastgrpo.errors import UserError, raise_all
from fastgrpo.evaluation import causes, curation, suite
from fastgrpo.evaluation.comparison import comparable, paired_difference
from fastgrpo.evaluation.judge import Judge
from fastgrpo.evaluation.saved import finished_evaluations
from fastgrpo.folders import claim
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
    TrainSettings,
)
from fastgrpo.training.custom_rewards import load_rewards
from fastgrpo.training.trackers import check_installed

Recipe = str | Path | None


def train(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Run FAST-GRPO, or resume it. Returns the folder of the trained model."""
    settings = TrainSettings.resolve(recipe, **overrides)
    check_installed(settings)
    rewards, questions = load_rewards(settings.reward), read_questions(settings)
    with claim(settings.with_steps(len(questions)), "train", digest(questions)):
        from fastgrpo.policy.loading import load_policy
        from fastgrpo.training.reinforce import Reinforce

        model = Reinforce(load_policy(settings, questions), questions, settings, rewards).finish()
        log.info(f"Wrote {write_report(settings.out)}")
        return model


def sft(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Warm-start a model on worked solutions. Returns the folder of the trained model."""
    settings = SftSettings.resolve(recipe, **overrides)
    check_installed(settings)
    questions = read_questions(settings)
    raise_all([f"{q.origin}: no worked solution. Give it a 'solution'." for q in questions if not q.solutions])
    with claim(settings.with_steps(len(questions)), "sft", digest(questions)):
        from fastgrpo.policy.learner import Learner
        from fastgrpo.policy.loading import load_policy
        from fastgrpo.training.warm_start import WarmStart

        return WarmStart(Learner(load_policy(settings, questions), settings), questions).finish()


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
    asked = ad_hoc_question(question, settings.image)

    from fastgrpo.policy.loading import load_policy
    from fastgrpo.policy.sampler import Request, sample

    policy = load_policy(settings, [asked])
    (draft,) = sample(policy, [Request(asked, (settings.seed,))], settings)
    return [
        Reply(each.text, None if each.truncated else extract_answer(each.text), len(each.tokens), each.truncated)
        for each in draft.samples
    ]
