"""A language model as judge. Findings are kept in the evaluation's folder; failures are not."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fastgrpo.data import Question
from fastgrpo.data.images import Picture
from fastgrpo.evaluation.benchmarks.base import Query
from fastgrpo.evaluation.speakers import Local, Speaker
from fastgrpo.folders import append_lines, model_digest, recover_lines
from fastgrpo.grading.extraction import visible
from fastgrpo.progress import track
from fastgrpo.settings import JudgeSettings, ModelSettings, SamplingSettings

TEMPERATURES = (0.0, 0.5, 1.0)  # an unreadable reply is asked for again, less greedily
MAX_PROMPT_TOKENS = 16_384


@dataclass(frozen=True)
class Failure:
    reason: str


class Judge:
    def __init__(self, settings: JudgeSettings) -> None:
        self.name, self._tokens = str(settings.judge), settings.judge_tokens
        self.speaker: Speaker
        if settings.judge_endpoint:
            from fastgrpo.evaluation.endpoint import Endpoint

            self.speaker = Endpoint(settings.judge_endpoint, self.name, "FASTGRPO_JUDGE_API_KEY", settings)
        else:
            hardware = {"device": settings.device, "precision": settings.precision}
            self.speaker = Local(ModelSettings(model=self.name, max_prompt_tokens=MAX_PROMPT_TOKENS, **hardware))
        self._identity = [settings.judge_endpoint, model_digest(self.name)]

    def ask(self, queries: Sequence[tuple[Query, tuple[Picture, ...]]], folder: Path) -> list[str | Failure]:
        """The finding for each query."""
        path = folder / "judgements.jsonl"
        found: dict[str, str | Failure] = {row["key"]: row["finding"] for row in recover_lines(path)}
        keys = [self._key(*each) for each in queries]
        waiting = {key: each for key, each in zip(keys, queries, strict=True) if key not in found}
        for temperature in TEMPERATURES:
            if not (order := list(waiting)):
                break
            asked = [(_question(*waiting[key]), (int(key[:8], 16),)) for key in order]
            sampling = SamplingSettings(temperature=temperature, max_new_tokens=self._tokens)
            for index, result in track(self.speaker.answer(asked, sampling), "judging", len(asked)):
                key = order[index]
                if isinstance(result, str):  # the speaker has tried again already
                    found[key] = Failure(result)
                elif result[0].truncated or (finding := waiting[key][0].read(visible(result[0].text))) is None:
                    found[key] = Failure(f"its reply is {'cut off' if result[0].truncated else 'unreadable'}")
                    continue
                else:
                    found[key] = finding
                    append_lines(path, [{"key": key, "judge": self.name, "finding": finding, "reply": result[0].text}])
                del waiting[key]
        return [found[key] for key in keys]

    def _key(self, query: Query, images: tuple[Picture, ...]) -> str:
        content = json.dumps([self._identity, query.text, [picture.digest for picture in images]])
        return hashlib.sha256(content.encode()).hexdigest()[:32]


def _question(query: Query, images: tuple[Picture, ...]) -> Question:
    return Question("", "", "", images, wording=query.text, origin="The judge's prompt")
