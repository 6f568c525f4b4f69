"""Prints docs/settings.md, from the settings themselves: `python -m fastgrpo.cli.reference`."""

from collections import defaultdict
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from fastgrpo.cli.commands import COMMANDS
from fastgrpo.settings import flag

INTRODUCTION = """# Settings

Every setting is a flag (`--max-new-tokens 256`), a key in a recipe (`max_new_tokens = 256`) and a Python keyword. \
`train`, `sft` and `eval` take a recipe as their first argument, and a flag wins over it. Paths in a recipe start \
from the current folder. A run's `config.toml` is itself a recipe. `fast-grpo COMMAND --help` lists one command's \
settings. `make docs` writes this page from the code.

`FASTGRPO_CACHE` moves the cache, which is otherwise in the user's cache folder. It holds image entropies and the \
samples behind `--tiers MODEL`. Embedded images wait there too while a command runs.
"""


def reference() -> str:
    """A section for each set of commands, with the settings that exactly those commands share."""
    users = defaultdict(list)
    for name, command in COMMANDS.items():
        for key, field in command.settings.model_fields.items():
            users[_row(key, field)].append(f"`{name}`")
    sections = defaultdict(list)
    for row, names in users.items():
        sections[tuple(names)].append(row)
    tables = (
        "\n".join([f"## {', '.join(names)}\n", "| Flag | Default | Meaning |", "|---|---|---|", *rows, ""])
        for names, rows in sorted(sections.items(), key=lambda section: -len(section[0]))
    )
    return "\n".join([INTRODUCTION, *tables])


def _row(key: str, field: FieldInfo) -> str:
    default = "required" if field.is_required() else "" if field.default in (None, [], "") else f"`{field.default}`"
    options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    meaning = f"{field.description}: {', '.join(f'`{o}`' for o in options)}" if options else field.description
    return f"| `{flag(key)}` | {default} | {meaning} |"


if __name__ == "__main__":
    print(reference(), end="")
