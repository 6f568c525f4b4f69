"""Rewards that users write: a function from a group to one number for each response."""

import hashlib
import inspect
import math
import re
import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastgrpo.errors import UserError, suggest

if TYPE_CHECKING:  # rewards are checked before torch is imported
    from fastgrpo.rollouts import Group


class FaultyReward(UserError):
    """Its code must be mended before the run can go on."""


@dataclass(frozen=True)
class CustomReward:
    name: str
    function: Callable[["Group"], Sequence[float]]
    weight: float

    def digest(self) -> str | None:
        """Of the function's own source, where Python keeps that."""
        if getattr(self.function, "__name__", "") == "<lambda>":  # its source is the whole line that it is on
            return None
        try:
            return hashlib.sha256(inspect.getsource(self.function).strip().encode()).hexdigest()[:32]
        except (OSError, TypeError):
            return None

    def score(self, group: "Group") -> list[float]:
        """Before weighting."""
        where = f"The reward '{self.name}', on {group.question.origin},"
        with _users_code(where):
            result = self.function(group)
        try:
            values = [float(value) for value in result]
        except (TypeError, ValueError):
            values = []
        if len(values) != len(group.responses) or not all(map(math.isfinite, values)):
            raise FaultyReward(
                f"{where} returned {result!r:.200}. "
                f"It must return one finite number for each of the {len(group.responses)} responses."
            )
        return values


def load_rewards(specs: Sequence[Any]) -> list[CustomReward]:
    """Each is `FILE.py:FUNCTION[:WEIGHT]`, a function, or a pair of a function and a weight."""
    rewards: list[CustomReward] = []
    run_file = cache(_run_file)
    for spec in specs:
        function, weight = spec if isinstance(spec, tuple | list) else (spec, 1.0)
        if not callable(function):
            found = re.fullmatch(r"(.+\.py):(\w+)(?::(-?\d*\.?\d+(?:e-?\d+)?))?", str(function))
            if not found:
                raise UserError(f"--reward {function}: write it as FILE.py:FUNCTION or FILE.py:FUNCTION:WEIGHT.")
            path, name, functions = found[1], found[2], run_file(found[1])
            if name not in functions:
                raise UserError(f"{path} has no function '{name}'.{suggest(name, functions)}")
            function, weight = functions[name], found[3] or weight
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        if any(reward.name == name for reward in rewards):
            name += f"_{len(rewards) + 1}"
        rewards.append(CustomReward(name, function, float(weight)))
    return rewards


def _run_file(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise UserError(f"--reward: there is no file {path}.")
    with _users_code(path):
        return {name: value for name, value in runpy.run_path(path).items() if callable(value)}


@contextmanager
def _users_code(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise FaultyReward(f"{where} raised {error!r} at {frame.filename}, line {frame.lineno}.") from error
