"""Whole studies of outside agents: real frameworks, kills, leaks, forks and pages."""

import json
import os
import signal
import subprocess
import tempfile
import time
import zipfile

import psutil
import pytest
from outside.brain import Brain
from outside.staging import (
    EXAMPLE,
    HERE,
    NOTE_TAKER,
    ROUNDS,
    SEASON,
    outside_study,
    still_running,
    store_of,
)
from playwright.sync_api import expect
from support.reports import shown
from support.server import Answer, Server
from support.serving import served
from support.studies import COMMAND, READER, cli, results, rows, run, trials, write_study

import parcelrun
from parcelrun.analysis.summary import summarise_tracing
from parcelrun.errors import BadInput, Halted

pytestmark = pytest.mark.slow
BOTH = ("window", "files")
SDK = HERE / "on_agents_sdk.py"
# A framework takes seconds to start, so only PARCELRUN_TEST_AGENTS=all plays every combination.
ALL = os.environ.get("PARCELRUN_TEST_AGENTS") == "all"
WITH_ALL = pytest.mark.skipif(not ALL, reason="needs PARCELRUN_TEST_AGENTS=all")


def season(**dials):
    return {"scenario": "season", "season": SEASON["season"] | dials}


def kill_at_call(root, brain, number):
    """Run a study until a call reaches the model, and kill all of Parcelrun's processes there."""
    command = [*COMMAND, "run", root, "--yes", "--skip-dry-run", "--jobs", "1"]
    process = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL)
    started = []

    def kill(call):
        if call == number:
            started.extend(psutil.Process(process.pid).children(recursive=True))
            os.killpg(process.pid, signal.SIGKILL)

    brain.on_call = kill
    assert process.wait(120) == -signal.SIGKILL
    deadline = time.monotonic() + 20
    while still_running(root) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(started) >= 3
    assert not still_running(root)


@pytest.mark.parametrize(
    ("script", "environment"),
    [
        pytest.param(EXAMPLE, season(questions=1), id="pydantic-ai, season"),
        pytest.param(SDK, season(questions=1), id="openai-agents, season"),
        pytest.param(EXAMPLE, ROUNDS, id="pydantic-ai, rounds", marks=WITH_ALL),
        pytest.param(SDK, ROUNDS, id="openai-agents, rounds", marks=WITH_ALL),
    ],
)
def test_a_framework_plays_a_paired_study_through_a_kill(tmp_path, script, environment):
    with Brain() as brain:
        blocks = {"environment": environment, "actions": None, "server": brain}
        outside_study(tmp_path, script, str(tmp_path), memories=BOTH, **blocks)
        kill_at_call(tmp_path, brain, 3)
        run(tmp_path)
    played = trials(tmp_path)
    calls = [call for trial in played.values() for call in trial.helper_calls]
    assert len(calls) == len(brain.bills)
    assert [call.cost for call in calls].count(None) == 1  # the kill's, which counts at its worst
    assert calls[3].started.reserve > brain.bills.pop(3)
    assert sum(row["cost_lower"] for row in rows(tmp_path)) == pytest.approx(sum(brain.bills))
    assert (brain.streams > 0) == (script == SDK)
    assert all(row["invalid_outputs"] == 0 for row in rows(tmp_path))
    assert not store_of(played["p01-window"])
    assert store_of(played["p01-files"])["notes.md"].content["text"].strip()
    assert parcelrun.verify_study(tmp_path).replayed
    assert sorted(row["resumes"] for row in rows(tmp_path)) == [0, 1]


@WITH_ALL
def test_a_framework_that_drops_the_screenshots_pauses_the_study(tmp_path):
    with Brain() as brain, pytest.raises(Halted, match="hold no picture"):
        run(outside_study(tmp_path, SDK, "chat", server=brain))
    assert len(brain.ledger) < 5


