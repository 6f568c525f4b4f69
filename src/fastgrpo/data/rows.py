"""From a row, in any of the common layouts, to a question."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from PIL import Image

from fastgrpo.data.columns import Columns, spelling
from fastgrpo.data.formats import DAY_WITHOUT_YEAR, IMAGE_NAME, untyped
from fastgrpo.data.images import Picture
from fastgrpo.data.pictures import PictureFinder
from fastgrpo.data.question import IMAGE_MARKER, Question, boxes, unlabelled
from fastgrpo.data.videos import VIDEO_MARKER
from fastgrpo.errors import UserError

MAX_TEXT = 1_000_000  # characters in one cell
NUMBERED_MARKER = re.compile(r"<image ?_?(\d+)>")
VIDEO_NAME = re.compile(r".{1,300}\.(?:mp4|webm|mkv|mov|avi)$", re.I)
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")


class Row:
    """A row's cells by role. What is wrong with it is raised as a `UserError` with the fix."""

    def __init__(self, cells: Any, columns: Columns) -> None:
        if not isinstance(cells, Mapping):
            raise UserError(f"is a {type(cells).__name__}. Each row must be an object with named fields.")
        self.cells: Mapping[str, Any] = cells
        self.names = columns.find(tuple(map(str, cells)))

    def get(self, role: str) -> Any:
        return next((self.cells[name] for name in self.names[role] if not _blank(self.cells[name])), None)

    def text(self, role: str) -> str | None:
        return _text(self.get(role), role)

    def missing(self, role: str) -> UserError:
        if self.names[role]:
            return UserError(f"the {role} ('{self.names[role][0]}') is empty. Fill it in, or remove the row.")
        return UserError(f"no {role} among the columns {list(self.cells)}. Name it with --columns {role}=COLUMN.")

    def answer(self) -> str:
        value = self.get("answer")
        if isinstance(value, Mapping):  # verl
            value = value.get("ground_truth")
        if isinstance(value, list) and len(value) == 1:
            (value,) = value
        answer = _text(value, "answer")
        if not self.names["answer"] and (solution := self.text("solution")):  # TRL's name for the answer
            found = re.findall(r"<answer>(.*?)</answer>", solution, re.S) or [box for *_, box in boxes(solution)]
            bare = len(re.findall(r"(?<![\\\w])[^\W\d]{2,}", solution)) <= 3  # not a worked one
            answer = found[-1].strip() if found else solution if bare else None
        if answer and answer.strip("$").startswith("\\boxed"):
            answer = ", ".join(box.strip() for *_, box in boxes(answer))
        if not answer:
            raise self.missing("answer")
        if SPREADSHEET_ERROR.fullmatch(answer):
            raise UserError(f"the answer is the spreadsheet error {answer}. Correct the formula.")
        if answer == DAY_WITHOUT_YEAR:
            raise UserError(
                "the spreadsheet has turned the answer into a date. Format the column as text, and retype it."
            )
        return answer

    def choices(self) -> tuple[str, ...]:
        value = _listed(self.get("choices"))
        if not self.names["choices"]:  # a column for each option, of which the last may be unused
            value = [self.cells[name] for name in self.names["lettered"]]
            while value and _blank(value[-1]):
                value.pop()
        if isinstance(value, str):  # "A. 3; B. 4", or options set apart by bars, lines or semicolons
            labelled = re.match(r"\(?A[).:]", value)
            separator = (
                r"[;,|\s]+(?=\(?[B-Z][).:] ?\S)"
                if labelled
                else next((s for s in (r"\|", "\n", ";") if re.search(s, value)), r", ")
            )
            value = re.split(separator, value)
        if isinstance(value, bytes | int | float):
            value = [value]
        options = [
            _text(option, "choice") or "" for option in (value.values() if isinstance(value, Mapping) else value or ())
        ]
        if len(options) > len(ascii_uppercase):
            raise UserError(f"has {len(options)} choices. Keep at most {len(ascii_uppercase)}.")
        if len(options) == 1:
            raise UserError(f"has the single choice {options[0]!r:.80}. Give a list, or set the options apart with |.")
        return unlabelled(options)

    def is_vision_only(self) -> bool:
        """MathVerse's name for a question that is written in its image."""
        places = (self.cells, self.cells.get("metadata"))
        return any(isinstance(p, Mapping) and p.get("problem_version") == "Vision Only" for p in places)

    def refuse_unclaimed_images(self) -> None:
        """Images under a name that we do not know must not make a text-only question."""
        for name, value in self.cells.items():
            value = value[0] if isinstance(value, list) and value else value
            named = isinstance(value, str | Path) and IMAGE_NAME.match(str(value))
            held = isinstance(value, bytes | Image.Image) or (isinstance(value, Mapping) and "bytes" in value)
            filmed = isinstance(value, str | Path) and VIDEO_NAME.match(str(value))
            if (named or held or filmed) and not any(name in names for names in self.names.values()):
                kind, role = ("a video", "videos") if filmed else ("an image", "images")
                raise UserError(f"'{name}' seems to hold {kind}. Pass --columns '{role}={name}', or remove the column.")

    def videos(self) -> list[Any]:
        value = _listed(self.get("videos"))
        return [video for video in (value if isinstance(value, list | tuple) else [value]) if not _blank(video)]

    def images(self) -> list[Any]:
        numbered = [name for name in self.names["images"] if spelling(name)[-1].isdigit()]
        whole = (self.cells[name] for name in self.names["images"] if name not in numbered)
        value = _listed(next((cell for cell in whole if not _blank(cell)), None))
        if isinstance(value, str) and not value.startswith("data:"):
            value = re.split(r"(?i)(?:(?<=\.\w{3})|(?<=\.jpeg|\.webp|\.tiff))\s*[;,|\n]\s*", value)
        images = [*(value if isinstance(value, list | tuple) else [value]), *(self.cells[name] for name in numbered)]
        return [image for image in images if not _blank(image)]


