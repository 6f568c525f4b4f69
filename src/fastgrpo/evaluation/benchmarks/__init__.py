"""The paper's benchmarks, a module each. A new one needs its module, a line here and its name in the settings."""

from typing import Any

from fastgrpo.evaluation.benchmarks.base import Benchmark, Mark, Row
from fastgrpo.evaluation.benchmarks.dynamath import DynaMath
from fastgrpo.evaluation.benchmarks.geometry3k import Geometry3K
from fastgrpo.evaluation.benchmarks.mathverse import MathVerse
from fastgrpo.evaluation.benchmarks.mathvision import MathVision
from fastgrpo.evaluation.benchmarks.mathvista import MathVista
from fastgrpo.evaluation.benchmarks.mm_math import MMMath
from fastgrpo.evaluation.benchmarks.mmvet import MMVet
from fastgrpo.evaluation.benchmarks.wemath import WeMath
from fastgrpo.grading.arithmetic import TooLarge
from fastgrpo.grading.verdicts import CUT_OFF

BENCHMARKS: dict[str, Benchmark] = {
    "mathvision": MathVision(),
    "mathverse": MathVerse(),
    "mathvista": MathVista(),
    "mm-math": MMMath(),
    "wemath": WeMath(),
    "dynamath": DynaMath(),
    "mmvet": MMVet(),
    "geometry3k": Geometry3K(),
}
OUTSIDE_THE_MEAN = "geometry3k"  # the paper reports it in a table of its own


def benchmark_of(row: Row) -> Benchmark:
    return BENCHMARKS.get(row.get("benchmark", ""), Benchmark())


def verdict(row: Row) -> dict[str, Any]:
    """A saved response's score. It depends on the row alone, so that regrading needs no model, data or judge."""
    if row.get("truncated"):
        mark = Mark(0.0, None, CUT_OFF.reason)
    elif row.get("judge_failure"):
        mark = Mark(None, None, f"the judge failed: {row['judge_failure']}")
    else:
        try:
            mark = benchmark_of(row).mark(row)
        except (TooLarge, RecursionError):
            mark = Mark(0.0, None, "too large to check", undecided=True)
    return {"correct": None if mark.score is None else mark.score == 1, **vars(mark)}
