"""A report cannot excuse itself, and one that was written before the end is no forgery."""

import csv
import json
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.forging import complaint
from support.server import Answer, Server
from support.studies import run, write_study

import parcelrun


def read(root):
    with (root / "report/trials.csv").open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def write(root, table):
    with (root / "report/trials.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)


def with_cells(table, row, **cells):
    forged = [list(line) for line in table]
    for column, cell in cells.items():
        forged[row][table[0].index(column)] = cell
    return forged


def without(table, column):
    at = table[0].index(column)
    return [line[:at] + line[at + 1 :] for line in table]


def in_front(table, column):
    return [[column, *table[0]], *(["1.0", *line] for line in table[1:])]


def notes(root):
    return [note for note in parcelrun.verify_study(root).notes if "report" in note]


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A finished study of two pairs, and its true table."""
    root = run(write_study(tmp_path_factory.mktemp("reported"), pairs=2, actions=2), jobs=1).root
    parcelrun.report_study(root)
    return root, read(root)


FORGERIES = {
    "renamed": (lambda t: with_cells(t, 0, progress="progress "), "has the column 'progress '"),
    "added": (lambda t: in_front(t, "score"), "has the column 'score'"),
    "doubled": (lambda t: in_front(t, "progress"), "a column or a trial twice"),
    "dropped": (lambda t: without(t, "lost_decisions"), "lost_decisions is missing"),
    "ragged": (lambda t: [t[0], [*t[1], "1.0"], *t[2:]], "is not a table"),
    "row twice": (lambda t: [*t, t[1]], "a column or a trial twice"),
    "blank stop": (lambda t: with_cells(t, 1, stop_reason=""), "stop_reason is not"),
    "last row": (lambda t: t[:-1], "row of p02-facts is missing"),
    "last pair": (lambda t: t[:-2], "row of p02-facts is missing"),
    "every row": (lambda t: t[:1], "row of p01-facts is missing"),
    "empty": (lambda t: [], "is not a table"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_table_fails(reported, name):
    root, true = reported
    forge, said = FORGERIES[name]
    write(root, forge(true))
    assert said in complaint(root)


@settings(max_examples=12)
@given(st.data())
def test_any_changed_cell_fails_beside_any_stop_reason(reported, data):
    root, true = reported
    row = data.draw(st.integers(1, len(true) - 1))
    cells = {"stop_reason": ""} if data.draw(st.booleans()) else {}
    cells[data.draw(st.sampled_from(true[0]))] = "0.777"
    write(root, with_cells(true, row, **cells))
    assert "report/trials.csv" in complaint(root)


def test_a_claim_of_an_older_formula_excuses_nothing(reported):
    root, true = reported
    summary = root / "report/summary.json"
    honest = summary.read_text()
    write(root, with_cells(true, 1, memory_errors="9"))
    for claim, said in [({"findings": 1}, "the formula 'findings'"), ({}, "memory_errors is not")]:
        summary.write_text(json.dumps({"formulas": claim}))
        assert said in complaint(root)
    summary.write_text(honest)


def test_a_run_or_an_abort_removes_the_table_that_it_makes_stale(tmp_path):
    table = tmp_path / "report/trials.csv"
    with Server(lambda n, _: Answer(status=401) if n in (3, 4) else Answer()) as server:
        write_study(tmp_path, server.model(), actions=2)
        parcelrun.report_study(tmp_path)
        with pytest.raises(parcelrun.Halted):
            run(tmp_path, jobs=1)
        assert not table.exists()
        parcelrun.report_study(tmp_path)
        assert notes(tmp_path) == []
        early = table.read_bytes()
        parcelrun.abort_trial(tmp_path, "p01-facts", "stuck")
        assert not table.exists()
    table.write_bytes(early)
    assert "p01-facts: stop_reason is not" in complaint(tmp_path)


def test_a_bundle_must_have_its_table(reported, tmp_path):
    with zipfile.ZipFile(parcelrun.export_study(reported[0], output=tmp_path / "b.zip")) as bundle:
        bundle.extractall(tmp_path / "bundle")
    (tmp_path / "bundle/report/trials.csv").unlink()
    assert "report/trials.csv: missing" in complaint(tmp_path / "bundle")


def test_an_unfinished_row_of_a_released_study_is_a_moment_of_its_trace(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format-2.tar.xz") as archive:
        wanted = [each for each in archive if each.name.removeprefix("./").startswith("paused/")]
        archive.extractall(tmp_path, wanted, filter="data")
    root = tmp_path / "paused"
    early = read(root)
    parcelrun.run_study(root, jobs=1, max_cost=5)
    write(root, early)
    assert "were not checked" in notes(root)[0]
    row = [line[early[0].index("stop_reason")] for line in early].index("")
    for column in ("total_cost", "calls", "decisions", "progress"):
        write(root, with_cells(early, row, **{column: "0.0001"}))
        assert "is not what the trace gives" in complaint(root)


def test_a_released_study_may_lack_only_its_latest_rows(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/format-1.tar.xz") as archive:
        wanted = [each for each in archive if each.name.removeprefix("./").startswith("errands/")]
        archive.extractall(tmp_path, wanted, filter="data")
    root = tmp_path / "errands"
    true = read(root)
    write(root, true[:1] + true[3:])
    assert "is missing" in complaint(root)
    write(root, without(true, "progress"))
    assert "progress is missing" in complaint(root)
