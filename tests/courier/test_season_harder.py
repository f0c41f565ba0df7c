"""The harder skills of `season` in whole studies, and the example memory that wins them."""

import shutil
from collections import Counter, defaultdict
from pathlib import Path
from runpy import run_path

import pytest
from courier.season_studies import season_study
from support.studies import csv_rows, results, run

import parcelrun
from parcelrun.analysis.tracing import asked_questions
from parcelrun.evidence.events import Entry
from parcelrun.evidence.study import Study
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import Lookup
from parcelrun.study.conformance import check_policy

EXAMPLE = Path(__file__).parents[2] / "examples/tally.py"
HARDER = ["total", "before", "sights"]
Tally = run_path(str(EXAMPLE))["Tally"]


def looked_up(query, rows, **settings):
    store = {}
    for number, (day, subject, value) in enumerate(rows):
        row = {"text": f"{subject}: {value}", "subject": subject, "value": value}
        store[f"p{number}"] = Entry(content={"day": day, "rows": [row]})
    found = Tally(AgentSettings(**settings)).search(store, Lookup(query, b""))
    return {name: result for entry in found for name, result in entry.content.items()}


def test_the_example_is_short_and_keeps_the_rules():
    assert len(EXAMPLE.read_text().splitlines()) < 80
    check_policy(Tally)


def test_the_example_counts_what_a_person_holds_on_a_day():
    rows = [(9, "red lamp", "Bo"), (1, "red lamp", "Ana"), (2, "blue jug", "Ana")]
    assert looked_up("How many are for ana now?", rows)["Ana"]["holds"] == 1
    assert looked_up("Ana on day 8", rows)["Ana"]["holds"] == 2
    assert looked_up("red lamp, day 8", rows)["red lamp"]["lines"] == ["Day 1: red lamp: Ana"]
    assert looked_up("Banana", rows) == {}


def test_the_example_counts_a_span_with_both_ends_and_a_page_written_twice_once():
    rows = [(day, "Ana", "") for day in (1, 2, 3, 3, 4, 5)] + [(9, "Bo", "")]
    for query in ("Ana Bo days 2-4", "Ana, Bo from day 2 to day 4"):
        found = looked_up(query, rows)
        assert (found["Ana"]["rows"], found["Bo"]["rows"]) == (3, 0)


def test_the_example_counts_every_row_even_where_its_lines_do_not_fit():
    rows = [(day, "Barford", f"red hat, {['blue', 'pink'][day % 2]} coat") for day in range(99)]
    found = looked_up("Barford", rows, memory_max_chars=1000)["Barford"]
    assert (found["values"]["red hat"], found["values"]["red hat, pink coat"]) == (99, 49)
    assert 0 < len(found["lines"]) < 10


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = tmp_path_factory.mktemp("harder")
    dials = {"load": 300, "questions": 15, "skills": HARDER}
    memories = ["window", "album", "context", "tally:Tally"]
    season_study(root, memories, dials, agent={"context_decisions": 90})
    shutil.copy(EXAMPLE, root)
    run(root)
    return root


@pytest.mark.slow
def test_a_table_or_every_screenshot_wins_what_a_search_cannot(played):
    right = {trial.condition: trial["milestones"] for trial in results(played).counted}
    assert right["tally"] == right["context"] == 15
    assert right["window"] < right["album"] < 13


@pytest.mark.slow
def test_the_report_words_each_question_and_blames_no_link_that_held(played):
    parcelrun.report_study(played)
    links = defaultdict(set)
    for row in csv_rows(played / "report/choices.csv"):
        assert row["question"].endswith("?")
        if row["answer"] != "never shown":
            links[row["condition"]].add(row["broken_link"])
    assert links["context"] == {""}
    assert links["tally"] <= {"", "unknown"}
    assert links["album"] <= {"", "retrieved", "unknown"}


@pytest.mark.slow
def test_a_repaired_memory_gives_the_answer_and_a_swapped_one_the_decoy(played):
    [result] = parcelrun.probe_study(played, samples=1, variants=["repaired", "swapped"])
    trial = results(played).counted[0]
    study = Study(played)
    skills = {each.step: each.question.skill for each in asked_questions(study.trial(trial.slot))}
    picks = Counter((skills[r.point.step], r.variant, r.pick) for r in result.replies)
    assert set(picks) == {
        ("total", "repaired", "right"),
        ("total", "swapped", "decoy"),
        ("before", "repaired", "right"),
        ("before", "swapped", "decoy"),
    }
    parcelrun.verify_study(played)


@pytest.mark.slow
def test_the_chance_bound_is_certified(tmp_path):
    season_study(tmp_path, ["window"], {"load": 128, "questions": 6, "skills": HARDER})
    checks = parcelrun.check_study(tmp_path)
    assert [check.passed for check in checks if check.name == "chance bound"] == [True]
