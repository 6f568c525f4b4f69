"""How hard each question is, to look at and for a model."""

from collections.abc import Sequence
from typing import Any

from fastgrpo import ranks
from fastgrpo.complexity import image_complexity, most_complex
from fastgrpo.data import Question
from fastgrpo.method import tier
from fastgrpo.policy.hardware import Hardware
from fastgrpo.policy.loading import load_policy
from fastgrpo.policy.sampler import Request, sample
from fastgrpo.progress import track
from fastgrpo.rollouts import roll_out
from fastgrpo.settings import DifficultySettings

AT_ONCE = 256 * ranks.SIZE  # questions whose responses are held


def rate(questions: Sequence[Question], settings: DifficultySettings) -> list[dict[str, Any]]:
    policy = load_policy(settings, questions) if settings.model else None
    images = image_complexity(questions, settings, Hardware.choose(settings.device).device)
    rows = [{"id": question.id, **vars(most_complex(question, images))} for question in questions]
    if policy:
        requests = [Request(question, (settings.seed, index)) for index, question in enumerate(questions)]
        for start in track(range(0, len(requests), AT_ONCE), f"questions, by the {AT_ONCE}"):
            part = requests[start : start + AT_ONCE]
            for group in roll_out(lambda mine: sample(policy, mine, settings), part, strict=False):
                correct = sum(response.correct for response in group.responses)
                s_ext = (settings.rollouts - correct) / settings.rollouts
                rows[start + group.index] |= {"pass_rate": correct / settings.rollouts, "tier": tier(s_ext)}
    return rows
