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
from fastgrpo.study.plan import START, Plan
from fastgrpo.study.results import Result, study_tables

SIGNATURE = b'<meta name="generator" content="fast-grpo">'


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    details: Sequence[Table] = ()  # folded away


def write_page(folders: Sequence[str | Path], out: Path) -> Path:
    return _write(out, ", ".join(Path(folder).resolve().name for folder in folders), jobs_in(folders), [])


def write_study_page(plan: Plan, results: Sequence[Result]) -> Path:
    """The tables cover every seed. Curves and questions are those of the first."""
    sections = []
    for table in study_tables(plan, results):
        shown = [result for result in results if result["variant"] in (START, *plan.studies[table.title])]
        plot = charts.accuracy_against_length({result["variant"]: result for result in shown})
        sections.append(Section(f"Study: {table.title}", tables=[table], charts=[plot]))
    first = [job for job in jobs_in([plan.out]) if job.folder.parent.name == plan.start[0].out.parent.name]
    return _write(plan.out / "report.html", plan.out.resolve().name, first, sections)


def _write(out: Path, title: str, jobs: Sequence[Job], leading: Sequence[Section]) -> Path:
    if out.is_dir() or (out.exists() and SIGNATURE not in out.read_bytes()[:1000]):
        raise UserError(f"{out} exists, and is not a report. Choose another --out.")
    scored = evaluations(jobs)
    sections = [*leading, *_comparison(scored)]
    sections += [_training(job) for command in ("train", "sft") for job in jobs if job.command == command]
    sources = [*map(browser.from_evaluation, scored), *(browser.from_training(j) for j in jobs if j.command == "train")]
    assets = files(__package__) / "assets"
    template = Environment(autoescape=True).from_string((assets / "page.html").read_text("utf-8"))
    page = template.render(
        title=title,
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
        plot = charts.accuracy_against_length({each.model: each.summary for each in same})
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
