"""The commands as Python functions. Keywords are the settings of docs/settings.md.

Each checks its settings, data and folder before it imports torch, so that a mistake is quick to hear of.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgrpo.data.reading import digest, read_questions, read_sets
from fastgrpo.data.rows import ad_hoc_question
from fastgrpo.errors import raise_all
from fastgrpo.evaluation import curation
from fastgrpo.folders import claim
from fastgrpo.grading import extract_answer
from fastgrpo.settings import (
    AskSettings,
    CurateSettings,
    DifficultySettings,
    EvalSettings,
    SftSettings,
    TrainSettings,
)

Recipe = str | Path | None


def train(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Run FAST-GRPO, or resume it. Returns the folder of the trained model."""
    from fastgrpo.training.custom_rewards import load_rewards

    settings = TrainSettings.resolve(recipe, **overrides)
    rewards, questions = load_rewards(settings.reward), read_questions(settings)
    with claim(settings.with_steps(len(questions)), "train", digest(questions)):
        from fastgrpo.policy.loading import load_policy
        from fastgrpo.training.reinforce import Reinforce

        return Reinforce(load_policy(settings, questions), questions, settings, rewards).finish()


def sft(recipe: Recipe = None, /, **overrides: Any) -> Path:
    """Warm-start a model on worked solutions. Returns the folder of the trained model."""
    settings = SftSettings.resolve(recipe, **overrides)
    questions = read_questions(settings)
    raise_all([f"{q.origin}: no worked solution. Give it a 'solution'." for q in questions if not q.solutions])
    with claim(settings.with_steps(len(questions)), "sft", digest(questions)):
        from fastgrpo.policy.learner import Learner
        from fastgrpo.policy.loading import load_policy
        from fastgrpo.training.warm_start import WarmStart

        return WarmStart(Learner(load_policy(settings, questions), settings), questions).finish()


def evaluate(recipe: Recipe = None, /, **overrides: Any) -> dict[str, Any]:
    """Score a model on questions. Returns what summary.json holds."""
    settings = EvalSettings.resolve(recipe, **overrides)
    questions = read_questions(settings)
    with claim(settings, "eval", digest(questions)):
        from fastgrpo.evaluation.scoring import score
        from fastgrpo.policy.loading import load_policy

        return score(lambda: load_policy(settings, questions), questions, settings)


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
