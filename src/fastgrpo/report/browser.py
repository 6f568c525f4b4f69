"""The questions shown in the page: a bounded sample, and the same one from every folder."""

import base64
import hashlib
import heapq
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from fastgrpo.data.previews import preview_path
from fastgrpo.evaluation.causes import labels_of
from fastgrpo.evaluation.saved import Evaluation
from fastgrpo.evaluation.summary import grouped, tiers_of
from fastgrpo.folders import Job, read_lines
from fastgrpo.report.maths import pieces

MOST_GROUPS, MOST_CHARACTERS = 1200, 4_000_000  # in one page, shared equally among its folders
MOST_VISITS = 8  # of one question in one run
LONGEST_TEXT, IMAGE_SIDE = 20_000, 480
GROUP_FACTS = ("step", "tier", "kept", "s_ext", "complexity", "s_d", "hard", "beta")
RESPONSE_FACTS = (
    *("correct", "score", "extracted", "reason", "length", "truncated", "formatted"),
    *("reward", "length_reward", "advantage", "cause", "cause_reason", "label"),
)

Group = Mapping[str, Any]  # a question and its responses, as in a line of rollouts


@dataclass(frozen=True)
class Source:
    job: Job
    groups: Iterator[Group]


def from_training(job: Job) -> Source:
    return Source(
        job, (group for path in sorted(job.folder.glob("rollouts/step-*.jsonl")) for group in read_lines(path))
    )


def from_evaluation(evaluation: Evaluation) -> Source:
    tiers = tiers_of(evaluation.rows)
    causes = {
        (row["row"], row["sample"]): {"cause": row["cause"], "cause_reason": row["reason"], "label": row.get("label")}
        for row in labels_of(evaluation)
    }
    groups = (
        {
            **rows[0],
            "tier": tiers.get(index),
            "responses": [{**r, **causes.get((index, r["sample"]), {})} for r in rows],
        }
        for index, rows in grouped(evaluation.rows, lambda row: [row["row"]]).items()
    )
    return Source(evaluation.job, groups)


def browse(sources: Sequence[Source]) -> dict[str, Any]:
    """The page's data: questions with their groups, images, and how much of each source that is."""
    questions: dict[str, dict[str, Any]] = {}
    images: dict[str, str | None] = {}
    coverage = []
    for source in sources:
        chosen, total = _sample(source.groups, max(MOST_GROUPS // len(sources), 1), MOST_CHARACTERS // len(sources))
        coverage.append({"name": source.job.name, "shown": sum(len(g["responses"]) for g in chosen), "total": total})
        for group in chosen:
            for name in group["previews"]:
                images[name] = images.get(name) or _thumbnail(preview_path(source.job.folder, name))
            facts = {name: group[name] for name in GROUP_FACTS if group.get(name) is not None}
            responses = [_response(response) for response in group["responses"]]
            question = questions.setdefault(_identity(group), _question(group))
            question["groups"].append({"source": source.job.name, **facts, "responses": responses})
    # First come those that can be followed furthest.
    ordered = sorted(questions.values(), key=lambda q: -len({group["source"] for group in q["groups"]}))
    return {"questions": ordered, "images": images, "coverage": coverage}


def _sample(groups: Iterator[Group], most: int, characters: int) -> tuple[list[Group], int]:
    """Those whose question has the lowest hash. Every folder then picks the same ones, and memory is bounded."""
    total = 0
    visits: dict[str, list[tuple[bytes, int, Group]]] = {}
    for place, group in enumerate(groups):
        total += len(group["responses"])
        own = visits.setdefault(_identity(group), [])
        own[:] = heapq.nsmallest(MOST_VISITS, [*own, (hashlib.sha256(b"%d" % place).digest(), place, group)])
        if len(visits) > 2 * most:
            visits = {key: visits[key] for key in sorted(visits)[:most]}
    chosen: list[tuple[int, Group]] = []
    for _, place, group in (visit for key in sorted(visits) for visit in visits[key]):
        if len(chosen) == most or characters < 0:
            break
        chosen.append((place, group))
        characters -= sum(min(len(response["response"]), LONGEST_TEXT) for response in group["responses"])
    return [group for _, group in sorted(chosen, key=lambda pair: pair[0])], total


def _identity(group: Group) -> str:
    content = json.dumps([group[name] for name in ("question", "answer", "choices", "previews")])
    return hashlib.sha256(content.encode()).hexdigest()


def _question(group: Group) -> dict[str, Any]:
    return {
        **{"id": group["id"], "images": group["previews"], "groups": []},
        **{"question": _text(group["question"].replace("<image>", "").strip()), "answer": _text(group["answer"])},
        "choices": [_text(choice) for choice in group["choices"] or ()],
    }


def _response(response: Mapping[str, Any]) -> dict[str, Any]:
    facts = {name: value for name, value in response.items() if name in RESPONSE_FACTS or name.startswith("reward_")}
    facts["extracted"] = facts["extracted"] and facts["extracted"][:200]
    return {"text": _text(response["response"]), **{name: v for name, v in facts.items() if v is not None}}


def _text(text: str) -> dict[str, Any]:
    if len(text) > LONGEST_TEXT:
        half = LONGEST_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out of this page]\n{text[-half:]}"
    parts = pieces(text)
    return {"raw": text} if parts == [text] else {"raw": text, "pieces": parts}


def _thumbnail(path: Path) -> str | None:
    if not path.exists():
        return None
    content = path.read_bytes()
    with Image.open(io.BytesIO(content), formats=["WEBP"]) as image:
        if max(image.size) > 1.25 * IMAGE_SIDE:
            image.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
            image.save(small := io.BytesIO(), "WEBP", quality=75, method=0)
            content = small.getvalue()
    return "data:image/webp;base64," + base64.b64encode(content).decode()
