import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.studies import cli, csv_rows, run, trials, write_study

import parcelrun
from parcelrun.analysis.metrics import ACTION_CLASSES, COLUMNS, Judgement, measure
from parcelrun.analysis.timeline import Finding, Timeline
from parcelrun.evidence.study import Study
from parcelrun.report import figures
from parcelrun.report.tables import Table

HOSTILE = '=1+1 <script>document.title="owned"</script> \\input{/etc/passwd} 50% | $x_1$'


@pytest.mark.slow
def test_the_demo(tmp_path):
    done = cli("demo", "--out", tmp_path / "demo")
    assert (done.returncode, done.stderr) == (0, "")
    summary = json.loads((tmp_path / "demo/report/summary.json").read_text())
    window, history, notes = (own["score"]["mean"] for own in summary["conditions"].values())
    assert window < 0.3 < history < notes == pytest.approx(0.7, abs=0.05)
    assert summary["conditions"]["notes"]["metrics"]["detour_actions"]["high"] == 0
    assert summary["result"].startswith("“notes” scored highest.")


@pytest.mark.slow
def test_the_demo_of_parcel(tmp_path):
    done = cli("demo", "--scenario", "parcel", "--out", tmp_path / "demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Verified and replayed" in done.stdout and "scripted players" in done.stdout
    summary = json.loads((tmp_path / "demo/report/summary.json").read_text())
    window, facts = summary["conditions"].values()
    assert facts["completed"] == facts["trials"] >= 6
    slowdown = window["actions_per_milestone"] / facts["actions_per_milestone"]
    assert slowdown == pytest.approx(1.2, abs=0.05)  # as docs/measurements.md measures it
    assert summary["result"].startswith("“facts” progressed faster")
    assert (
        "progress_area" not in summary["holm"]
        and summary["holm"]["actions"] > summary["comparisons"]["actions"]["p"]
    )


def test_metrics_against_a_count_by_hand(finished):
    plan, table = Study(finished).plan, csv_rows(finished / "report/trials.csv")
    weights = {milestone.id: milestone.weight for milestone in plan.scenario.milestones}
    for row in table:
        lines = (finished / "trials" / row["trial"] / "trace.jsonl").read_text().splitlines()
        events = [json.loads(line) for line in lines]
        actions = [action for event in events for action in event.get("actions", [])]
        points, levels = 0, []
        for action in actions:
            points += sum(weights[reached["milestone"]] for reached in action["reached"])
            levels.append(points / 20)
        levels += [levels[-1]] * (300 - len(levels))
        cost = sum(event["cost"]["total"] for event in events if "cost" in event)
        parts = ("input_cost", "image_cost", "output_cost", "retry_cost", "memory_cost")
        assert float(row["progress_area"]) == pytest.approx(sum(levels) / 300)
        assert float(row["cost_per_point"]) == pytest.approx(cost / points)
        assert sum(float(row[part]) for part in parts) == pytest.approx(cost)
        assert sum(int(row[name]) for name in ACTION_CLASSES) == len(actions)


def test_only_confirmed_errors_count_and_overlapping_spans_count_once(finished):
    def finding(start, end, standing="rater-confirmed", severity="minor", in_prompt=True):
        spans = {"prior_step": 0, "start_step": start, "recovery_step": end}
        return Finding(
            standing=standing,
            detector=None,
            type="omission",
            severity=severity,
            in_prompt=in_prompt,
            note="",
            **spans,
        )

    trial, plan = trials(finished)["p01-facts"], Study(finished).plan
    steps, timeline = len(trial.decisions), Timeline(plan, trial)
    findings = [
        finding(10, 20),
        finding(15, 30, severity="material", in_prompt=False),
        finding(steps - 3, None),
        finding(40, 90, "uncertain"),
    ]
    row = measure(timeline, plan.conditions[0], Judgement(findings, rated=True)).row
    assert (row["memory_errors"], row["memory_recovery_cost"], row["uncertain_errors"]) == (
        3,
        23,
        1,
    )
    rates = [
        row[name] * steps / 100
        for name in (
            "memory_error_rate",
            "memory_error_rate_in_prompt",
            "material_memory_error_rate",
        )
    ]
    assert rates == pytest.approx([3, 2, 1])
    unjudged = measure(timeline, plan.conditions[0], Judgement([finding(1, 2, "candidate")])).row
    assert sorted(unjudged) == sorted(COLUMNS)
    assert (unjudged["memory_error_rate"], unjudged["candidate_errors"]) == (None, 1)


@pytest.mark.slow
def test_a_models_study_at_the_floor_claims_nothing(tmp_path):
    players = [{"provider": "scripted", "name": name} for name in ("reader", "random")]
    conditions = [{"id": model["name"], "model": model} for model in players]
    run(write_study(tmp_path, design="models", conditions=conditions, pairs=8, actions=3))
    report = parcelrun.report_study(tmp_path)
    page = report.page.read_text()
    assert (
        report.result.startswith("Inconclusive")
        and "reached no milestone (a floor)" in page
        and "better memory" not in page
    )
    assert [
        (own.zero_progress, own.cost_per_milestone) for own in report.summary.conditions.values()
    ] == [(8, None)] * 2


@pytest.mark.slow
@pytest.mark.figures
def test_figures_and_tables_come_in_every_form(finished, tmp_path):
    report = parcelrun.report_study(finished, output=tmp_path).page.parent
    for name in (
        "progress-actions",
        "progress-spend",
        "differences",
        "frontier-narrow",
        "cost-gap",
        "routes",
    ):
        assert "facts" in "".join(
            ElementTree.parse(report / f"figures/{name}.svg").getroot().itertext()
        )
        assert (report / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert "\nTrials,2,2\n" in (report / "tables/conditions.csv").read_text()
    assert "| Trials | 2 | 2 |" in (report / "tables/conditions.md").read_text()
    assert "Trials & 2 & 2" in (report / "tables/conditions.tex").read_text()
    assert "Delta progress area" in csv_rows(report / "tables/pairs.csv")[0]


@pytest.mark.slow
def test_an_animation_has_a_frame_for_each_action(finished, tmp_path):
    with Image.open(
        parcelrun.animate_trial(finished, "p01-facts", output=tmp_path / "a.gif")
    ) as gif:
        assert gif.n_frames == len(trials(finished)["p01-facts"].decisions) + 1
    with pytest.raises(parcelrun.BadInput, match="such as p01-window"):
        parcelrun.animate_trial(finished, "../x")


@pytest.mark.slow
@pytest.mark.figures
def test_text_stays_text_in_a_browser_that_fetches_nothing(tmp_path, browser):
    run(write_study(tmp_path, actions=30, experiment_id=HOSTILE, analysis={"hypothesis": HOSTILE}))
    report, page, fetched = parcelrun.report_study(tmp_path), browser.new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report.page.as_uri())
    assert page.inner_text("body").count(HOSTILE) == 2 and page.locator("script").count() == 0
    assert [url for url in fetched if not url.startswith("data:")] == [report.page.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_stays_text_in_tables():
    table = Table("t", "", ["@a", "b"], [[HOSTILE, -1.5], ["\t=2\nb", None]])
    assert [line[:6] for line in table.csv().splitlines()] == ["'@a,b", "\"'=1+1", "'=2 b,"]
    assert table.csv().splitlines()[1].endswith(",-1.5")
    assert r"\textbackslash{}input\{/etc/passwd\} 50\% \textbar{} \$x\_1\$" in table.latex()
    assert r"\<script\>" in table.markdown() and r"\|" in table.markdown()


@given(st.text())
def test_no_text_can_add_a_row_or_a_column(text):
    table = Table("t", "", ["a", "b"], [[text, 1]])
    assert [len(form.splitlines()) for form in (table.csv(), table.markdown(), table.latex())] == [
        2,
        3,
        8,
    ]
    assert table.latex().replace(r"\&", "").count("&") == 2


def test_a_report_written_elsewhere_deletes_nothing(finished, tmp_path):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.pdf").write_text("mine")
    parcelrun.report_study(finished, output=tmp_path)
    assert (tmp_path / "figures/mine.pdf").read_text() == "mine"


def one_panel(title, *marks):
    axis = figures.Axis.over(0, 1, str)
    return figures.draw(
        figures.Chart([figures.Panel(title, axis, axis, list(marks))], aspect=1), 238
    )


@pytest.mark.figures
@given(st.text(max_size=25))
def test_text_stays_text_in_a_figure(text):
    drawing = ElementTree.fromstring(figures.render(one_panel(text + "<b>&"), "svg"))
    assert {part.tag.partition("}")[2] for part in drawing} == {"polyline", "text"}
    assert "<b>&" in "".join("".join(drawing.itertext()).split())


@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_a_pdf_has_real_text_and_is_always_the_same():
    label = "a − b × “α” ≥ † é Ж (\\)"
    first = figures.render(one_panel(label), "pdf")
    figures.render(one_panel("other letters"), "pdf")
    assert figures.render(one_panel(label), "pdf") == first
    assert first.count(b"/BaseFont") == first.count(b"/FontFile2") == 1  # it is embedded
    assert label in subprocess.check_output(["pdftotext", "-", "-"], input=first).decode()


@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs pdftoppm")
def test_a_pdf_has_its_dot_where_the_figure_puts_it(tmp_path):
    figure = one_panel(f"{HOSTILE} 模型", figures.Mark([1], [1], figures.Style("#ff0000", size=4)))
    (tmp_path / "a.pdf").write_bytes(figures.render(figure, "pdf"))
    command = ["pdftoppm", "-r", "72", "-singlefile", "a.pdf", "a"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stderr == b""
    x, y = figure.lines[-1][0].mean(axis=0)
    with Image.open(tmp_path / "a.ppm") as picture:
        assert picture.getpixel((int(x), int(y))) == (255, 0, 0)
