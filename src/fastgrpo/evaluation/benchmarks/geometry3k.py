"""Geometry3K, free-form: its choices are hidden, and answers are compared by mathematical equivalence."""

from typing import Any

from fastgrpo.evaluation.benchmarks.base import Benchmark, Cells, first


class Geometry3K(Benchmark):
    title = "Geometry3K"
    hub = ("hiyouga/geometry3k@test",)
    layouts = ("test.jsonl",)

    def pose(self, cells: Cells, source: str) -> dict[str, Any]:
        images = first(cells, "images", "image")
        return {"id": cells.get("id"), "question": cells["problem"], "answer": cells["answer"], "images": images}