def to_question(row: Row, number: int, origin: str, finder: PictureFinder) -> Question:
    prompt, images, videos = row.get("question"), row.images(), row.videos()
    if isinstance(prompt, str) and re.match(r"\[\s*\{.{0,20}(?:role|content)", prompt, re.S):
        prompt = _listed(prompt)
    if isinstance(prompt, list):
        prompt, inline, inline_videos = _conversation(prompt)
        images, videos = inline or images, inline_videos or videos
    text = _text(prompt, "question") or ""
    if not text and not (images and row.is_vision_only()):
        raise row.missing("question")
    if not row.names["images"] and not images and not videos:
        row.refuse_unclaimed_images()
        text = NUMBERED_MARKER.sub(r"image \1", text)
    answer, choices, solution = row.answer(), row.choices(), row.text("solution")
    if choices and answer.isdecimal() and int(answer[:9]) <= len(choices) and not re.search(r"\d", "".join(choices)):
        raise UserError(f"the answer {answer} could count the choices from 0 or from 1. Give the letter or the text.")
    held = (*row.names["images"], *row.names["videos"], *row.names["question"])
    text, pictures = _show(text, images, videos, finder)
    return Question(
        id=row.text("id") or str(number),
        text=text,
        answer=answer,
        images=pictures,
        choices=choices,
        unit=row.text("unit"),
        solutions=(solution,) if solution and solution != answer else (),
        columns={name: untyped(value) for name, value in row.cells.items() if name not in held},
        origin=origin,
    )


def ad_hoc_question(text: str, images: Sequence[Any], videos: Sequence[Any], video_frames: int) -> Question:
    """One that has no reference answer."""
    text, pictures = _show(text, images, videos, PictureFinder(Path(), video_frames))
    return Question("1", text, "", pictures, origin="The question")


