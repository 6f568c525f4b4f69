"""Each command: its settings, the call, and what it prints. Imports wait until they are needed."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fastgrpo import settings


def demo(**options: Any) -> None:
    """Run the whole job on a built-in task."""
    resolved = settings.DemoSettings.resolve(**options)

    from fastgrpo.demo import run_demo

    print("Accuracy / tokens on unseen questions. Tiers are by the pass rate before training.")
    _print_summaries(run_demo(resolved))


def train(recipe: str | None = None, **options: Any) -> None:
    """Train with FAST-GRPO. Run again with the same --out, it resumes."""
    from fastgrpo import api

    print(api.train(recipe, **options))


def sft(recipe: str | None = None, **options: Any) -> None:
    """Warm-start a model on worked solutions, so that it writes the answer format."""
    from fastgrpo import api

    print(api.sft(recipe, **options))


def evaluate(recipe: str | None = None, **options: Any) -> None:
    """Measure accuracy and length, overall and by tier."""
    from fastgrpo import api

    summary = api.evaluate(recipe, **options)
    _print_summaries({"accuracy / tokens": summary})
    print(f"{summary['formatted']:.1%} formatted, {summary['truncated']:.1%} cut off, {summary['undecided']} undecided")


def ask(question: str, **options: Any) -> None:
    """Put one question to a model."""
    from fastgrpo import api

    for reply in api.ask(question, **options):
        # Escape codes in a model's text must not reach the terminal.
        print("".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in reply.text))
        print(f"({reply.length} tokens{', cut off' * reply.truncated})")


def grade(**options: Any) -> None:
    """Grade rows that have a response and an answer. Prints each as a JSON line."""
    from fastgrpo.grading.files import grade_rows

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


def _print_summaries(summaries: Mapping[str, Mapping[str, Any]]) -> None:
    columns = [{**summary["tiers"], "all": summary} for summary in summaries.values()]
    print(f"{'tier':<8}{'questions':>9}", *(f"{name:>18}" for name in summaries))
    for tier, first in columns[0].items():
        cells = (f"{column[tier]['accuracy']:.3f} / {column[tier]['length']:5.1f}" for column in columns)
        print(f"{tier:<8}{first['questions']:>9}", *(f"{cell:>18}" for cell in cells))


@dataclass(frozen=True)
class Command:
    run: Callable[..., None]
    settings: type[settings.Settings]
    positional: Mapping[str, Any] = field(default_factory=dict)


RECIPE = {"dest": "recipe", "nargs": "?", "help": "a TOML file of settings; flags win over it"}
DATA = {"dest": "data", "nargs": "+", "help": "files, folders or hub ids"}
COMMANDS = {
    "demo": Command(demo, settings.DemoSettings),
    "sft": Command(sft, settings.SftSettings, RECIPE),
    "train": Command(train, settings.TrainSettings, RECIPE),
    "eval": Command(evaluate, settings.EvalSettings, RECIPE),
    "ask": Command(ask, settings.AskSettings, {"dest": "question"}),
    "grade": Command(grade, settings.GradeSettings, DATA),
    "inspect": Command(inspect, settings.DataSettings, DATA),
    "difficulty": Command(difficulty, settings.DifficultySettings, DATA),
    "curate": Command(curate, settings.CurateSettings, DATA),
}
