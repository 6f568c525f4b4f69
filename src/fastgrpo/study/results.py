"""A study's results: means over seeds, with intervals."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.comparison import Table
from fastgrpo.evaluation.intervals import mean_interval
from fastgrpo.folders import read_lines
from fastgrpo.study.plan import START, Plan
from fastgrpo.tiers import TIERS

Result = Mapping[str, Any]
MEASURES = ("accuracy", "length", "generated_tokens", "dropped_tokens")


def results_of(plan: Plan) -> list[dict[str, Any]]:
    runs = {START: [_measured(settings.seed, settings.out, None) for settings in plan.start]}
    for trial in plan.trials:
        runs.setdefault(trial.name, []).append(_measured(trial.train.seed, trial.eval.out, trial.train.out))
    return [
        {
            "variant": name,
            **{key: fmean(run[key] for run in own) for key in MEASURES},
            **{f"{key}_interval": mean_interval([[run[key]] for run in own]) for key in MEASURES[:2]},
            "seeds": own,
        }
        for name, own in runs.items()
    ]


def study_tables(plan: Plan, results: Sequence[Result]) -> Iterator[Table]:
    by_name = {result["variant"]: result for result in results}
    header = ["variant", "accuracy in %", "tokens", "points over the first", "tokens over the first"]
    header += ["tokens generated", "on dropped groups", " / ".join(TIERS)]
    for title, names in plan.studies.items():
        rows = [_row(by_name[name], by_name[names[0]]) for name in (START, *names)]
        seeds = ", ".join(str(settings.seed) for settings in plan.start)
        note = f"Means over the seeds {seeds}, ± a 95% interval. Differences are from {names[0]}, paired by seed."
        yield Table(title, header, rows, [note])


def _row(result: Result, first: Result) -> list[str]:
    runs, scaled = result["seeds"], (("accuracy", 100), ("length", 1))
    pairs = list(zip(runs, first["seeds"], strict=True))
    gaps = [_spread([(a[key] - b[key]) * scale for a, b in pairs], "+") for key, scale in scaled]
    tiers = ([run["tiers"][name] for run in runs if name in run["tiers"]] for name in TIERS)
    return [
        result["variant"],
        *(_spread([run[key] * scale for run in runs]) for key, scale in scaled),
        *(["", ""] if result is first else gaps),
        f"{result['generated_tokens']:,.0f}",
        f"{result['dropped_tokens']:,.0f}",
        " / ".join(f"{100 * fmean(tier['accuracy'] for tier in own):.1f}" if own else "n/a" for own in tiers),
    ]


def _spread(values: Sequence[float], sign: str = "") -> str:
    interval = mean_interval([[value] for value in values])
    return f"{fmean(values):{sign}.1f}" + (f" ± {(interval[1] - interval[0]) / 2:.1f}" if interval else "")


def _measured(seed: int, evaluation: Path, training: Path | None) -> dict[str, Any]:
    summary = json.loads((evaluation / "summary.json").read_bytes())
    metrics = read_lines(training / "metrics.jsonl") if training else []
    tokens = {key: sum(row[key] for row in metrics) for key in MEASURES[2:]}
    scores = {key: summary[key] for key in MEASURES[:2]}
    return {"seed": seed, **scores, **tokens, "tiers": summary.get("tiers", {})}
