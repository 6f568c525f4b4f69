"""MM-Vet: open questions, graded from 0 to 1 by a judge."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, Mark, Query, Row, first, quoted, read_grade
from fastgrpo.grading.extraction import answer_text

RUBRIC = """Grade the response against the reference, from 0.0 (wrong) to 1.0 (right), in steps of 0.1.
Parts of the reference joined by <AND> are all needed, and each earns its share.
Of parts joined by <OR>, any one will do.
For a long reference, grade how much of its meaning the response has. Some examples:
reference "red<AND>green", response "It is red." Grade: 0.5
reference "red<AND>green", response "Green and red." Grade: 1.0
reference "3/4<OR>0.75", response "x = 0.75" Grade: 1.0
reference "3/4<OR>0.75", response "x = 4/3" Grade: 0.0
Reply with one line: Grade: ..."""


class MMVet(Benchmark):
    title = "MM-Vet"
    hub = ("whyu/mm-vet@test",)
    layouts = ("mm-vet.json", "mm-vet/mm-vet.json")
    breakdowns = ("capability",)
    judged = True

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        capability = cells["capability"]
        return {
            "id": first(cells, "question_id", "id"),
            **{"question": cells["question"], "answer": cells["answer"], "wording": cells["question"]},
            "images": first(cells, "image", "imagename"),
            "facts": {"capability": capability.split(",") if isinstance(capability, str) else capability},
        }

    def query(self, row: Row, findings: Sequence[str]) -> Query | None:
        material = quoted(question=row["question"], reference=row["answer"], response=answer_text(row["response"]))
        return None if findings else Query(f"{material}\n{RUBRIC}", read_grade)

    def mark(self, row: Row) -> Mark:
        text = answer_text(row["response"]).strip()
        if findings := row.get("findings"):
            return Mark(float(findings[0]), text or None, "as the judge found")
        ways = (fmean(_occurs(part, text) for part in way.split("<AND>")) for way in row["answer"].split("<OR>"))
        return Mark(max(ways), text or None, "the share of the reference's parts that occur in it")


def _occurs(part: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(part.strip())}(?!\w|\.\d)", text, re.I))
