"""Each command: its settings, the call, and what it prints. Imports wait until they are needed."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastgrpo import settings
from fastgrpo.errors import UserError


def demo(**options: Any) -> None:
    """Run the whole job on a built-in task."""
    resolved = settings.DemoSettings.resolve(**options)

    from fastgrpo.demo import run_demo

    page = run_demo(resolved)
    _print_evaluations(resolved.out)
    print(f"The questions are unseen, and tiers are by the pass rate before training. Report: {page}")


def train(recipe: str | None = None, **options: Any) -> None:
    """Train with FAST-GRPO. Run again with the same --out, it resumes."""
    from fastgrpo import api

    model = api.train(recipe, **options)
    if not settings.TrainSettings.resolve(recipe, **options).dry_run:
        print(model)


def sft(recipe: str | None = None, **options: Any) -> None:
    """Warm-start a model on worked solutions, so that it writes the answer format."""
    from fastgrpo import api

    model = api.sft(recipe, **options)
    if not settings.SftSettings.resolve(recipe, **options).dry_run:
        print(model)


def evaluate(recipe: str | None = None, **options: Any) -> None:
    """Measure accuracy and length, overall and by tier."""
    from fastgrpo import api

    api.evaluate(recipe, **options)
    _print_evaluations(settings.EvalSettings.resolve(recipe, **options).out)


def study(studies: list[str], **options: Any) -> None:
    """Run variants of the method over several seeds, from one warm start, and compare them."""
    from fastgrpo import api
    from fastgrpo.study.plan import make_plan
    from fastgrpo.study.results import study_tables

    rows, resolved = api.run_study(*studies, **options), settings.StudySettings.resolve(**options)
    if resolved.dry_run:
        _print_lines(rows)
    else:
        print("\n\n".join(map(str, study_tables(make_plan(studies, resolved), rows))))


def regrade(folder: str, **options: Any) -> None:
    """Grade a finished evaluation again, by rule or with a judge. Needs no model and no data."""
    from fastgrpo import api

    api.regrade(folder, **options)
    _print_evaluations(folder)


def compare(folders: list[str]) -> None:
    """Print evaluations side by side, with each one's paired difference from the first."""
    _print_evaluations(*folders)


def errors(folder: str, **options: Any) -> None:
    """Sort an evaluation's wrong answers by cause, with a vision judge."""
    from fastgrpo import api
    from fastgrpo.evaluation.causes import cause_table
    from fastgrpo.evaluation.saved import finished_evaluations

    api.explain_errors(folder, **options)
    print(_printable(str(cause_table(finished_evaluations([folder])))))


def report(folders: list[str], **options: Any) -> None:
    """Write one HTML page on runs and evaluations, finished or not."""
    from fastgrpo import api

    print(api.write_report(*folders, **options))


def ask(question: str, **options: Any) -> None:
    """Put one question to a model."""
    from fastgrpo import api

    for reply in api.ask(question, **options):
        print(_printable(reply.text))
        print(f"({reply.length} tokens{', cut off' * reply.truncated})")


def grade(**options: Any) -> None:
    """Grade rows that have a response and an answer. Prints each as a JSON line."""
    from fastgrpo.evaluation.files import grade_rows

    _print_lines(grade_rows(settings.GradeSettings.resolve(**options)))


def inspect(**options: Any) -> None:
    """Print each question as it was read, as a JSON line. Loads no model."""
    from fastgrpo.data.reading import read_questions

    questions = read_questions(settings.DataSettings.resolve(**options))
    _print_lines(q.record() | {"images": [picture.size for picture in q.images]} for q in questions)


def difficulty(**options: Any) -> None:
    """Print each question's image complexity and, with a model, its pass rate and tier."""
    from fastgrpo import api

    _print_lines(api.difficulty(options.pop("data"), **options))


def curate(**options: Any) -> None:
    """Keep the distinct, checkable questions that a model sometimes gets right."""
    from fastgrpo import api

    for stage, count in api.curate(options.pop("data"), **options).items():
        print(f"{count:>9,}  {stage.replace('_', ' ')}")


def _print_lines(rows: Iterable[Mapping[str, Any]]) -> None:
    for row in rows:
        print(json.dumps(row, default=str))


def _print_evaluations(*folders: str | Path) -> None:
    from fastgrpo.evaluation.comparison import tables
    from fastgrpo.evaluation.saved import evaluations
    from fastgrpo.folders import jobs_in

    if not (found := evaluations(jobs_in(folders))):
        raise UserError(f"There is no evaluation in {', '.join(map(str, folders))}. Give the --out of `eval`.")
    print("\n\n".join(_printable(str(table)) for table in tables(found)))


def _printable(text: str) -> str:
    """Escape codes in a model's text must not reach the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Command:
    run: Callable[..., None]
    settings: type[settings.Settings]
    positional: Mapping[str, Any] = field(default_factory=dict)


RECIPE = {"dest": "recipe", "nargs": "?", "help": "a TOML file of settings; flags win over it"}
DATA = {"dest": "data", "nargs": "+", "help": "files, folders or hub ids"}
FOLDER = {"dest": "folder", "help": "the --out of an evaluation"}
FOLDERS = {"dest": "folders", "nargs": "+", "help": "the --out of earlier commands, or folders that hold several"}
STUDIES = {"dest": "studies", "nargs": "+", "help": "study files, or the names of those that ship"}
ON_SEVERAL_RANKS = ("train", "sft", "eval", "curate", "difficulty", "study")
COMMANDS = {
    "demo": Command(demo, settings.DemoSettings),
    "sft": Command(sft, settings.SftSettings, RECIPE),
    "train": Command(train, settings.TrainSettings, RECIPE),
    "eval": Command(evaluate, settings.EvalSettings, RECIPE),
    "compare": Command(compare, settings.Settings, FOLDERS),
    "regrade": Command(regrade, settings.JudgeSettings, FOLDER),
    "errors": Command(errors, settings.JudgeSettings, FOLDER),
    "report": Command(report, settings.ReportSettings, FOLDERS),
    "study": Command(study, settings.StudySettings, STUDIES),
    "ask": Command(ask, settings.AskSettings, {"dest": "question"}),
    "grade": Command(grade, settings.GradeSettings, DATA),
    "inspect": Command(inspect, settings.DataSettings, DATA),
    "difficulty": Command(difficulty, settings.DifficultySettings, DATA),
    "curate": Command(curate, settings.CurateSettings, DATA),
}
