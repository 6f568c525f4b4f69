"""The report, in a real Chromium with no network."""

import json
import shutil

import pytest
import servers
import tiny
from playwright.sync_api import sync_playwright

import fastgrpo
from fastgrpo import UserError
from fastgrpo.report.maths import pieces

HOSTILE = [
    "<script>window.hacked = 1</script></script><img src=x onerror='window.hacked = 1'><!--",
    "<think>Is it $\\frac{1}{2}$?</think><answer>1</answer>",
    "Broken: $\\frac{1}{$ and \\( \\begin{matrix} \\) and \\boxed{ and $\\href{javascript:window.hacked=1}{x}$",
    "$\\text{<b onclick='window.hacked=1'>x</b>}$ {{ 7 * 7 }} \ud83d",
]


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(chromium):
    problems, page = [], chromium.new_page(offline=True)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert not problems


def test_model_text_stays_text_and_a_question_is_followed_across_models(visit, tmp_path):
    rows = [
        row | {"question": f"{row['question']} {HOSTILE[0]}", "id": f"<i>{n}"} for n, row in enumerate(tiny.rows(4))
    ]
    names = ("<b>one", "two")
    with servers.scripted(lambda r: HOSTILE[int(r.text[7])] if "Number" in r.text else "Hi") as model:
        for name in names:
            fastgrpo.evaluate(model="m", endpoint=model.url, data=rows, out=tmp_path / name, rollouts=2)
    fastgrpo.explain_errors(tmp_path)
    page = visit(fastgrpo.write_report(tmp_path))
    assert page.locator(".chart .main-svg").count() and names[0] in page.locator(".legendtext").all_text_contents()
    assert "points over the first" in page.inner_text("table")
    for number, response in enumerate(HOSTILE):
        page.fill("#search", f"number {number}")
        assert page.locator("#list button").count() == 1 and page.locator(".group").count() == 2
        assert not page.locator("#question :is(script, a, i, [href], [onclick], [onerror])").count()
        assert page.locator("#question mfrac").count() == (4 if number == 1 else 0)
        assert page.eval_on_selector_all("#question img", "all => all.map(i => i.naturalWidth)") == [90]
        page.check("#raw")
        assert page.inner_text(".response .text")[:-1] == response[:-1]
        page.uncheck("#raw")
    assert page.evaluate("window.hacked") is None
    page.fill("#search", "")
    page.select_option("#outcome", "right")
    assert page.inner_text("#count") == "1 of 4 questions"


def test_a_running_job_of_100_000_rollouts_is_sampled_and_says_so(visit, options):
    fastgrpo.train(**options, reward=tiny.varied)
    folder = options["out"]
    page = visit(folder / "report.html")
    assert "all 16 responses" in page.inner_text("#coverage") and page.locator(".js-plotly-plot").count() == 6
    page.select_option("#outcome", "dropped")
    assert "dropped by the schedule" in page.inner_text("#question")

    group, row = tiny.lines(folder / "rollouts/step-000001.jsonl")[0], tiny.lines(folder / "metrics.jsonl")[0]
    for step in range(1, 1001):
        groups = (group | {"step": step, "question": f"Question {step}.{n}"} for n in range(25))
        (folder / f"rollouts/step-{step:06}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in groups))
    lines = "".join(json.dumps(row | {"step": step}) + "\n" for step in range(1, 1001))
    (folder / "metrics.jsonl").write_text(lines + '{"step": 10')
    (folder / "config.toml").write_text((folder / "config.toml").read_text().replace("steps = 2", "steps = 2000"))
    path = fastgrpo.write_report(folder)
    page = visit(path)
    assert "a sample of 4,800 of 100,000 responses" in page.inner_text("#coverage")
    assert "1,000 of 2,000 steps" in page.inner_text("section") and "advantage" in page.inner_text("#question")
    assert path.stat().st_size < 10e6


def test_a_report_overwrites_only_a_report(tmp_path):
    with pytest.raises(UserError, match="holds no results"):
        fastgrpo.write_report(tmp_path)
    with servers.scripted(lambda _: "1") as model:
        fastgrpo.evaluate(model="m", endpoint=model.url, data=tiny.rows(1), out=tmp_path)
    with pytest.raises(UserError, match="is not a report"):
        fastgrpo.write_report(tmp_path, out=tmp_path / "responses.jsonl")


@pytest.mark.parametrize(
    "text", ["It costs $5 and then $6.", "$\\def\\a{\\a\\a}\\a$", "$x <answer> y$", "$}{$x" * 5000]
)
def test_what_is_no_formula_is_left_as_written(text):
    assert pieces(text) == [text]