def test_notes_beat_chance_and_those_beyond_the_folder_are_flagged(tmp_path):
    blocks = {"environment": season(questions=5), "actions": None}
    with Brain() as brain:
        fair, leaky = tmp_path / "fair", tmp_path / "leaky"
        run(outside_study(fair, NOTE_TAKER, "notes", memories=BOTH, server=brain, **blocks))
        beyond = str(tmp_path / "notes")
        run(outside_study(leaky, NOTE_TAKER, beyond, memories=["window"], server=brain, **blocks))
    assert sum(row["total_cost"] for row in rows(fair) + rows(leaky)) == pytest.approx(
        sum(brain.bills)
    )
    tracing = summarise_tracing(results(fair))
    forgets, keeps = tracing.conditions
    assert forgets.right <= tracing.bound.ceiling < keeps.right
    assert not tracing.certified
    assert "Possible leak" not in shown(results(fair)).text
    assert "Possible leak: window has no store" in shown(results(leaky)).text


def test_a_wrong_pick_is_reported_and_verified_but_is_no_finding(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 3, "delays": [0]}}
    guesser = 'while press("A") and press("UP"): pass'
    run(outside_study(tmp_path, guesser, environment=errands, actions=None))
    (row,) = parcelrun.report_study(tmp_path).trials
    assert len(trials(tmp_path)["p01-files"].picks()) > row["milestones"]
    assert row["candidate_errors"] == 0
    assert parcelrun.verify_study(tmp_path).replayed


@pytest.fixture(scope="module")
def noted(tmp_path_factory):
    root = tmp_path_factory.mktemp("outside") / "study"
    with Brain() as brain:
        blocks = {"environment": season(questions=1), "actions": None, "server": brain}
        run(outside_study(root, NOTE_TAKER, "notes", **blocks))
        yield root


def test_a_fork_wipes_the_files_and_a_probe_is_refused(noted, tmp_path):
    step = trials(noted)["p01-files"].step - 1
    bundle = parcelrun.export_study(noted, output=tmp_path / "bundle.zip")
    fork = tmp_path / "fork"
    parcelrun.fork_study(bundle, "p01-files", step=step, output=fork, pairs=1, wipe=True)
    run(fork)
    assert {row["condition"]: row["milestones"] for row in rows(fork)} == {"intact": 1, "edited": 0}
    assert parcelrun.verify_study(fork).replayed
    with pytest.raises(BadInput, match="neither can take over"):
        parcelrun.fork_study(noted, "p01-files", step=0, output=tmp_path / "f", model="scripted:x")
    assert "builds its own requests" in " ".join(cli("probe", noted).stderr.split())


def test_it_is_ranked_beside_our_own_agent(noted, tmp_path):
    blocks = {"environment": season(questions=1), "actions": None}
    run(write_study(tmp_path / "ours", memories=["notes"], **blocks))
    table = cli("report", noted, tmp_path / "ours", "--out", tmp_path / "joined").stdout
    assert "Condition Accuracy Cost per trial" in " ".join(
        table.split()
    )  # and no column of options
    assert "1.00 for files and 1.00 for notes" in " ".join(table.split())


@pytest.mark.parametrize("design", ["memory", "models"])
def test_it_is_the_baseline_of_our_own_agent_in_one_study(tmp_path, design):
    blocks = {"environment": season(questions=1), "actions": None, "design": design}
    outside_study(tmp_path, "while press(): pass", **blocks)
    manifest = json.loads((tmp_path / "manifest.yaml").read_text())
    manifest["conditions"].append({"id": "notes", "memory": "notes", "model": READER})
    (tmp_path / "manifest.yaml").write_text(json.dumps(manifest))
    printed = cli("run", tmp_path, "--yes", "--skip-dry-run").stdout
    assert "only a pilot can tell its cost" in " ".join(printed.split())
    assert [each.varied for each in results(tmp_path).contrasts] == ["agent"]
    text = shown(results(tmp_path)).text
    assert "is between whole agents" in text
    assert "had the same memory" not in text


