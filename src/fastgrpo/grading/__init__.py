"""The one grader, for training, evaluation and `grade`. docs/grading.md gives its rules."""

from fastgrpo.grading.extraction import extract_answer, is_formatted
from fastgrpo.grading.verdicts import Verdict, grade

__all__ = ["Verdict", "extract_answer", "grade", "is_formatted"]
