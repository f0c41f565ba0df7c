"""One report of several studies."""

import json
import shutil
from pathlib import Path

import pytest
from support.server import Answer, Server
from support.studies import cli, csv_rows, run, write_study

import parcelrun
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.study import Study
from parcelrun.plugins.files import ImportScan

ERRANDS = {"scenario": "errands", "errands": {"count": 1, "delays": [0]}}


def played(root, memories=("history",), **changes):
    settings = {"actions": 10, "environment": ERRANDS} | changes
    run(write_study(root, memories=memories, **settings))
    return root


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return played(tmp_path_factory.mktemp("base"), ["window", "facts"], pairs=3)


@pytest.mark.slow
def test_a_bundle_and_a_study_share_a_baseline_on_the_worlds_that_both_played(base, tmp_path):
    bundle = parcelrun.export_study(base, output=tmp_path / "base.zip")
    other = played(tmp_path / "other", ["window", "history"], pairs=2, experiment_id="lab")
    done = cli("report", bundle, other, "--out", tmp_path / "joint")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Planned" in done.stdout
    compared = csv_rows(tmp_path / "joint/comparisons.csv")
    primary = [row for row in compared if row["metric"] == "progress"]
    assert [(row["condition"], row["baseline"], row["planned"]) for row in primary] == [
        ("facts", "window (study 1)", "1"),
        ("history", "window (study 2)", "1"),
        ("history", "window (study 1)", "0"),
        ("window (study 2)", "window (study 1)", "0"),
    ]
    assert {row["pairs"] for row in compared} == {"2"}
    trials = csv_rows(tmp_path / "joint/trials.csv")
    assert len({(row["pair"], row["world"]) for row in trials}) == 3
    assert [row["included"] for row in trials] == ["1"] * 8 + ["0"] * 2
    summary = json.loads((tmp_path / "joint/summary.json").read_text())
    assert (
        "2 of 4 comparisons were not planned together; the report leaves out 1 world"
        in summary["result"]
    )
    hashes = [Study(root).sha256 for root in (base, other)]
    assert [source["study_sha256"] for source in summary["sources"]] == hashes
    assert {row["study"] for row in trials} == set(hashes)
    assert all(each in (tmp_path / "joint/index.html").read_text() for each in hashes)


def test_conditions_that_differ_in_model_and_memory_are_not_compared(base, tmp_path):
    other = played(tmp_path / "other", model={"provider": "scripted", "name": "random"})
    report = parcelrun.report_study(base, other, output=tmp_path / "joint")
    assert [each.name for each in report.summary.against_baseline] == ["facts − window"]
    assert "scripted:random&#34; and &#34;scripted:reader&#34;), Memory" in report.page.read_text()
    report = parcelrun.report_study(other, base, output=tmp_path / "joint")
    assert "“history” is compared with no other condition" in report.page.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("edit", "varied"), [("", "nothing"), ("# reworked\n", "memory")])
def test_a_plugin_that_was_edited_between_studies_is_another_memory(tmp_path, edit, varied):
    code = (Path(__file__).parents[2] / "examples/notebook.py").read_text()
    for name, text in (("old", code), ("new", code + edit)):
        write_whole(tmp_path / name / "notebook.py", text)
        played(tmp_path / name, ["notebook:Notebook"], actions=1)
    report = parcelrun.report_study(tmp_path / "old", tmp_path / "new", output=tmp_path / "joint")
    assert [each.varied for each in report.summary.against_baseline] == [varied]
    assert ("but differ in file notebook.py" in report.page.read_text()) == bool(edit)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"actions": 9}, r"budget.max_actions is 9 in .*other but 10 in .*base"),
        ({"agent": {"window_decisions": 3}}, "agent.window_decisions is 3 in"),
        ({"environment": ERRANDS | {"scale": 1}}, "environment.scale is 1 in"),
        ({"trials": {"seed": 1000}}, "shares no world.*trials.seed is 1000"),
        ({"analysis": {"raters": ["ann"]}}, "other is blind"),
    ],
)
def test_a_refusal_names_the_setting_and_the_study(base, tmp_path, changes, complaint):
    other = played(tmp_path / "other", **changes)
    with pytest.raises(parcelrun.BadInput, match=complaint):
        parcelrun.report_study(base, other, output=tmp_path / "joint")
    assert not (tmp_path / "joint").exists()


def test_another_prompt_is_refused(base, tmp_path):
    shutil.copytree(base / "prompts", tmp_path / "prompts")
    with (tmp_path / "prompts/agent.md").open("a") as prompt:
        prompt.write("Try hard.\n")
    with pytest.raises(parcelrun.BadInput, match=r"the prompt \(prompts/agent.md\) differs"):
        parcelrun.report_study(base, played(tmp_path), output=tmp_path / "joint")


def test_each_study_is_checked_and_counts_once(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    with pytest.raises(parcelrun.BadInput, match="give --out"):
        parcelrun.report_study(base, copy)
    with pytest.raises(parcelrun.BadInput, match="one study's own report"):
        parcelrun.report_study(base, copy, output=copy / "report")
    with pytest.raises(parcelrun.BadInput, match="are the same study"):
        parcelrun.report_study(base, copy, output=tmp_path / "joint")
    with (copy / "trials/p01-facts/trace.jsonl").open("a") as trace:
        trace.write("\n")
    with pytest.raises(parcelrun.CheckFailed, match="copy: The study does not verify"):
        parcelrun.report_study(base, copy, output=tmp_path / "joint")


@pytest.mark.parametrize(("second", "varied"), [("may", ["memory"]), ("june", [])])
def test_an_alias_served_as_two_models_is_not_one_model(tmp_path, second, varied):
    with Server() as server:
        for memory, release in (("history", "may"), ("notes", second)):
            server.script = lambda *_, release=release: Answer(model=release)
            played(tmp_path / memory, [memory], model=server.model(), actions=1)
    report = parcelrun.report_study(tmp_path / "history", tmp_path / "notes", output=tmp_path / "j")
    assert [each.varied for each in report.summary.against_baseline] == varied
    assert ("served as (&#34;may&#34; and &#34;june&#34;)" in report.page.read_text()) == (
        not varied
    )


@pytest.mark.slow
@pytest.mark.parametrize(("second", "varied"), [("1.0", "nothing"), ("2.0", "memory")])
def test_a_plugin_on_another_version_of_its_library_is_another_memory(
    tmp_path, monkeypatch, second, varied
):
    code = (Path(__file__).parents[2] / "examples/notebook.py").read_text()
    for name, libraries in (("old", ["lib 1.0"]), ("new", [f"lib {second}", "other 3"])):
        monkeypatch.setattr(ImportScan, "libraries", lambda _, libraries=libraries: libraries)
        write_whole(tmp_path / name / "notebook.py", code)
        played(tmp_path / name, ["notebook:Notebook"], actions=1)
    report = parcelrun.report_study(tmp_path / "old", tmp_path / "new", output=tmp_path / "joint")
    assert [each.varied for each in report.summary.against_baseline] == [varied]
