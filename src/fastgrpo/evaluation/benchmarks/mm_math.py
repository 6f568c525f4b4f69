"""MM-Math: every boxed part must be matched, in any order, within the official tolerances."""

import re
from typing import Any

from fastgrpo.data.question import boxes
from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, Mark, Row, by_rule
from fastgrpo.grading.arithmetic import Number, at_every_point, close, evaluate
from fastgrpo.grading.equivalence import difference, split_items
from fastgrpo.grading.extraction import answer_text
from fastgrpo.grading.statements import bounded, final_answer, number

REQUEST = "Solve the problem step by step, and put the final answer in \\boxed{}."
NUMBER_TOLERANCE, FORMULA_TOLERANCE = 0.0101, 0.001
INTERVAL = re.compile(r"([(\[])(.+,.+)([)\]])")


class MMMath(Benchmark):
    title = "MM-Math"
    hub = ("THU-KEG/MM_Math",)
    layouts = ("MM_Math/MM_Math.jsonl", "MM_Math.jsonl")
    breakdowns = ("difficult", "year", "knowledge")

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        knowledge = cells["knowledge"]
        return {
            "question": cells["question"],
            "answer": _boxed(cells["solution"]) or "(its solution has no box)",  # officially always wrong
            "images": cells["file_name"],
            "wording": f"{cells['question']}\n{REQUEST}",
            "facts": {name: cells[name] for name in self.breakdowns}
            | {"knowledge": list(knowledge.values()) if isinstance(knowledge, dict) else knowledge},
        }

    def mark(self, row: Row) -> Mark:
        extracted = _boxed(answer_text(row["response"])) or final_answer(row["response"])
        given, wanted = _parts(extracted), _parts(row["answer"])
        right = len(given) == len(wanted)
        while right and wanted:
            reference = wanted.pop()
            if right := bool(matches := [part for part in given if _equal(part, reference)]):
                given.remove(matches[0])
        return by_rule(right, extracted)


def _boxed(text: str) -> str:
    return ", ".join(box.strip() for *_, box in boxes(text))


def _parts(text: str) -> list[str]:
    parts = split_items(bounded(text).replace("°", ""), re.compile(r"[(){}\[\],]"))
    return [signed for part in parts for signed in dict.fromkeys(part.replace("±", sign) for sign in "+-")]


def _equal(given: str, wanted: str) -> bool:
    if given.replace(" ", "") == wanted.replace(" ", ""):
        return True
    if (a := INTERVAL.fullmatch(given)) and (b := INTERVAL.fullmatch(wanted)):
        ends = [[end.strip() for end in found[2].split(",")] for found in (a, b)]
        return (a[1], a[3], len(ends[0])) == (b[1], b[3], len(ends[1])) and all(map(_equal, *ends))
    if given.count("=") == wanted.count("=") == 1:
        x, y = difference(*given.split("=")), difference(*wanted.split("="))
        if x and y and (_whole_multiple(x, y) or _whole_multiple(y, x)):
            return True
    if (value := number(given)) is not None and (reference := number(wanted)) is not None:
        plain_numbers = all(re.fullmatch(r"[-+]?[\d.]+ ?%?", text) for text in (given, wanted))
        factors = (1, 100, 0.01) if plain_numbers else (1,)
        return any(abs(value - reference * factor) <= NUMBER_TOLERANCE for factor in factors)
    x, y = (evaluate(text.rpartition("=")[2]) for text in (given, wanted))
    if not x or not y or ("=" in given and "=" in wanted):
        return False
    return all(abs(p - q) < FORMULA_TOLERANCE for p, q in zip(at_every_point(x), at_every_point(y), strict=True))


def _whole_multiple(a: tuple[Number, ...], b: tuple[Number, ...]) -> bool:
    factor = 0 if close(b[0], 0) or abs(a[0] / b[0]) > 1e9 else round(float((a[0] / b[0]).real))
    return factor != 0 and all(close(x, factor * y) for x, y in zip(a, b, strict=True))
