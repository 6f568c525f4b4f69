"""Reading a model from a folder or the hub, with one message for whatever prevents it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError

from fastgrpo.errors import UserError

PATIENCE = 10  # seconds, for the hub to accept a connection


@contextmanager
def reading_model(name: str) -> Iterator[None]:
    """Turn a failure to find or read the model into one message."""
    from safetensors import SafetensorError

    try:
        with _offline_if_unreachable(name):
            yield
    except UserError:
        raise
    except (SafetensorError, UnpicklingError):
        raise UserError(
            f"Cannot load the model '{name}': its weights are damaged, or hold code. Replace them."
        ) from None
    except (OSError, ValueError) as error:
        if "trust_remote_code=True" in str(error):
            raise UserError(f"'{name}' needs its own code. If you trust that, add --trust-remote-code.") from None
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load the model '{name}'. Give a folder that holds its config.json, "
            f"or a hub id that can be reached. ({reason})"
        ) from error


@contextmanager
def _offline_if_unreachable(name: str) -> Iterator[None]:
    """Otherwise every file is asked for five times, which takes minutes even when all are in the cache."""
    import httpx2
    from huggingface_hub import constants, get_session, hf_hub_url

    before = constants.HF_HUB_OFFLINE
    if not before and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) and not Path(name).exists():
        try:
            get_session().head(hf_hub_url(name, "config.json"), timeout=PATIENCE)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
