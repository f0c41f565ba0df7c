"""Whole studies, through the commands and against a loopback server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import REPLY, Answer, Server
from support.studies import cli, csv_rows, rows, run, trials, write_study

import parcelrun
from parcelrun.agent.layouts import layout_of
from parcelrun.evidence.context import Steps
from parcelrun.evidence.study import Study
from parcelrun.study.runner import Observer

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "tests/support/example.yaml").read_text()


def example(root, url, *changes):
    text = EXAMPLE.replace("http://127.0.0.1:8080/v1", url)
    for old, new in changes:
        text = text.replace(old, new)
    (root / "manifest.yaml").write_text(text)
    return root


@pytest.mark.slow
def test_the_example_manifest_runs_and_its_rows_equal_the_servers_ledger(tmp_path):
    with Server() as server:
        example(tmp_path, server.url, ("max_actions: 300", "max_actions: 12"))
        assert cli("run", tmp_path, env=os.environ | {"MY_KEY": "k"}).returncode == 0
    assert "Report:" in cli("report", tmp_path).stdout
    table = csv_rows(tmp_path / "report/trials.csv")
    billed = [sum(seen.tokens[part] for seen in server.ledger) for part in (0, 1)]
    assert len(table) == 12
    assert sum(int(row["calls"]) for row in table) == len(server.ledger) == 144
    assert [
        sum(int(row[f"{part}_tokens"]) for row in table) for part in ("input", "output")
    ] == billed
    cost = sum(float(row["total_cost"]) for row in table)
    assert cost == pytest.approx((billed[0] + 4 * billed[1]) / 1e6, abs=1e-9)
    schedule = Study(tmp_path).plan.schedule
    assert [pair.order[0] for pair in schedule] == ["window", "facts"] * 3
    assert len({pair.rom_sha256 for pair in schedule}) == 6


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (("max_cost", "max_coast"), 2, "did you mean 'max_cost'"),
        (("MY_KEY", "UNSET_KEY"), 2, "UNSET_KEY is not set"),
        (("price:", "# price:"), 2, "max_cost cannot be enforced"),
        (("max_cost: 2.00", "max_cost: 0.001"), 2, "one call"),
        (("memory: facts", "memory: nowhere:Policy"), 2, "Cannot load nowhere:Policy"),
        (("", ""), 1, "No server answers at"),
        (None, 2, "manifest.yaml does not exist"),
    ],
)
def test_a_mistake_is_one_message_before_anything_is_frozen(tmp_path, change, status, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if change:
            example(tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}/v1", change)
        done = cli("run", tmp_path, env=os.environ | {"MY_KEY": "k"})
    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert message in done.stderr
    assert not (tmp_path / "frozen").exists()


@pytest.mark.slow
def test_init_check_and_the_planned_report(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    with Server() as server:
        model = ["--model", "anthropic:claude-haiku-4-5", "--base-url", server.root]
        root = tmp_path / "new"
        assert "--live" in cli("init", root, *model).stdout
        checked = cli("check", root).stdout
    assert server.ledger == []
    for line in (
        "ok  restore",
        "ok  isolation",
        "ok  leak",
        "ok  dry run",
        "0.00049",
        "with perfect play to $",
        "by default",
    ):
        assert line in checked
    report = parcelrun.report_study(root)
    assert (report.trials, report.page.read_text().count("planned</td>")) == ([], 24)
    with pytest.raises(parcelrun.BadInput, match="not empty"):
        parcelrun.init_study(root)


@pytest.mark.slow
def test_an_unwinnable_setup_fails_its_dry_run(tmp_path):
    write_study(tmp_path, environment={"settle": "fixed", "hold_frames": 1, "release_frames": 1})
    with pytest.raises(parcelrun.CheckFailed, match="never reached"):
        parcelrun.run_study(tmp_path)


def test_a_pin_that_does_not_match_stops_the_run(tmp_path):
    with pytest.raises(parcelrun.BadInput, match=r"emulator_version is pinned to 9\.9"):
        run(write_study(tmp_path, environment={"emulator_version": "9.9"}))


@pytest.mark.parametrize("name", ["manifest.yaml", "prompts/agent.md", "frozen/prices.json"])
def test_a_file_changed_after_freezing_is_named(study_copy, name):
    with (study_copy / name).open("a") as file:
        file.write("\n")
    with pytest.raises(parcelrun.BadInput, match=f"{name} changed after freezing"):
        run(study_copy)


def test_checksums_pass_the_standard_tool(finished):
    if not shutil.which("sha256sum"):
        pytest.skip("needs sha256sum")
    assert (
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=finished).returncode
        == 0
    )
    names = [line[66:] for line in (finished / "SHA256SUMS").read_text().splitlines()]
    assert names == sorted(names)
    assert {"manifest.yaml", "trials/p02-facts/trace.jsonl"} <= set(names)


@pytest.mark.parametrize("memories", [("state", "summary"), ("history", "notebook:Notebook")])
def test_every_policy_runs_and_verifies_with_several_actions_and_frames(tmp_path, memories):
    agent = {"max_actions_per_decision": 3, "window_frames": 2, "summary_interval": 4}
    write_study(tmp_path, memories=memories, actions=31, agent=agent)
    shutil.copy(ROOT / "examples/notebook.py", tmp_path)
    study = run(tmp_path)
    assert parcelrun.verify_study(tmp_path).trials == 2
    for row in rows(tmp_path):
        summaries = row["decisions"] // 4 * (row["condition"] == "summary")
        assert row["decisions"] < row["actions"] == 31
        assert row["calls"] == row["decisions"] + summaries
        assert (row["memory_cost"] > 0) == (summaries > 0)
    assert ("notebook.py" in study.hashes.files) == ("history" in memories)


PAYING = """
from parcelrun.memory.history import History

