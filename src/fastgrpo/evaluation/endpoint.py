"""A model behind an OpenAI-compatible endpoint."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from urllib.parse import urlsplit

import openai

from fastgrpo.data import Question
from fastgrpo.data.images import shrunk
from fastgrpo.data.messages import user_message
from fastgrpo.errors import UserError
from fastgrpo.evaluation.speakers import Asked, Utterance
from fastgrpo.settings import JudgeSettings, SamplingSettings

RETRIES = 2


class Endpoint:
    def __init__(
        self, url: str, model: str, key_variable: str, settings: JudgeSettings, max_pixels: int | None = None
    ) -> None:
        self._url, self._model, self._variable = url, model, key_variable
        self._concurrency, self._max_pixels = settings.concurrency, max_pixels
        # OpenAI's own key goes to OpenAI alone.
        self._is_openai = urlsplit(url)[:2] == ("https", "api.openai.com")
        self._key = os.environ.get(key_variable) or (os.environ.get("OPENAI_API_KEY") if self._is_openai else None)
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=settings.timeout, max_retries=RETRIES
        )

    def check(self, questions: Sequence[Question]) -> None:
        try:
            self._complete(Question("", "", "", wording="Hello."), 0, SamplingSettings(max_new_tokens=16))
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise UserError(f"{self._url} refused the key. Put one in {self._variable}. ({self._why(error)})") from None
        except (openai.APIConnectionError, openai.NotFoundError) as error:
            if not isinstance(error, openai.APITimeoutError):
                raise UserError(
                    f"Cannot reach '{self._model}' at {self._url}. Check that it is served, "
                    f"and that the address ends as the server expects, usually in /v1. ({self._why(error)})"
                ) from None
        except (openai.OpenAIError, ValueError):
            pass  # it may be passing, and the real requests will tell

    def answer(self, asked: Sequence[Asked], sampling: SamplingSettings) -> Iterator[tuple[int, list[Utterance] | str]]:
        # One request a sample: not every server offers several, or counts the tokens of each.
        pool = ThreadPoolExecutor(self._concurrency)
        places = {
            pool.submit(self._attempt, question, zlib.crc32(repr((seed, n)).encode()) >> 1, sampling): (index, n)
            for index, (question, seed) in enumerate(asked)
            for n in range(sampling.rollouts)
        }
        ended: dict[int, dict[int, Utterance | str]] = defaultdict(dict)
        try:
            for future in as_completed(places):
                index, n = places.pop(future)
                ended[index][n] = future.result()
                if len(ended[index]) == sampling.rollouts:
                    results = [result for _, result in sorted(ended.pop(index).items())]
                    failures = [result for result in results if isinstance(result, str)]
                    yield index, failures[0] if failures else [r for r in results if isinstance(r, Utterance)]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, question: Question, seed: int, sampling: SamplingSettings) -> Utterance | str:
        try:
            return self._complete(question, seed, sampling)
        except (openai.OpenAIError, ValueError) as error:
            return self._why(error)

    def _complete(self, question: Question, seed: int, sampling: SamplingSettings) -> Utterance:
        request: dict[str, Any] = {
            "messages": [user_message(question, lambda picture: shrunk(picture.open(), self._max_pixels))],
            "max_completion_tokens" if self._is_openai else "max_tokens": sampling.max_new_tokens,
        }
        reply = self._client.chat.completions.create(
            model=self._model, temperature=sampling.temperature, seed=seed, **request
        )
        if not getattr(reply, "choices", None):
            raise ValueError("the reply is not a chat completion")
        choice, extra = reply.choices[0], reply.choices[0].message.model_extra or {}
        thought = extra.get("reasoning_content") or extra.get("reasoning")  # some servers cut the think block out
        text = (f"<think>{thought}</think>" if thought else "") + (choice.message.content or "").strip()
        return Utterance(text, reply.usage.completion_tokens if reply.usage else None, choice.finish_reason == "length")

    def _why(self, error: Exception) -> str:
        """Servers echo keys in their errors, and this may be saved."""
        return " ".join((str(error).replace(self._key, "[key]") if self._key else str(error)).split())[:300]
