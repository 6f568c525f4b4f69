"""Which of a row's columns are ours."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from fastgrpo.errors import UserError, suggest

# For each role, the names that it goes by, best first.
NAMES = {
    "id": ("id", "qid", "pid", "question_id", "sample_index"),
    "question": ("question", "problem", "prompt", "query", "question_text", "query_wo"),
    "answer": ("answer", "ground_truth", "reward_model", "correct_answer", "final_answer"),
    "images": (
        "decoded_image",
        "images",
        "image",
        "image_path",
        "image_file",
        "file_name",
        "filename",
        "imagename",
        "photo",
        "picture",
    ),
    "videos": ("videos", "video", "video_path", "video_file"),
    "choices": ("choices", "options", "option"),
    "unit": ("unit",),
    "solution": ("solution",),
    "response": ("response",),
    "extraction": ("extraction",),
}


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """`Image Path`, `image-path` and `imagePath` are one name."""
    return re.sub(r"[\W_]+", "", name.casefold())


class Columns:
    def __init__(self, mapped: Iterable[str] = ()) -> None:
        """Each of `mapped` is `ROLE=COLUMN`. A source without that column keeps the usual names."""
        self._mapped: dict[str, str] = {}
        for pair in mapped:
            role, _, name = str(pair).partition("=")
            role = f"{role}s" if role in ("image", "video") else role
            if role not in NAMES or not name:
                hint = "" if role in NAMES else suggest(role, NAMES)
                raise UserError(f"--columns {pair}: write ROLE=COLUMN, with a role from {', '.join(NAMES)}.{hint}")
            self._mapped[role] = name
        self.unmatched = set(self._mapped.values())  # not met in any header so far
        self.find = lru_cache(maxsize=256)(self._find)

    def _find(self, header: tuple[str, ...]) -> Mapping[str, list[str]]:
        """For each role, the names in `header` that could fill it, best first."""
        taken = {spelling(name) for name in self._mapped.values()}
        free = [name for name in header if spelling(name) not in taken]
        found = {
            role: [name for known in names for name in free if spelling(name) == spelling(known)]
            for role, names in NAMES.items()
        }
        found["images"] += [name for name in free if re.fullmatch(r"image\d+", spelling(name))]
        lettered = [name for name in free if re.fullmatch(r"(?:option|choice)?[a-h]", spelling(name))]
        lettered.sort(key=spelling)
        found["lettered"] = lettered if [spelling(name)[-1] for name in lettered[:2]] == ["a", "b"] else []
        for role, wanted in self._mapped.items():
            if names := [name for name in header if spelling(name) == spelling(wanted)]:
                found[role] = names
                self.unmatched.discard(wanted)
        return found

    def is_header(self, cells: Iterable[str]) -> bool:
        """A title may hold one of our names, but not two."""
        found = self.find(tuple(cells))
        return sum(bool(found[role]) for role in NAMES) >= 2
