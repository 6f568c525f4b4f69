"""The command line. Flags are made from the settings; `commands.py` calls the library and prints."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from fastgrpo import ranks
from fastgrpo.cli.commands import COMMANDS, ON_SEVERAL_RANKS, Command
from fastgrpo.errors import Stopped, UserError, suggest
from fastgrpo.settings import OURS_FOR, flag


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> None:
    if ranks.RANK or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        parsed, unknown = _parser().parse_known_args(argv)
        options = vars(parsed)
        command = COMMANDS[name := options.pop("command")]
        if ranks.SIZE > 1 and name not in ON_SEVERAL_RANKS:
            raise UserError(f"`{name}` runs in one process. torchrun is for {', '.join(ON_SEVERAL_RANKS)}.")
        if ranks.RANK:
            _silence_output()
        if unknown:
            flags = map(flag, command.settings.model_fields)
            key = unknown[0].partition("=")[0].lstrip("-").replace("-", "_")
            hint = suggest(flag(OURS_FOR.get(key, key)), flags) if unknown[0].startswith("-") else ""
            raise UserError(f"Unknown argument {unknown[0]}.{hint}")

        from fastgrpo.signals import stopping_signals

        with stopping_signals():
            command.run(**options)
        sys.stdout.flush()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _silence_output()
        sys.exit(141)


def _silence_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fast-grpo", description="Train vision-language models with FAST-GRPO.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        summary = command.run.__doc__
        options: dict[str, Any] = {"allow_abbrev": False, "argument_default": argparse.SUPPRESS}
        _add_arguments(commands.add_parser(name, help=summary, description=summary, **options), command)
    return parser


def _add_arguments(parser: argparse.ArgumentParser, command: Command) -> None:
    """Values stay text here: the settings convert and check them, as they do a recipe's."""
    if command.positional:
        parser.add_argument(**command.positional)
    for key, field in sorted(command.settings.model_fields.items(), key=lambda item: not item[1].is_required()):
        if key == command.positional.get("dest"):
            continue
        options: dict[str, Any] = {"metavar": "N" if int in (field.annotation, *get_args(field.annotation)) else None}
        if field.annotation is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif field.annotation == list[int]:
            options |= {"nargs": "+", "action": "extend"}
        elif get_origin(field.annotation) is list:
            options["action"] = "append"
        elif get_origin(field.annotation) is Literal:
            options["metavar"] = "|".join(get_args(field.annotation))
        default = "" if field.is_required() or field.default in (None, [], False) else f" (default: {field.default})"
        parser.add_argument(flag(key), help=f"{field.description}{default}", **options)
