"""The whole job on a built-in task: a warm start, FAST-GRPO, and an evaluation before, halfway and after."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from fastgrpo.data.reading import digest
from fastgrpo.data.tasks import generate
from fastgrpo.errors import UserError
from fastgrpo.evaluation.scoring import collect, settle
from fastgrpo.evaluation.speakers import Local
from fastgrpo.evaluation.suite import base_tiers
from fastgrpo.folders import claim
from fastgrpo.policy.learner import Learner
from fastgrpo.policy.loading import load_policy
from fastgrpo.progress import log
from fastgrpo.report.page import write_page
from fastgrpo.settings import DemoSettings, EvalSettings, SftSettings, TrainSettings
from fastgrpo.training.reinforce import Reinforce
from fastgrpo.training.warm_start import WarmStart

TASK = "charts"
TRAIN_QUESTIONS, TEST_QUESTIONS = 96, 48
WARM_START: dict[str, Any] = {"lr": 1e-4, "questions": 3}
TRAINING: dict[str, Any] = {"lr": 6e-6, "steps": 28, "save_every": 14}
SAMPLING: dict[str, Any] = {"max_new_tokens": 128}


def run_demo(demo: DemoSettings) -> Path:
    """Returns the report. One model stays loaded throughout, so each picture is encoded once."""
    train = list(islice(generate(TASK, "train", demo.seed), TRAIN_QUESTIONS))
    test = list(islice(generate(TASK, "test", demo.seed), TEST_QUESTIONS))

    # Two terse to one wordy: if the first half made every response wordy, the second would have no short one to
    # reward. Each lesson has the same mix, or the model's own would be left to the luck of the last batches.
    lessons = [replace(q, solutions=(q.solutions[0], *q.solutions)) for q in train]

    def stage(name: str, model: object, split: str, limit: int) -> dict[str, Any]:
        data = {"data": f"builtin:{TASK}/{split}/{demo.seed}", "limit": limit}
        return dict(demo) | data | {"model": str(model), "out": demo.out / name}

    def evaluate(name: str, model: object) -> None:
        log.info(f"Evaluating: {name}")
        tiers = None if name == "before" else demo.out / "before"
        settings = EvalSettings(**stage(name, model, "test", len(test)), **SAMPLING, rollouts=4, tiers=tiers)
        with claim(settings, "eval", digest(test)):
            collect(Local(settings, lambda: policy), test, settings)
            settle(settings.out, tiers=base_tiers(settings, test) if tiers else None)

    warm = SftSettings(**stage("warm", demo.model, "train", len(train)), **WARM_START)
    with claim(warm.with_steps(len(train)), "sft", digest(lessons)):
        policy = load_policy(warm, train + test)
        log.info("Warm start: learning the answer format from terse and wordy solutions")
        warm_model = WarmStart(Learner(policy, warm), lessons).finish()
    evaluate("before", warm_model)

    fast = TrainSettings(**stage("train", warm_model, "train", len(train)), **TRAINING, **SAMPLING)
    with claim(fast, "train", digest(train)):
        run = Reinforce(policy, train, fast)
        log.info("FAST-GRPO, first half: Easy questions are dropped")
        run.advance(run.steps // 2)
        if run.done > run.steps // 2 and not (demo.out / "halfway" / "summary.json").exists():
            raise UserError(f"{demo.out} is past halfway but has lost that evaluation. Choose another --out.")
        evaluate("halfway", f"{fast.out} at step {run.steps // 2}")
        log.info("FAST-GRPO, second half: Hard questions are dropped")
        evaluate("after", run.finish())
    return write_page([demo.out], demo.out / "report.html")
