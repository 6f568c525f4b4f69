"""MATH-Vision: the last box, as text or as a value rounded to two decimals."""

import re
from string import ascii_uppercase
from typing import Any

from fastgrpo.data.question import boxes
from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, Mark, Row, by_rule, first, lettered
from fastgrpo.grading.arithmetic import evaluate
from fastgrpo.grading.extraction import answer_text
from fastgrpo.grading.statements import bounded, final_answer

REQUEST = (
    "Reason through the problem step by step, then put one final answer in \\boxed{}. "
    "If there are options, box only the letter."
)
IGNORED = re.compile(r"\s|°|%|\$|m\^3|units|km")


class MathVision(Benchmark):
    title = "MathVision"
    hub = ("MathLLMs/MathVision@test",)
    layouts = ("data/test.jsonl", "test.jsonl")
    breakdowns = ("subject", "level")

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        question, options = re.sub(r"<image\d+>", "", cells["question"]).strip(), cells["options"]
        shown = lettered(options) if "".join(options) != "ABCDE" else []
        return {
            **{"id": cells["id"], "question": question, "answer": cells["answer"], "choices": options},
            "images": first(cells, "decoded_image", "image"),
            "wording": "\n".join([REQUEST, question, *shown]),
            "facts": {name: cells[name] for name in self.breakdowns},
        }

    def mark(self, row: Row) -> Mark:
        references, choices = [row["answer"]], row["choices"] or ()
        if choices and row["answer"] in tuple(ascii_uppercase[: len(choices)]):
            references.append(choices[ascii_uppercase.index(row["answer"])])
        if (given := (extracted := row.get("extraction"))) is None:
            last = [f"\\boxed{{{box}}}" for *_, box in boxes(answer_text(row["response"]))][-1:]
            extracted = final_answer(last[0] if last else row["response"], choices)
            given = "" if " | " in extracted else IGNORED.sub("", re.split("[=≈]", extracted)[-1])
        return by_rule(any(given and _equal(given.lower(), reference) for reference in references), extracted)


def _equal(given: str, reference: str) -> bool:
    wanted = bounded(reference).lower().replace(" ", "")
    return given in (wanted, reference.lower()) or (_rounded(given) or given) == _rounded(wanted)


def _rounded(text: str) -> tuple[object, ...] | None:
    """A value, or a tuple's brackets and values, to two decimals."""
    listed = re.fullmatch(r"([(\[])(.+,.+)([)\]])", text)
    values = [evaluate(item) for item in (listed[2].split(",") if listed else [text])]
    constants = [round(float(value[0].real), 2) for value in values if value and len(value) == 1 and not value[0].imag]
    return (listed and listed[1] + listed[3], *constants) if len(constants) == len(values) else None
