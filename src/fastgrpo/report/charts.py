"""Charts, as Plotly's plain JSON."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from statistics import fmean
from typing import Any

from fastgrpo.evaluation.causes import CAUSES, labels_of
from fastgrpo.evaluation.saved import Evaluation
from fastgrpo.folders import Job
from fastgrpo.tiers import TIERS

Chart = dict[str, Any]
Metrics = Sequence[Mapping[str, Any]]

MOST_POINTS = 300  # a longer run is averaged over runs of steps
COLOURS = {"easy": "#2a9d6f", "medium": "#e0a020", "hard": "#d1495b", "all": "#1f3a5f"}


def training_charts(job: Job, metrics: Metrics) -> list[Chart]:
    keys = dict.fromkeys(key for row in metrics for key in row)
    rows = _thinned(metrics)

    def named(prefix: str) -> dict[str, str]:
        return {key.removeprefix(prefix): key for key in keys if key.startswith(prefix)}

    def chart(title: str, series: Mapping[str, str], stacked: Sequence[str] = (), right: str = "") -> Chart:
        traces = [_line(rows, name, key, name in stacked, name == right) for name, key in series.items()]
        layout: dict[str, Any] = {"xaxis": {"title": {"text": "step"}}, "yaxis": {"rangemode": "tozero"}}
        if right:
            layout["yaxis2"] = {"overlaying": "y", "side": "right", "rangemode": "tozero", "showgrid": False}
        if job.config.get("schedule") in ("slow-to-fast", "fast-to-slow"):
            x = math.ceil(job.config["steps"] / 2) + 0.5
            line = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
            label = {"text": "switch", "textposition": "end", "textangle": 0, "xanchor": "left", "yanchor": "top"}
            layout["shapes"] = [line | {"line": {"dash": "dot", "width": 1, "color": "#777"}, "label": label}]
        return {"title": title, "data": traces, "layout": layout}

    if job.command == "sft":
        return [chart("Loss", {"loss": "loss"}), chart("Seconds a step", {"seconds": "seconds"})]
    rewards = {"total": "reward", "accuracy": "kept_accuracy", "format": "kept_formatted", "length": "length_reward"}
    return [
        chart("Accuracy", {"all": "accuracy", "formatted": "formatted", "cut off": "truncated"}),
        chart("Tokens by tier", {**{name: f"length_{name}" for name in TIERS}, "all": "length"}),
        chart("Reward parts, over kept groups", rewards | named("reward_")),
        chart("KL and beta", {"KL": "kl", "beta (right)": "beta"}, right="beta (right)"),
        chart("Groups sampled and kept", {**named("groups_"), "kept": "kept"}, stacked=TIERS),
        chart("Seconds by phase", named("seconds_"), stacked=list(named("seconds_"))),
    ]


def accuracy_against_length(summaries: Mapping[str, Mapping[str, Any]]) -> Chart:
    traces = [
        {
            **{"name": _label(name), "mode": "markers", "marker": {"size": 12}},
            **{"x": [s["length"]], "y": [100 * s["accuracy"]]},
            "error_x": _bar(s["length"], s["length_interval"], 1),
            "error_y": _bar(s["accuracy"], s["accuracy_interval"], 100),
        }
        for name, s in summaries.items()
        if s["accuracy"] is not None
    ]
    layout = {"xaxis": {"title": {"text": "tokens"}}, "yaxis": {"title": {"text": "accuracy in %"}}}
    return {"title": "Accuracy against length, with 95% intervals", "data": traces, "layout": layout}


def error_shares(evaluations: Sequence[Evaluation]) -> Chart:
    counts = [Counter(row["cause"] for row in labels_of(each)) for each in evaluations]
    names = [_label(each.job.name) for each in evaluations]
    traces = [
        {"type": "bar", "orientation": "h", "name": cause, "y": names, "x": [count[cause] for count in counts]}
        for cause in CAUSES
        if any(count[cause] for count in counts)
    ]
    layout = {"barmode": "stack", "barnorm": "percent", "yaxis": {"type": "category", "autorange": "reversed"}}
    return {"title": "Shares of wrong answers, in %", "data": traces, "layout": layout}


def _line(rows: Metrics, name: str, key: str, stacked: bool, right: bool) -> dict[str, Any]:
    trace = {"name": _label(name), "x": [row["step"] for row in rows], "y": [row.get(key) for row in rows]}
    style: dict[str, Any] = {"width": 0 if stacked else 1.5} | ({"color": COLOURS[name]} if name in COLOURS else {})
    style |= {"color": COLOURS["all"]} if name == "kept" else {}
    mode = "lines+markers" if len(rows) <= 60 and not stacked else "lines"
    extras = {"mode": mode, "line": style, "marker": {"size": 4}, "connectgaps": True, "yaxis": "y2" if right else "y"}
    return trace | extras | ({"stackgroup": "one"} if stacked else {})


def _thinned(metrics: Metrics) -> Metrics:
    size = math.ceil(len(metrics) / MOST_POINTS) or 1
    runs = (metrics[start : start + size] for start in range(0, len(metrics), size))
    return [
        {
            key: round(fmean(values), 6)
            for key in {key for row in run for key in row}
            if (values := [row[key] for row in run if row.get(key) is not None])
        }
        for run in runs
    ]


def _bar(value: float, interval: Sequence[float] | None, scale: int) -> dict[str, Any]:
    low, high = interval or (value, value)
    return {"array": [(high - value) * scale], "arrayminus": [(value - low) * scale], "thickness": 1}


def _label(text: str) -> str:
    """Plotly reads some HTML in its labels."""
    return escape(text, quote=False)
