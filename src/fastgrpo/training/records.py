"""What is written about a step: one line of metrics, and a line for each group."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from fastgrpo import ranks
from fastgrpo.data.previews import save_previews
from fastgrpo.folders import json_lines, write_text
from fastgrpo.method import TIERS, tier
from fastgrpo.training.step import Lesson, Step


def metrics(step: Step) -> dict[str, Any]:
    """Accuracy and length cover every group; rewards and the loss cover the kept ones."""
    responses = [response for group in step.groups for response in group.responses]
    row: dict[str, Any] = {
        "generated_tokens": sum(r.length for r in responses),
        "dropped_tokens": sum(r.length for r in responses) - sum(r.length for g in step.kept for r in g.responses),
        "accuracy": fmean(r.correct for r in responses),
        "length": fmean(r.length for r in responses),
        "answered": fmean(r.verdict.extracted is not None for r in responses),
        "formatted": fmean(r.formatted for r in responses),
        "truncated": fmean(r.truncated for r in responses),
        "undecided": sum(r.verdict.undecided for r in responses),
        "kept": len(step.kept),
        "kl": None,
    }
    for name in TIERS:
        groups = [group for group in step.groups if tier(step.s_ext[group.index]) == name]
        row[f"groups_{name}"] = len(groups)
        row[f"accuracy_{name}"] = _mean(r.correct for group in groups for r in group.responses)
        row[f"length_{name}"] = _mean(r.length for group in groups for r in group.responses)
    return row | (_lesson_metrics(step, step.lesson) if step.lesson else {})


def _lesson_metrics(step: Step, lesson: Lesson) -> dict[str, Any]:
    assessment, responses = lesson.assessment, [response for group in step.kept for response in group.responses]
    update = {
        key: value if value is not None and math.isfinite(value) else None for key, value in vars(lesson.update).items()
    }
    return {
        **update,
        "skipped": lesson.update.grad_norm is None,
        "reward": assessment.reward.mean().item(),
        "length_reward": assessment.length_reward.mean().item(),
        **{f"reward_{name}": values.mean().item() for name, values in lesson.custom.items()},
        "flat_groups": (assessment.advantage == 0).all(-1).double().mean().item(),
        "beta": assessment.beta.mean().item(),
        "theta": assessment.theta,
        "above_theta": int(assessment.hard.sum()),
        "kept_accuracy": fmean(r.correct for r in responses),
        "kept_formatted": fmean(r.formatted for r in responses),
        "kept_length": fmean(r.length for r in responses),
    }


def save_rollouts(step: Step, number: int, folder: Path) -> None:
    records = ranks.unite([{"step": number, **record} for record in _rollouts(step, folder)])
    if ranks.RANK == 0:
        (folder / "rollouts").mkdir(exist_ok=True)
        write_text(folder / "rollouts" / f"step-{number:06}.jsonl", json_lines(records))


def _rollouts(step: Step, folder: Path) -> Iterator[dict[str, Any]]:
    place = {group.index: row for row, group in enumerate(step.kept)}
    for group in ranks.share(step.groups):
        question, s_ext, row = group.question, step.s_ext[group.index], place.get(group.index)
        record = {**question.record(), "s_ext": s_ext, "tier": tier(s_ext), "kept": row is not None}
        record["previews"] = save_previews(question, folder)
        responses = [response.record() for response in group.responses]
        if step.lesson and row is not None:
            assessment = step.lesson.assessment
            record["complexity"] = step.lesson.complexity[row]
            record |= {name: getattr(assessment, name)[row].item() for name in ("s_d", "hard", "beta")}
            columns = {name: getattr(assessment, name) for name in ("length_reward", "reward", "advantage")}
            columns |= {f"reward_{name}": values for name, values in step.lesson.custom.items()}
            for name, values in columns.items():
                for response, value in zip(responses, values[row].tolist(), strict=True):
                    response[name] = value
        yield record | {"responses": responses}


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None