def _show(
    text: str, images: Sequence[Any], videos: Sequence[Any], finder: PictureFinder
) -> tuple[str, tuple[Picture, ...]]:
    """The text with its markers checked, and its pictures in order. A video becomes its frames."""
    text, stills = _place_markers(text, len(images)), [finder.find(image) for image in images]
    if not videos and not text.startswith(VIDEO_MARKER):  # elsewhere, it may be a question about HTML
        return text, tuple(stills)
    if (markers := text.count(VIDEO_MARKER)) not in (0, len(videos)):
        raise UserError(f"has {markers} {VIDEO_MARKER} markers and {len(videos)} videos. Give one for each, or none.")
    text = IMAGE_MARKER * (len(images) - text.count(IMAGE_MARKER)) + VIDEO_MARKER * (len(videos) - markers) + text
    parts, pictures, clips = re.split(f"({IMAGE_MARKER}|{VIDEO_MARKER})", text), [], map(finder.find_video, videos)
    for index in range(1, len(parts), 2):
        if parts[index] == IMAGE_MARKER:
            pictures.append(stills.pop(0))
        else:
            clip = next(clips)
            parts[index] = clip.wording()
            pictures += clip.frames
    return "".join(parts), tuple(pictures)


def _conversation(turns: list[Any]) -> tuple[str, list[Any], list[Any]]:
    """The text of the system and user turns, with markers, and the images and videos held inline."""
    texts, images, videos = [], [], []
    for turn in turns:
        if not isinstance(turn, Mapping) or turn.get("role") not in ("system", "user"):
            raise UserError("the prompt must be system and user messages alone. Fold other turns into the question.")
        parts, text = turn.get("content"), ""
        for part in parts if isinstance(parts, list) else [parts]:
            if not isinstance(part, Mapping):
                text += _text(part, "message") or ""
            elif part.get("type") in ("image", "image_url"):
                text += IMAGE_MARKER
                images += [part[key] for key in ("image", "image_url", "url", "path") if not _blank(part.get(key))][:1]
            elif part.get("type") == "video":
                text += VIDEO_MARKER
                videos += [part[key] for key in ("video", "url", "path") if not _blank(part.get(key))][:1]
            elif part.get("type") == "text":
                text += str(part.get("text") or "")
            else:
                raise UserError(f"the prompt has a part of type {part.get('type')!r}. Use text, images and videos.")
        texts.append(text)
    return "\n".join(texts), images, videos


def _place_markers(text: str, images: int) -> str:
    numbers = [int(number) for number in NUMBERED_MARKER.findall(text)]
    if numbers and images > 1 and numbers != list(range(1, images + 1)):
        return NUMBERED_MARKER.sub(r"image \1", text)  # references to the images, not places for them
    text = NUMBERED_MARKER.sub(IMAGE_MARKER, text)
    if numbers and images == 1:  # MathVision joins a question's figures into one image
        before, marker, after = text.partition(IMAGE_MARKER)
        text = (before + marker + after.replace(IMAGE_MARKER, "")).strip()
    if (markers := text.count(IMAGE_MARKER)) not in (0, images):
        raise UserError(f"has {markers} {IMAGE_MARKER} markers and {images} images. Give one marker for each, or none.")
    return text


def _blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value)) or (isinstance(value, list) and not value)


def _text(value: Any, role: str) -> str | None:
    if _blank(value):
        return None
    if isinstance(value, list | tuple | Mapping | bytes):
        raise UserError(f"the {role} is a {type(value).__name__}. Write it as one piece of text.")
    if len(text := str(value)) > MAX_TEXT:
        raise UserError(f"the {role} has over {MAX_TEXT:,} characters. Shorten it.")
    return text.replace("\r\n", "\n").strip()


def _listed(value: Any) -> Any:
    """A table holds a list as text, in JSON's or Python's spelling."""
    if not (isinstance(value, str) and re.fullmatch(r"\[.*\]", value := value.strip(), re.S)):
        return value
    for parse in (lambda text: json.loads(text, parse_float=str), ast.literal_eval):
        try:
            return parse(value)
        except (ValueError, SyntaxError, RecursionError):
            continue
    return value
