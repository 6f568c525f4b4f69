"""MathVista: an extracted answer, normalised by its type and compared as text."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from rapidfuzz.distance import Levenshtein

from fastgrpo.evaluation.benchmarks.base import (
    Benchmark,
    Cells,
    Mark,
    Query,
    Row,
    by_rule,
    extraction_query,
    first,
    lettered,
)
from fastgrpo.grading.extraction import answer_text
from fastgrpo.grading.statements import final_answer, number

WANTED = {"text": "the letter of the right option", "integer": "a whole number", "list": "a Python list"}


class MathVista(Benchmark):
    title = "MathVista"
    hub = ("AI4Math/MathVista@testmini",)
    layouts = ("data/testmini.json", "testmini.json")
    breakdowns = ("question_type", "answer_type", "task", "skills", "source", "category", "context", "grade")
    needs = ("answer_type", "precision")
    judged = True

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        facts = {**cells["metadata"], **cells}
        return {
            **{name: cells[name] for name in ("question", "answer", "choices", "unit")},
            "id": cells["pid"],
            "images": first(cells, "decoded_image", "image"),
            "wording": cells.get("query") or _beside(source).get(cells["pid"]) or _query(cells),
            "facts": {name: facts[name] for name in (*self.breakdowns, "precision")},
        }

    def query(self, row: Row, findings: Sequence[str]) -> Query | None:
        text = answer_text(row["response"]).strip()
        bare = text in (row["choices"] or ()) or re.fullmatch(r"\(?[A-Z]\)?|-?\d+(?:\.\d+)?", text)
        return None if findings or bare else extraction_query(row)

    def mark(self, row: Row) -> Mark:
        choices, facts = row["choices"] or (), row["facts"]
        extracted = given = next(iter(row.get("findings") or ()), row.get("extraction"))
        if extracted is None:
            extracted = given = final_answer(row["response"], choices, bool(re.search(r"\d", row["answer"])))
            if not choices and (value := number(extracted)) is not None:
                given = str(value)
        return by_rule(_normalised(str(given).strip(), choices, facts) == row["answer"], extracted)


def _normalised(text: str, choices: Sequence[str], facts: Cells) -> str | None:
    if choices:
        letter = found[1].upper() if (found := re.search(r"\(([a-zA-Z])\)", text)) else text
        by_letter = dict(zip(ascii_uppercase, choices, strict=False))
        return by_letter.get(letter) or min(choices, key=lambda choice: Levenshtein.distance(letter, choice))
    try:
        if facts["answer_type"] == "float":
            return str(round(float(text), int(float(facts["precision"]))))
        return str(int(float(text))) if facts["answer_type"] == "integer" else text
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=1)
def _beside(source: str) -> Cells:
    """The repository keeps its prompts in a file of their own."""
    path = Path(source).with_name("query.json")
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _query(cells: Cells) -> str:
    """For a copy that has lost the official prompts."""
    wanted = WANTED.get(cells["answer_type"]) or f"a number with {int(float(cells['precision']))} decimal places"
    unit = f" (Unit: {cells['unit']})" if cells["unit"] else ""
    hint = f"Hint: end your reply with {wanted}."
    return "\n".join([hint, f"Question: {cells['question']}{unit}", *lettered(cells["choices"] or ())])
