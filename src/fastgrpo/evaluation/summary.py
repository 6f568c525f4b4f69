"""Accuracy and length: overall, by tier and by a benchmark's own breakdowns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.benchmarks import OUTSIDE_THE_MEAN, benchmark_of
from fastgrpo.evaluation.benchmarks.base import Row
from fastgrpo.evaluation.intervals import mean_interval, share_interval
from fastgrpo.folders import FORMAT
from fastgrpo.tiers import TIERS, tier

Summary = Mapping[str, Any]


def summarise(rows: Sequence[Row]) -> dict[str, Any]:
    benchmark, tiers = benchmark_of(rows[0]), tiers_of(rows)
    by_tier = grouped(rows, lambda row: [tiers[row["row"]]] if tiers else [])
    summary = {
        "format": FORMAT,
        **scores(rows),
        "length_interval": mean_interval(clusters(rows, "length")),
        "responses": len(rows),
        "formatted": fmean(row["formatted"] for row in rows),
        "truncated": fmean(row["truncated"] for row in rows),
        "undecided": sum(row["undecided"] for row in rows),
        "unjudged": sum(row["score"] is None for row in rows),
        "scoring": "judge" if rows[0].get("judge") else "rule-only" if benchmark.judged else "rule",
        "tiers": {name: scores(by_tier[name]) for name in TIERS if name in by_tier},
    }
    if "benchmark" in rows[0]:
        samples = [benchmark.aggregates(each) for each in grouped(rows, lambda row: [row["sample"]]).values()]
        summary |= {
            **{"benchmark": rows[0]["benchmark"], "judge": rows[0].get("judge")},
            "aggregates": {name: _mean(each[name] for each in samples) for name in samples[0]},
            "breakdowns": {name: _breakdown(rows, name) for name in benchmark.breakdowns},
        }
    return summary


def summarise_suite(summaries: Mapping[str, Summary]) -> dict[str, Any]:
    """Each benchmark weighs the same, as in the paper."""
    counted = [summary for name, summary in summaries.items() if name != OUTSIDE_THE_MEAN or len(summaries) == 1]
    return {
        "format": FORMAT,
        "questions": sum(summary["questions"] for summary in summaries.values()),
        **{key: _mean(summary[key] for summary in counted) for key in ("accuracy", "length")},
        "mean_of": [summary["benchmark"] for summary in counted],
        "benchmarks": dict(summaries),
    }


def tiers_of(rows: Sequence[Row]) -> dict[int, str]:
    """Those of a base model, if saved. Else several samples a question are sorted by their own pass rate."""
    if all("tier" in row for row in rows):
        return {row["row"]: row["tier"] for row in rows}
    return own_tiers(rows) if any(row["sample"] for row in rows) else {}


def own_tiers(rows: Sequence[Row]) -> dict[int, str]:
    by_question = grouped(rows, lambda row: [row["row"]])
    judged = {index: [r["score"] for r in own if r["score"] is not None] for index, own in by_question.items()}
    return {index: tier(1 - fmean(values)) if values else "unjudged" for index, values in judged.items()}


def scores(rows: Sequence[Row]) -> dict[str, Any]:
    """A response that the judge failed on is left out of the accuracy."""
    marked = clusters(rows, "score")
    return {
        "questions": len({row["row"] for row in rows}),
        "accuracy": fmean(score for cluster in marked for score in cluster) if marked else None,
        "accuracy_interval": share_interval(marked) if marked else None,
        "length": fmean(row["length"] for row in rows),
    }


def clusters(rows: Sequence[Row], key: str) -> list[list[float]]:
    known = (row for row in rows if row[key] is not None)
    by_problem = grouped(known, lambda row: [row.get("facts", {}).get("problem", row["row"])])
    return [[row[key] for row in members] for members in by_problem.values()]


def grouped(rows: Iterable[Row], keys: Callable[[Row], Iterable[Any]]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for key in keys(row):
            groups[key].append(row)
    return dict(groups)


def _breakdown(rows: Sequence[Row], fact: str) -> dict[str, Any]:
    """A question with several skills counts under each."""
    groups = grouped(rows, lambda row: map(str, v if isinstance(v := row["facts"][fact], list) else [v]))
    return {value: scores(groups[value]) for value in sorted(groups)}


def _mean(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    each = list(values)
    return None if None in each else fmean(value or 0.0 for value in each)
