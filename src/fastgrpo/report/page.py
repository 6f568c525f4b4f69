"""Putting the page together."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment
from plotly.offline import get_plotlyjs

from fastgrpo.errors import UserError
from fastgrpo.evaluation.causes import cause_table, labels_of
from fastgrpo.evaluation.comparison import Table, benchmark_tables, breakdown_tables, comparable, score_table
from fastgrpo.evaluation.saved import Evaluation, evaluations
from fastgrpo.folders import Job, jobs_in, read_lines, write_text
from fastgrpo.report import browser, charts
from fastgrpo.report.charts import Chart

SIGNATURE = b'<meta name="generator" content="fast-grpo">'


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    details: Sequence[Table] = ()  # folded away


def write_page(folders: Sequence[str | Path], out: Path) -> Path:
    jobs = jobs_in(folders)
    if out.is_dir() or (out.exists() and SIGNATURE not in out.read_bytes()[:1000]):
        raise UserError(f"{out} exists, and is not a report. Choose another --out.")
    scored = evaluations(jobs)
    sections = [*_comparison(scored)]
    sections += [_training(job) for command in ("train", "sft") for job in jobs if job.command == command]
    sources = [*map(browser.from_evaluation, scored), *(browser.from_training(j) for j in jobs if j.command == "train")]
    assets = files(__package__) / "assets"
    template = Environment(autoescape=True).from_string((assets / "page.html").read_text("utf-8"))
    page = template.render(
        title=", ".join(Path(folder).resolve().name for folder in folders),
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        sections=sections,
        browser=browser.browse(sources),
        nonce=secrets.token_hex(16),
        style=(assets / "page.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), (assets / "page.js").read_text("utf-8")],
    )
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, page)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    return out


def _comparison(scored: Sequence[Evaluation]) -> Iterator[Section]:
    if tables := benchmark_tables(scored):
        yield Section("Benchmarks", tables=tables)
    for same in comparable(scored):
        plot = charts.accuracy_against_length(same)
        yield Section(same[0].title, tables=[score_table(same)], charts=[plot], details=breakdown_tables(same))
    if analysed := [each for each in scored if labels_of(each)]:
        yield Section("Errors", tables=[cause_table(analysed)], charts=[charts.error_shares(analysed)])


def _training(job: Job) -> Section:
    metrics = read_lines(job.folder / "metrics.jsonl")
    steps, minutes = job.config["steps"], sum(row["seconds"] for row in metrics) / 60
    lead = f"{job.config['model']}: {len(metrics):,} of {steps:,} steps, in {minutes:,.1f} minutes."
    if len(metrics) < steps:
        lead += " Not finished."
    if len(metrics) > charts.MOST_POINTS:
        lead += " Each point is a mean over several steps."
    settings = Table("Settings", ["", "value"], [[key, str(value)] for key, value in job.config.items()])
    kind = "Training" if job.command == "train" else "Warm start"
    return Section(f"{kind}: {job.name}", lead, charts=charts.training_charts(job, metrics), details=[settings])
