"""We-Math: a problem's steps and its whole are asked separately, and scored together."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, Mark, Row, by_rule, problems
from fastgrpo.grading.extraction import BLOCK, visible
from fastgrpo.grading.statements import final_answer

REQUEST = 'Give your reasoning first. Then end with "Answer:" and the letter of one option.'


class WeMath(Benchmark):
    title = "We-Math"
    hub = ("We-Math/We-Math@testmini",)
    layouts = ("data/testmini.json", "testmini.json")
    breakdowns = ("key", "knowledge concept")

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        return {
            "id": f"{cells['ID']}-{cells['key']}",
            **{"question": cells["question"], "answer": cells["answer"], "images": cells["image_path"]},
            "choices": re.split(r";\s*(?=[B-H]\s*\.)", cells["option"]) if "; B." in cells["option"] else None,
            "wording": f"Question: {cells['question']}\nOptions: {cells['option']}\n{REQUEST}",
            "facts": {"problem": cells["ID"], **{name: cells[name] for name in self.breakdowns}},
        }

    def mark(self, row: Row) -> Mark:
        text = visible(row["response"])
        if BLOCK.search(text):
            letter = final_answer(text, row["choices"] or ()).strip("()")
        else:
            letter = re.sub(r"[\s<>:.]", "", text.rpartition("Answer")[2])[:1]
        return by_rule(letter == row["answer"], letter)

    def aggregates(self, rows: Sequence[Row]) -> dict[str, float | None]:
        points = []
        for problem in problems(rows):
            right = {row["facts"]["key"].partition("_")[2]: row["correct"] for row in problem}
            if len(right) == int(problem[0]["facts"]["key"][0]) + 1:  # --limit may leave it incomplete
                whole, steps = right.pop("multi"), right.values()
                strict = (1.0 if whole else 0.5) * all(steps)
                points.append((strict, float(any(steps)) if whole else strict))
        return {name: fmean(p[i] for p in points) if points else None for i, name in enumerate(("strict", "loose"))}
