"""Teach a vision-language model to think briefly on easy questions and at length on hard ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastgrpo.errors import UserError

if TYPE_CHECKING:
    from fastgrpo import method
    from fastgrpo.api import (
        ask,
        compare,
        curate,
        difficulty,
        evaluate,
        explain_errors,
        regrade,
        run_study,
        sft,
        train,
        write_report,
    )
    from fastgrpo.grading import grade

__all__ = [
    "UserError",
    "ask",
    "compare",
    "curate",
    "difficulty",
    "evaluate",
    "explain_errors",
    "grade",
    "method",
    "regrade",
    "run_study",
    "sft",
    "train",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and grading does not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'fastgrpo' has no attribute '{name}'")
    if name == "method":
        return import_module("fastgrpo.method")
    return getattr(import_module("fastgrpo.grading" if name == "grade" else "fastgrpo.api"), name)
