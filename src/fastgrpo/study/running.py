"""Carrying out a plan. Every job resumes on its own, so the study does too."""

import math
from collections.abc import Sequence
from contextvars import copy_context
from functools import cache, partial

from fastgrpo import jobs, ranks
from fastgrpo.data import Question
from fastgrpo.data.reading import read_questions
from fastgrpo.errors import UserError
from fastgrpo.evaluation.benchmarks.loading import questions_of
from fastgrpo.evaluation.suite import base_tiers, evaluate
from fastgrpo.progress import log
from fastgrpo.settings import DataSettings, EvalSettings, TrainSettings
from fastgrpo.study.plan import LABORATORY, Plan, Trial


def carry_out(plan: Plan) -> None:
    for trial in plan.trials:  # a mistake in any data is heard before the first job
        _questions(trial.train)
    questions_of(plan.start[0])
    copy_context().run(_run_jobs, plan)  # what the jobs share goes when they end


def _run_jobs(plan: Plan) -> None:
    import torch

    from fastgrpo.study.laboratory import build
    from fastgrpo.study.workers import in_workers

    _share_features(plan)
    if plan.model == LABORATORY:
        ranks.lead(lambda: build(plan.out / "untrained"))
    if plan.warm_start:
        jobs.warm_start(plan.warm_start)
    for settings in plan.start:
        evaluate(settings)
    if (workers := min(plan.jobs or torch.get_num_threads(), len(plan.trials))) == 1 or ranks.SIZE > 1:
        for trial in plan.trials:
            log.info(_attempt(trial))
        return
    with in_workers(_attempt, plan.trials, workers, partial(_share_features, plan)) as outcomes:
        for number, outcome in enumerate(outcomes, 1):
            log.info(f"{number}/{len(plan.trials)}  {outcome}")


def _share_features(plan: Plan) -> None:
    """If no job trains the vision encoder, each image is encoded once for all of them."""
    from fastgrpo.policy.loading import SHARED_FEATURES

    tunings = [plan.warm_start, *(trial.train for trial in plan.trials)]
    if not any(settings and settings.train_vision for settings in tunings):
        SHARED_FEATURES.set({})


def _attempt(trial: Trial) -> str:
    questions = _questions(trial.train)
    steps = math.ceil(trial.train.step_count(len(questions)) * trial.variant.budget)
    if wanted := trial.variant.tier:
        shared = {key: getattr(trial.train, key) for key in ("model", "data", "out", "max_new_tokens", "max_pixels")}
        tiers = base_tiers(EvalSettings(**shared, tiers=trial.train.model), questions)
        if not (questions := [question for row, question in enumerate(questions) if tiers[row] == wanted]):
            raise UserError(f"The variant '{trial.name}' has nothing to train on: no question is {wanted}.")
    jobs.reinforce(trial.train.model_copy(update={"steps": steps}), questions)
    summary = evaluate(trial.eval)
    return f"{trial.name}, seed {trial.train.seed}: accuracy {summary['accuracy']:.3f}, length {summary['length']:.1f}"


def _questions(settings: TrainSettings) -> Sequence[Question]:
    return _read(tuple(settings.data), settings.limit, tuple(settings.columns), settings.video_frames)


@cache
def _read(data: tuple[str, ...], limit: int | None, columns: tuple[str, ...], frames: int) -> Sequence[Question]:
    return read_questions(DataSettings(data=data, limit=limit, columns=columns, video_frames=frames))
