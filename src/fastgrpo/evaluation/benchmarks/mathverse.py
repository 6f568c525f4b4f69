"""MathVerse: five versions of each problem. A judge extracts the answer, then compares it."""

import re
from collections.abc import Sequence
from typing import Any

from fastgrpo.evaluation.benchmarks.base import (
    Benchmark,
    Cells,
    Mark,
    Query,
    Row,
    extraction_query,
    lettered,
    quoted,
    read_grade,
)

CHOICES = re.compile(r"\s*Choices?:\s*(A[:.].*\nB[:.].*)", re.S)


class MathVerse(Benchmark):
    title = "MathVerse"
    hub = ("AI4Math/MathVerse:testmini@testmini",)
    layouts = ("data/testmini.json", "testmini.json")
    breakdowns = ("problem_version", "subject")
    judged = True

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        question, version = cells["question"] or "", cells["problem_version"]
        listed = CHOICES.search(question)
        return {
            "id": cells["sample_index"],
            "question": question[: listed.start()] if listed else question,
            "choices": re.split(r"\n(?=[B-H][:.])", listed[1].strip()) if listed else None,
            **{"answer": cells["answer"], "images": cells["image"], "wording": cells["query_cot"]},
            "problem_version": version,
            "facts": {
                "problem": cells["problem_index"],
                "problem_version": version,
                "subject": cells["metadata"]["subject"],
            },
        }

    def query(self, row: Row, findings: Sequence[str]) -> Query | None:
        if len(findings) != 1:
            return None if findings else extraction_query(row)
        question = "\n".join([row["question"], *lettered(row["choices"] or ())])
        return Query(
            f"{quoted(question=question, reference=row['answer'], candidate=findings[0])}\n"
            "Does the candidate say the same as the reference? The same quantity in another unit counts, and so "
            "does the text of the right option. Reply with one line: Grade: 1 if it does, Grade: 0 if not.",
            lambda reply: grade if (grade := read_grade(reply)) and float(grade).is_integer() else None,
        )

    def mark(self, row: Row) -> Mark:
        if findings := row.get("findings"):
            return Mark(float(findings[1]), None if findings[0] == "N/A" else findings[0], "as the judge found")
        return super().mark(row)
