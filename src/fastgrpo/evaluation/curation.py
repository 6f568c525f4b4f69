"""The paper's data curation: distinct, checkable questions that the model gets right only sometimes."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastgrpo import ranks
from fastgrpo.data import Question
from fastgrpo.data.columns import Columns
from fastgrpo.data.images import Picture
from fastgrpo.data.question import IMAGE_MARKER
from fastgrpo.data.reading import digest
from fastgrpo.errors import UserError
from fastgrpo.evaluation.scoring import collect, unanswered
from fastgrpo.evaluation.speakers import Local
from fastgrpo.folders import claim, read_lines, write_text
from fastgrpo.grading.verdicts import is_checkable
from fastgrpo.progress import log, track
from fastgrpo.settings import CurateSettings, EvalSettings


def curate(questions: Sequence[Question], test: Sequence[Question], settings: CurateSettings) -> dict[str, int]:
    """Write the kept questions to `settings.out`, and return what each stage removed."""
    # The samples and images go beside the file, in a folder of their own.
    folder = settings.out.with_suffix(".curation")
    if settings.out.exists() and not folder.exists():
        raise UserError(f"{settings.out} already exists. Choose another --out.")
    looks = _appearances([*questions, *test])
    first: dict[object, Question] = {}
    for question in questions:
        first.setdefault(_identity(question, looks), question)
    distinct = list(first.values())
    checkable = [q for q in distinct if is_checkable(q.answer, q.choices)]
    in_test = {_identity(q, looks) for q in test}
    unseen = [q for q in checkable if _identity(q, looks) not in in_test]
    if not unseen:
        raise UserError("No question is distinct, checkable by rule and outside the test set, so none can be kept.")
    log.info(f"Sampling {settings.rollouts} responses to {len(unseen):,} of {len(questions):,} questions")

    sampling = EvalSettings(**{key: value for key, value in settings if key != "test"} | {"out": folder})
    with claim(sampling, "curate", digest(unseen)):
        speaker = Local(settings)
        if waiting := unanswered(unseen, sampling):
            speaker.check([unseen[index] for index in waiting])
        collect(speaker, unseen, sampling, previews=False)
        passes = Counter(row["row"] for row in read_lines(folder / "responses.jsonl") if row["correct"])
        kept = [
            (q, passes[row] / settings.rollouts) for row, q in enumerate(unseen) if 0 < passes[row] < settings.rollouts
        ]
        rows = (_row(question, rate, folder) for question, rate in kept)
        ranks.lead(lambda: _write(settings.out, "".join(json.dumps(row, default=str) + "\n" for row in rows)))

    counts = {
        "read": len(questions),
        "duplicates": len(questions) - len(distinct),
        "not_checkable": len(distinct) - len(checkable),
        "in_the_test_set": len(checkable) - len(unseen),
        "always_right": sum(count == settings.rollouts for count in passes.values()),
        "always_wrong": len(unseen) - len(passes),
        "kept": len(kept),
    }
    if not test:
        return {stage: count for stage, count in counts.items() if stage != "in_the_test_set"}
    test_images = {looks[picture.digest] for q in test for picture in q.images}
    shared = sum(any(looks[picture.digest] in test_images for picture in q.images) for q, _ in kept)
    return counts | {"kept_with_a_test_image": shared}


def _write(out: Path, text: str) -> None:
    if out.exists() and out.read_text(errors="replace") != text:
        raise UserError(f"{out} is not what this job gives, and may have been edited. Move it, and run again.")
    write_text(out, text)


def _appearances(questions: Sequence[Question]) -> dict[str, bytes]:
    """A digest of each image's pixels, which saving it in another lossless format does not change."""
    pictures = {picture.digest: picture for q in questions for picture in q.images}
    mine = track(ranks.share([*pictures.values()]), "comparing images")
    digests = [hashlib.sha256(repr(picture.size).encode() + picture.open().tobytes()).digest() for picture in mine]
    return dict(zip(pictures, ranks.unite(digests), strict=True))


def _identity(question: Question, looks: dict[str, bytes]) -> tuple[object, ...]:
    words = " ".join(question.text.replace(IMAGE_MARKER, " ").casefold().split())
    return words, frozenset(question.choices), *(looks[picture.digest] for picture in question.images)


def _row(question: Question, pass_rate: float, folder: Path) -> dict[str, Any]:
    ours = {name for names in Columns().find(tuple(question.columns)).values() for name in names}
    return {
        **question.record(),
        "images": [_save(picture, folder) for picture in question.images],
        "solution": next(iter(question.solutions), None),
        **{name: value for name, value in question.columns.items() if name not in ours},
        "pass_rate": pass_rate,
    }


def _save(picture: Picture, folder: Path) -> str:
    name = f"images/{picture.digest}.{picture.extension()}"
    (folder / "images").mkdir(exist_ok=True)
    (folder / name).write_bytes(picture.read())
    return f"{folder.name}/{name}"
