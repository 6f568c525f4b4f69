"""DynaMath: ten variants of each question, scored on average and at their worst."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, Mark, Row, by_rule, first, problems
from fastgrpo.grading.extraction import visible
from fastgrpo.grading.statements import final_answer, number

VARIANTS, TOLERANCE = 10, 0.001
REQUEST = 'Reply in JSON with two keys: "solution", for your reasoning, and "short answer", for {} and nothing else.'
WANTED = {"float": "a number to three decimal places", "multiple choice": "the letter of the right option"}
# Not a JSON parser: the solution's LaTeX is rarely escaped.
SHORT_ANSWER = re.compile(r"""["']short[ _]answer["']\s*:\s*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,}]+))""", re.I)


class DynaMath(Benchmark):
    title = "DynaMath"
    hub = tuple(f"DynaMath/DynaMath_Sample@sample_variant{n}" for n in range(1, VARIANTS + 1))
    layouts = ("10trials/trial*/dataset.json", "samples and result/10trials/trial*/dataset.json", "trial*/dataset.json")
    breakdowns = ("subject", "level", "answer_type")
    needs = ("answer_type",)

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        variant = re.findall(r"(?:trial|variant)(\d+)", source)[-1:]
        wanted = WANTED.get(cells["answer_type"], "the final answer")
        return {
            "id": "-".join([str(cells["id"]), *variant]),
            **{"question": cells["question"], "answer": first(cells, "ground_truth", "answer")},
            "images": first(cells, "decoded_image", "image"),
            "wording": f"{cells['question'].strip()}\n{REQUEST.format(wanted)}",
            "facts": {
                **{"problem": cells["id"], "subject": cells["subject"], "answer_type": cells["answer_type"]},
                "level": first(cells, "knowledge_level", "level"),
            },
        }

    def mark(self, row: Row) -> Mark:
        kind, reference = row["facts"]["answer_type"], row["answer"]
        short = SHORT_ANSWER.findall(visible(row["response"]))
        given = "".join(short[-1]).strip() if short else final_answer(row["response"], numeric=kind == "float")
        if " | " in given:
            return by_rule(False, given)
        if kind == "float":
            value, wanted = number(given.replace("\\\\", "\\")), number(reference)
            return by_rule(value is not None and wanted is not None and abs(value - wanted) <= TOLERANCE + 1e-12, given)
        return by_rule(
            reference in given[:3] if kind == "multiple choice" else reference.lower() in given.lower(), given
        )

    def aggregates(self, rows: Sequence[Row]) -> dict[str, float | None]:
        worst = [all(row["correct"] for row in problem) for problem in problems(rows) if len(problem) == VARIANTS]
        return {"average": fmean(row["score"] for row in rows), "worst_case": fmean(worst) if worst else None}