def test_the_bill_counts_no_calls_of_its_own_and_asks_for_no_price(tmp_path):
    outside_study(tmp_path, "press()", actions=1)
    printed = " ".join(cli("run", tmp_path, "--yes", "--skip-dry-run").stdout.split())
    assert "Likely bill: unknown. An outside agent chooses" in printed
    assert "no price is known. Name the outside agent's model under `helpers`" in printed


def test_a_fork_repeats_its_own_day_after_a_pause(tmp_path):
    script = """
        Path("notes").touch()
        screen = tool("look")[1]
        while screen:
            chat("Play.", screen)
            screen = press()
    """
    with Server(lambda number, _: Answer(status=402) if number == 6 else Answer("A")) as server:
        run(outside_study(tmp_path / "s", script, server=server, actions=4))
        fork = tmp_path / "fork"
        parcelrun.fork_study(tmp_path / "s", "p01-files", step=1, output=fork, pairs=1, wipe=True)
        with pytest.raises(Halted, match="With the helper model"):
            run(fork, jobs=1)
        run(fork, jobs=1)
    assert sorted(row["resumes"] for row in rows(fork)) == [0, 1]
    assert len(trials(fork)) == 2
    assert parcelrun.verify_study(fork).replayed


def test_one_that_cannot_repeat_its_day_plays_the_trial_again(tmp_path):
    script = (
        "screen = tool('look')[1]\nwhile screen: chat(str(os.getpid()), screen); screen = press()"
    )
    with Server(lambda number, _: Answer(status=402) if number == 2 else Answer("A")) as server:
        outside_study(tmp_path, script, server=server, actions=4)
        with pytest.raises(Halted, match="With the helper model"):
            run(tmp_path)
        run(tmp_path)
    stops = {name: trial.stop.reason for name, trial in trials(tmp_path).items()}
    assert stops == {"p01-files": "CONVERSATION_LOST", "p01r1-files": "ACTION_BUDGET_EXHAUSTED"}
    assert parcelrun.verify_study(tmp_path).replayed


def test_view_shows_the_files_at_a_night(noted, browser):
    night = trials(noted)["p01-files"].step - 2
    page = browser.new_page()
    with served("view", noted) as (address, _):
        page.goto(f"{address}#p01-files/{night}")
        expect(page.locator("#records")).to_contain_text("add name: notes · text: Day 1")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#records")).to_contain_text(
            "Its files before this decisionname: notes"
        )
        expect(page.locator("#said")).not_to_contain_text("certainty")


# It notes where it works and where its packages are, has its model repeat that, and checks both.
NAMES_PATHS = """
    paths = f"{os.getcwd()}/notes {os.environ['PYTHONUSERBASE']}/lib"
    assert chat(os.getcwd())["content"] == os.getcwd()
    if Path("notes").exists():
        assert Path("notes").read_text().split()[1] == paths.split()[1]
    Path("notes").write_text(paths)
    while press(): pass
"""


def test_an_agent_that_names_its_folders_plays_on_and_is_published_without_them(tmp_path):
    home = tempfile.TemporaryDirectory("-my-home")  # short, since a socket's path must be
    environment = os.environ | {"HOME": home.name, "TMPDIR": home.name}
    root = tmp_path / "study"

    def echo(number, body):
        return Answer(body["messages"][0]["content"][0]["text"])

    with home, Server(echo) as server:
        outside_study(root, NAMES_PATHS, server=server, environment={"night_every": 1}, actions=2)
        played = cli("run", root, "--skip-dry-run", "--yes", env=environment)
    assert "ACTION_BUDGET_EXHAUSTED" in played.stdout, played.stderr
    assert not any(call.invalid for call in trials(root)["p01-files"].calls)
    exported = cli("export", root, env=environment)
    assert exported.returncode == 0, exported.stderr
    with zipfile.ZipFile(root / "bundle.zip") as bundle:
        assert not any(b"my-home" in bundle.read(name) for name in bundle.namelist())
