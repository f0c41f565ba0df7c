"""What the commands tell someone who uses them for the first time."""

import gzip
import zipfile

import pytest
from support.server import Server
from support.studies import cli, run, trials, write_study

import parcelrun
from parcelrun.cli import display
from parcelrun.errors import BadInput
from parcelrun.games.firered.files import check_rom


def test_export_prints_the_hash_that_verify_prints_for_the_bundle(tmp_path):
    study = run(write_study(tmp_path, memories=("window",), actions=2))
    line = f"Study hash: {study.sha256}\n"
    assert line in cli("export", tmp_path).stdout
    assert line in cli("verify", tmp_path / "bundle.zip").stdout


@pytest.mark.slow
def test_a_budget_too_small_for_the_mission_is_named_before_money_is_spent(tmp_path):
    with Server() as server:
        model = server.model(price={"input": 1, "output": 4})
        write_study(tmp_path, model, memories=("window",), actions=12)
        checked = cli("check", tmp_path).stdout
    assert "and a trial has 12, so expect no trial to finish" in checked
    assert "perfect play" not in checked


def test_a_packed_rom_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(tmp_path / "rom.zip", "w") as archive:
        archive.writestr("rom.gba", bytes(512))
    for packed in ((tmp_path / "rom.zip").read_bytes(), gzip.compress(bytes(512))):
        with pytest.raises(BadInput, match="Unpack it"):
            check_rom(packed)


def test_every_missing_key_is_named_at_once(tmp_path, monkeypatch):
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    models = ["anthropic:claude-haiku-4-5", "openai:gpt-6-luna"]
    parcelrun.init_study(tmp_path, models=models, memories=["window", "facts"])
    with pytest.raises(BadInput) as error:
        parcelrun.run_study(tmp_path)
    first, second = str(error.value).splitlines()
    assert "ANTHROPIC_API_KEY is not set" in first and "OPENAI_API_KEY is not set" in second


def test_a_log_shows_progress_and_a_resume_only_what_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(display, "LOG_SECONDS", 0)
    write_study(tmp_path, memories=("window",), pairs=2, actions=4)
    command = ["run", tmp_path, "--skip-dry-run", "--jobs", 1, "--max-cost"]
    parcelrun.run_study(write_study(tmp_path / "pilot", memories=("window",)), dry_run=False)
    (pilot,) = trials(tmp_path / "pilot").values()
    one_trial = sum(call.cost for call in pilot.calls[:4]) + pilot.calls[4].started.reserve
    paused = cli(*command, one_trial).stdout
    assert "p01-window     4 actions" in paused and "p02-window" not in paused
    resumed = cli(*command, 5).stdout
    assert "Resuming: 1 of 2 trials done" in resumed and "p01-window" not in resumed
    assert "p02-window" in resumed and "2 of 2 trials done, 8 actions, $0.01 so far" in resumed


def test_a_reused_trial_is_shown_to_cost_nothing(tmp_path):
    run(write_study(tmp_path / "old", memories=("window",), actions=2))
    new = parcelrun.init_study(tmp_path / "new", source=tmp_path / "old", reuse=True)
    printed = cli("run", new, "--skip-dry-run").stdout
    assert "$0.0000  ACTION_BUDGET_EXHAUSTED (replies reused: 2)" in printed


@pytest.mark.slow
def test_a_free_suite_names_no_default_cap_and_ends_as_a_suite(tmp_path):
    write_study(tmp_path / "one", memories=["mine:Mine"], actions=2)
    mine = "from parcelrun.memory.history import History\nclass Mine(History): pass"
    (tmp_path / "one/mine.py").write_text(mine)
    suite = parcelrun.init_study(tmp_path / "two", source=tmp_path / "one", sweep="trials.seed=1,2")
    printed = cli("run", suite, "--skip-dry-run").stdout
    assert (suite / "cap.json").exists() and "Cap:" not in printed
    assert "The suite is complete" in printed
