"""Studies of more than two conditions, from the run to the report."""

import json

import pytest
from support.forging import complaint
from support.server import Answer, Server
from support.studies import csv_rows, run, write_study

import parcelrun

MEMORIES = ["window", "state", "facts", "summary", "history"]
ERRANDS = {"scenario": "errands", "errands": {"count": 2, "delays": [0]}}
COLUMNS = [
    "condition",
    "baseline",
    "metric",
    "pairs",
    "difference",
    "low",
    "high",
    "p",
    "p_adjusted",
    *("bounded_low", "bounded_high", "standard_error", "worst_case"),
]


@pytest.mark.slow
def test_five_memories_give_four_comparisons_from_five_trials_a_pair(tmp_path):
    study = run(write_study(tmp_path, memories=MEMORIES, pairs=2, actions=20, environment=ERRANDS))
    report = parcelrun.report_study(tmp_path)
    assert parcelrun.verify_study(tmp_path).trials == 10
    trials = csv_rows(tmp_path / "report/trials.csv")
    assert [row["memory"] for row in trials] == MEMORIES * 2
    assert {row["model"] for row in trials} == {"scripted:reader"}
    worlds = [study.plan.world(pair) for pair in study.plan.schedule]
    assert [row["world"] for row in trials] == [worlds[0]] * 5 + [worlds[1]] * 5
    compared = csv_rows(tmp_path / "report/comparisons.csv")
    assert list(compared[0]) == COLUMNS
    primary = [row for row in compared if row["metric"] == "progress"]
    assert [(row["condition"], row["baseline"], row["pairs"]) for row in primary] == [
        (memory, "window", "2") for memory in MEMORIES[1:]
    ]
    for row in primary:
        scores = {
            m: sum(float(t["progress"]) for t in trials if t["memory"] == m) for m in MEMORIES
        }
        assert float(row["difference"]) == (scores[row["condition"]] - scores["window"]) / 2
    assert [row[0] for row in report.tables[0].shown] == sorted(MEMORIES, key=lambda m: -scores[m])
    summary = json.loads((tmp_path / "report/summary.json").read_text())
    assert (summary["comparisons"], len(summary["against_baseline"])) == ({}, 4)


def test_a_blind_report_names_no_condition_model_or_memory(tmp_path):
    conditions = [
        {"id": f"hidden{n}", "memory": memory, "model": {"provider": "scripted", "name": "reader"}}
        for n, memory in enumerate(["window", "facts", "history"])
    ]
    run(write_study(tmp_path, conditions=conditions, actions=2, analysis={"raters": ["ann"]}))
    report = parcelrun.report_study(tmp_path)
    assert [(row["condition"], row["model"], row["memory"]) for row in report.trials] == [
        (letter, None, None) for letter in "XYZ"
    ]
    for path in (tmp_path / "report").rglob("*.*"):
        for word in (b"hidden0", b"hidden1", b"hidden2", b"history", b"scripted:reader"):
            assert word not in path.read_bytes(), path


@pytest.mark.slow
def test_one_trial_of_three_is_played_again_and_its_pair_counts_once(tmp_path):
    with Server(lambda number, _: Answer(status=401) if number >= 3 else Answer()) as server:
        with pytest.raises(parcelrun.Halted):
            run(write_study(tmp_path, server.model(), MEMORIES[:3], actions=2), jobs=1)
        first, spoiled = sorted(
            parcelrun.report_study(tmp_path).trials, key=lambda r: -r["actions"]
        )
        parcelrun.abort_trial(tmp_path, spoiled["trial"], "Wrong key.")
        server.script = lambda *_: Answer()
        run(tmp_path)
    assert not (tmp_path / "report/trials.csv").exists()  # play has outdated it
    report = parcelrun.report_study(tmp_path)
    counted = {row["condition"]: row["rerun"] for row in report.trials if row["included"]}
    assert counted == dict.fromkeys(MEMORIES[:3], 0) | {spoiled["condition"]: 1}
    assert list(report.summary.exclusions) == [spoiled["trial"]]
    assert [len(each.pairs) for each in report.summary.against_baseline] == [1, 1]
    assert parcelrun.verify_study(tmp_path).trials == 4
    table = tmp_path / "report/trials.csv"
    lines = table.read_text().splitlines()
    column = lines[0].split(",").index("included")
    [index] = [n for n, line in enumerate(lines) if line.startswith(first["trial"])]
    cells = lines[index].split(",")
    cells[column] = "0"
    lines[index] = ",".join(cells)
    table.write_text("\n".join(lines))
    assert "included is not what" in complaint(tmp_path)
