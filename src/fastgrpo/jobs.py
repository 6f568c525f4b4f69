"""Training jobs, from their settings. Each checks all it can before it imports torch."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.data.reading import digest, read_questions
from fastgrpo.errors import UserError, raise_all, within_memory
from fastgrpo.folders import claim, is_finished, release_rewards
from fastgrpo.settings import SftSettings, TrainSettings, TuningSettings
from fastgrpo.training.custom_rewards import FaultyReward, load_rewards


@within_memory("weights")
def reinforce(settings: TrainSettings, questions: Sequence[Question] | None = None) -> Path:
    _check_requirements(settings)
    rewards, questions = load_rewards(settings.reward), questions or read_questions(settings)
    if (settings := settings.with_steps(len(questions))).dry_run:
        return _rehearse(settings, questions)
    code = {reward.name: source for reward in rewards if (source := reward.digest())}
    with claim(settings, "train", digest(questions), code):
        if not is_finished(settings):
            from fastgrpo.policy.loading import load_policy
            from fastgrpo.training.reinforce import Reinforce

            try:
                Reinforce(load_policy(settings, questions), questions, settings, rewards).finish()
            except FaultyReward:
                release_rewards(settings.out)
                raise
    return settings.out / "model"


@within_memory("weights")
def warm_start(settings: SftSettings) -> Path:
    _check_requirements(settings)
    questions = read_questions(settings)
    fix = "Give it a 'solution', or name that column with --columns solution=COLUMN."
    raise_all([f"{q.origin}: no worked solution. {fix}" for q in questions if not q.solutions])
    if (settings := settings.with_steps(len(questions))).dry_run:
        return _rehearse(settings, questions)
    with claim(settings, "sft", digest(questions)):
        if not is_finished(settings):
            from fastgrpo.policy.learner import Learner
            from fastgrpo.policy.loading import load_policy
            from fastgrpo.training.warm_start import WarmStart

            WarmStart(Learner(load_policy(settings, questions), settings), questions).finish()
    return settings.out / "model"


def _rehearse(settings: TuningSettings, questions: Sequence[Question]) -> Path:
    from fastgrpo.training.dry_run import dry_run

    print(dry_run(settings, questions))
    return settings.out / "model"


def _check_requirements(settings: TuningSettings) -> None:
    extras: dict[str, str] = {f"--log-to {name}": name for name in settings.log_to}
    extras |= {"--four-bit": "bitsandbytes"} if settings.four_bit else {}
    missing = {flag: name for flag, name in extras.items() if not find_spec(name)}
    raise_all([f"{flag} needs an extra: pip install 'fast-grpo[{name}]'." for flag, name in missing.items()])
    if settings.four_bit and ranks.SIZE > 1:
        raise UserError("--four-bit is for one device. Under torchrun leave it out, since the weights are sharded.")
