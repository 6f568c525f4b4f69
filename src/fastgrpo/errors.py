"""The one exception that means "change your input", as opposed to a fault of ours."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

SHOWN = 20  # mistakes in one message


class UserError(ValueError):
    """A mistake in settings or data. The message says where it is and how to fix it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`."""
    return "".join(f" Did you mean '{near}'?" for near in get_close_matches(name, list(known), 1, cutoff=0))


def raise_all(problems: Sequence[str]) -> None:
    """Report several mistakes at once, so that they take one round to fix."""
    if problems:
        more = ["... and more."] * (len(problems) > SHOWN)
        raise UserError("\n".join([*problems[:SHOWN], *more]))


@contextmanager
def reading_model(name: str) -> Iterator[None]:
    """Turn a failure to find or read the model into one message."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(
            f"Cannot load the model '{name}'. Give a folder that holds its config.json, "
            f"or a hub id that can be reached. ({reason})"
        ) from error
