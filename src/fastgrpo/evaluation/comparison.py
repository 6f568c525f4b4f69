"""Several evaluations side by side, as tables of text. The command line and the report show the same ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.benchmarks import BENCHMARKS
from fastgrpo.evaluation.benchmarks.base import Row
from fastgrpo.evaluation.intervals import mean_interval
from fastgrpo.evaluation.saved import Evaluation
from fastgrpo.evaluation.summary import Summary, clusters, grouped, summarise, summarise_suite, tiers_of
from fastgrpo.tiers import TIERS


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        body = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines)
        return "\n".join([self.title, *body, *self.notes])


def comparable(evaluations: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """Sets of evaluations on the same questions."""
    sets = defaultdict(list)
    for each in evaluations:
        sets[each.job.data_digest].append(each)
    return list(sets.values())


def paired_difference(rows: Sequence[Row], baseline: Sequence[Row]) -> dict[str, Any]:
    """Question by question, `rows` less `baseline`: far more sensitive than two separate intervals."""
    ours, theirs = (grouped(each, lambda row: [row["row"]]) for each in (rows, baseline))
    result: dict[str, Any] = {}
    for name, key in (("accuracy", "score"), ("length", "length")):
        gaps = []
        for index in ours.keys() & theirs.keys():
            a, b = ([row[key] for row in side[index] if row[key] is not None] for side in (ours, theirs))
            gaps += [{**ours[index][0], key: fmean(a) - fmean(b)}] if a and b else []
        result[name] = fmean(gap[key] for gap in gaps) if gaps else None
        result[f"{name}_interval"] = mean_interval(clusters(gaps, key))
    return result


def score_table(same: Sequence[Evaluation]) -> Table:
    """By tier, and against the first."""
    tiers = next((t for each in same if each.finished and (t := tiers_of(each.rows))), {})
    summaries = [summarise([{**row, "tier": tiers.get(row["row"])} for row in each.rows]) for each in same]
    rows = []
    for name in (*TIERS, "all"):
        parts = [summary if name == "all" else summary["tiers"].get(name) for summary in summaries]
        if any(parts):
            rows.append([name, f"{max(part['questions'] for part in parts if part):,}", *map(_cell, parts)])
    rows.append(["95% interval", "", *(_span(s["accuracy_interval"], 100) for s in summaries)])
    for name in summaries[0].get("aggregates", ()):
        rows.append([name.replace("_", " "), "", *(percent(s.get("aggregates", {}).get(name)) for s in summaries)])
    rows.append(["cut off", "", *(f"{round(s['truncated'] * s['responses'])} of {s['responses']}" for s in summaries)])
    if len(same) > 1:
        gaps = [paired_difference(each.rows, same[0].rows) for each in same[1:]]
        for label, key, scale in (("points", "accuracy", 100), ("tokens", "length", 1)):
            cells = (
                "n/a" if g[key] is None else f"{g[key] * scale:+.1f} {_span(g[f'{key}_interval'], scale)}" for g in gaps
            )
            rows.append([f"{label} over the first", "", "", *cells])
    notes = [note for each in same for note in _notes(each, named=len(same) > 1)]
    title = f"{same[0].title}: accuracy in % / tokens"
    return Table(title, ["", "questions", *(each.model for each in same)], rows, notes)


def breakdown_tables(same: Sequence[Evaluation]) -> list[Table]:
    header, result = ["", "questions", *(each.model for each in same)], []
    for fact, parts in same[0].summary.get("breakdowns", {}).items():
        columns = [each.summary.get("breakdowns", {}).get(fact, {}) for each in same]
        rows = [[name, str(part["questions"]), *(_cell(c.get(name)) for c in columns)] for name, part in parts.items()]
        result.append(Table(f"By {fact.replace('_', ' ')}", header, rows))
    return result


def benchmark_tables(evaluations: Sequence[Evaluation]) -> list[Table]:
    """The paper's two tables, when there are several benchmarks."""
    models: dict[str, dict[str, Summary]] = defaultdict(dict)
    for each in evaluations:
        if each.benchmark:
            models[each.model][each.benchmark] = each.summary
    names = [name for name in BENCHMARKS if any(name in summaries for summaries in models.values())]
    if not any(len(summaries) > 1 for summaries in models.values()):
        return []
    accuracy, tokens = [], []
    for model, summaries in models.items():
        # Means over different benchmarks would look comparable, and not be.
        mean = summarise_suite(summaries) if len(summaries) == len(names) else {}
        row = [*(summaries.get(name, {}) for name in names), mean]
        accuracy.append([model, *(percent(s.get("accuracy")) + "*" * (s.get("scoring") == "rule-only") for s in row)])
        tokens.append([model, *(f"{s['length']:.1f}" if s else "n/a" for s in row)])
    notes = ["* Rule-only: the official score needs --judge."] if any("*" in c for r in accuracy for c in r[1:]) else []
    notes += ["The mean leaves out Geometry3K, as the paper's does."] if "geometry3k" in names else []
    header = ["", *(BENCHMARKS[name].title for name in names), "Mean"]
    return [Table("Accuracy in %", header, accuracy, notes), Table("Tokens", header, tokens)]


def tables(evaluations: Sequence[Evaluation]) -> list[Table]:
    return [*map(score_table, comparable(evaluations)), *benchmark_tables(evaluations)]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share * 100:.1f}"


def _cell(part: Summary | None) -> str:
    return f"{percent(part['accuracy'])} / {part['length']:.1f}" if part else "n/a"


def _span(interval: Sequence[float] | None, scale: int) -> str:
    return f"({interval[0] * scale:.1f} to {interval[1] * scale:.1f})" if interval else ""


def _notes(each: Evaluation, named: bool) -> Iterator[str]:
    summary, whose = each.summary, f"{each.model}: " * named
    if not each.finished:
        yield f"{whose}Not finished: {summary['questions']:,} questions so far, and short responses end first."
    if summary["scoring"] == "rule-only":
        yield f"{whose}Rule-only score. The official one needs --judge."
    if summary["scoring"] == "judge":
        yield f"{whose}Judged by {summary['judge']}."
    if summary["unjudged"]:
        yield f"{whose}The judge failed on {summary['unjudged']:,} responses, which are left out of the accuracy."
    if summary["undecided"]:
        yield f"{whose}{summary['undecided']:,} answers were too large to check, and earn nothing."