class Paying(History):
    def write(self, store, turn):
        turn.charge("embedding", 0.25)
        return super().write(store, turn)
"""


def test_plugins_report_their_own_costs_and_the_cap_counts_them(tmp_path):
    model = {"provider": "compass:Compass", "name": "c", "price": {"input": 0, "output": 0}}
    write_study(tmp_path, model, ["paying:Paying"], budget={"max_cost": 1})
    shutil.copy(ROOT / "examples/compass.py", tmp_path)
    (tmp_path / "paying.py").write_text(PAYING)
    run(tmp_path)
    (row,) = rows(tmp_path)
    assert (row["stop_reason"], row["decisions"]) == ("COST_BUDGET_EXHAUSTED", 3)
    assert (row["memory_cost"], row["total_cost"], row["cost_source"]) == (0.75, 0.754, "reported")


@pytest.mark.parametrize(
    ("budget", "reason", "actions"),
    [
        ({"max_decisions": 3}, "DECISION_BUDGET_EXHAUSTED", 3),
        ({"max_wall_time_seconds": 0.005}, "TIME_BUDGET_EXHAUSTED", 1),
        ({"stop_on_loop": True}, "LOOP_DETECTED", 12),
    ],
)
def test_stop_reasons(tmp_path, budget, reason, actions):
    with Server(lambda *_: Answer(json.dumps(REPLY), delay=0.01)) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=50, budget=budget))
    (row,) = rows(tmp_path)
    assert (row["stop_reason"], row["cost_per_milestone"]) == (reason, None)
    assert row["actions"] == actions or (reason.startswith("TIME") and row["actions"] == 0)
    parcelrun.verify_study(tmp_path)


def test_success_wins_on_the_last_action_of_the_budget(finished, tmp_path):
    needed = next(row["actions"] for row in rows(finished) if row["trial"] == "p01-facts")
    run(write_study(tmp_path, memories=["facts"], actions=needed))
    assert rows(tmp_path)[0]["stop_reason"] == "SUCCESS"


def test_no_request_holds_the_step_the_budget_or_the_oracle(finished):
    study = Study(finished)
    plan = study.plan
    for view in Steps(trials(finished)["p01-facts"], plan.agent):
        request = layout_of(plan).decision(plan.condition("facts"), view.window, view.memory)
        assert request.sha256 == view.decision.prompt_sha256
        assert json.loads(request.text).keys() == {"memory", "recent", "goal"}
        assert not any(word in request.text for word in ("_decision", "sha256", '"map"', '"x"'))
    assert "300" not in request.system


@pytest.mark.slow
def test_one_episode_from_an_unguarded_script(tmp_path):
    (tmp_path / "model.yaml").write_text("{provider: scripted, name: reader}")
    example(tmp_path, "http://127.0.0.1:1", ("max_actions: 300", "max_actions: 5"))
    (tmp_path / "script.py").write_text(
        "import parcelrun\nprint('began')\nfor _ in range(2):\n"
        "    report = parcelrun.run_episode('manifest.yaml', 'model.yaml', 'out', memory='state')\n"
        "    print([(row['actions'], row['resumes']) for row in report.trials])"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("began\n[(5, 0)]\n[(5, 0)]\n", "")


@pytest.mark.slow
def test_a_key_echoed_by_a_server_is_in_no_file_or_output(tmp_path):
    key = "sk-planted/0123456789"
    echo = json.dumps({"error": {"message": f"Bad key {key}"}}).replace("/", "\\/").encode()
    answers = [
        Answer(status=500, body=echo, headers={"Retry-After": "0"}),
        Answer(key),
        Answer(),
        Answer(status=401, body=echo),
    ]
    with Server(lambda number, _: answers[number] if number < 4 else Answer()) as server:
        write_study(tmp_path, server.model(api_key_env="MY_KEY"), actions=3)
        commands = [["run", "--skip-dry-run"], ["run"], ["report"], ["export"], ["verify"]]
        done = [cli(*command, tmp_path, env=os.environ | {"MY_KEY": key}) for command in commands]
    assert [command.returncode for command in done] == [1, 0, 0, 0, 0]
    assert "Bad key [key]" in done[0].stderr
    assert server.ledger[0].headers["authorization"] == f"Bearer {key}"
    texts = [command.stdout + command.stderr for command in done]
    texts += [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    assert not any("0123456789" in text and "planted" in text for text in texts)


@pytest.mark.skipif("PARCELRUN_TEST_URL" not in os.environ, reason="opt in with PARCELRUN_TEST_URL")
def test_a_real_server(tmp_path):
    model = {
        "provider": "openai-compatible",
        "name": os.environ.get("PARCELRUN_TEST_MODEL", "default"),
        "base_url": os.environ["PARCELRUN_TEST_URL"],
        "api_key_env": "PARCELRUN_TEST_KEY" if "PARCELRUN_TEST_KEY" in os.environ else None,
        "max_output_tokens": 600,
    }
    run(write_study(tmp_path, model, actions=2))
    parcelrun.verify_study(tmp_path)
    for row in rows(tmp_path):
        assert row["stop_reason"] in ("ACTION_BUDGET_EXHAUSTED", "INVALID_MODEL_OUTPUT")
        assert row["input_tokens"] > 0 < row["output_tokens"]


def test_a_manifest_edited_at_the_last_moment_is_not_frozen(tmp_path):
    class Editor(Observer):
        def quoted(self, bill):
            write_study(tmp_path, actions=2)

    with pytest.raises(parcelrun.BadInput, match="edited during the checks"):
        parcelrun.run_study(write_study(tmp_path), dry_run=False, observer=Editor())
    assert not (tmp_path / "frozen").exists()


def test_a_damaged_study_is_not_run_and_a_result_cannot_be_given_up(study_copy):
    with pytest.raises(parcelrun.BadInput, match="has ended in SUCCESS"):
        parcelrun.abort_trial(study_copy, "p01-facts", "I dislike it")
    shutil.rmtree(study_copy / "trials/p01-facts")
    with pytest.raises(parcelrun.CheckFailed, match="p01-facts"):
        run(study_copy)


@pytest.mark.slow
def test_a_home_folder_never_enters_the_record(tmp_path):
    environment = os.environ | {"HOME": "/home/someone"}
    with Server(lambda *_: Answer(model="/home/someone/m.gguf")) as server:
        named = write_study(tmp_path / "a", server.model(name="/home/someone/m.gguf"))
        assert "names your home folder" in cli("run", named, env=environment).stderr
        root = write_study(tmp_path / "b", server.model(), ["window"], actions=1)
        cli("run", root, "--skip-dry-run", env=environment)
    assert trials(root)["p01-window"].calls[0].finished.served_model == "~/m.gguf"


def test_a_tmpdir_too_long_for_a_socket_is_named(tmp_path):
    (long := tmp_path / ("t" * 120)).mkdir()
    root = write_study(tmp_path / "study", actions=1)
    done = cli("run", root, "--skip-dry-run", env=os.environ | {"TMPDIR": str(long)})
    assert done.returncode == 0 or "If TMPDIR is a long path" in done.stderr  # newer Pythons cope
