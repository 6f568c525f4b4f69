"""Questions and their images. Nothing imported here needs torch."""

from fastgrpo.data.question import Question

__all__ = ["Question"]
