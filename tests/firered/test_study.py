"""From `init` to a verified, scored trial, with the stand-in where the emulator would be."""

import json
import re

import pytest
from firered.acted import Acted
from firered.memory import PARCEL_IDS
from support.server import REPLY, Answer, Server
from typer.testing import CliRunner

import parcelrun
from parcelrun.cli import main
from parcelrun.games.console import Console
from parcelrun.version import VERSION

HOSTED = "anthropic:claude-haiku-4-5"


@pytest.mark.slow
def test_a_model_that_presses_as_the_walker_does_scores_every_milestone(rom, tmp_path, monkeypatch):
    presses = []
    press = Console.press
    root = tmp_path / "study"

    def answer(number, body):
        return Answer(json.dumps(REPLY | {"action": walked[number % len(walked)]}))

    with Server(answer) as server:
        model = {"models": ["openai-compatible:m"], "base_url": server.url}
        parcelrun.init_study(root, game="firered", rom=rom, design="same", pairs=1, **model)
        manifest = root / "manifest.yaml"
        take_start_away(root)
        manifest.write_text(manifest.read_text().replace("memory: facts", "memory: window"))
        with monkeypatch.context() as spy:
            spy.setattr(Console, "press", lambda c, b: presses.append((c, b)) or press(c, b))
            dry_run = next(c for c in parcelrun.check_study(root) if c.name == "dry run")
        walked = [button for console, button in presses if console.succeeded]
        assert dry_run.passed and not server.ledger
        parcelrun.run_study(root)
    pictures = sorted(path.stem for path in root.glob("check/*.png"))
    assert pictures == [f"{number:02}-{id}" for number, id in enumerate(PARCEL_IDS, 1)]
    for row in parcelrun.report_study(root).trials:
        assert (row["stop_reason"], row["points"], row["repeats"], row["wrong_starter"]) == (
            "SUCCESS",
            20,
            0,
            0,
        )
    assert parcelrun.verify_study(root).replayed


def test_a_stuck_walker_stops_the_run_and_leaves_a_diagnostic(rom, tmp_path, monkeypatch):
    root = parcelrun.init_study(tmp_path / "study", game="firered", rom=rom, pairs=1)
    monkeypatch.setattr(Acted, "hangs_at", (0, (4, 0)))  # downstairs
    with pytest.raises(parcelrun.CheckFailed, match=r"walker stuck.*diagnostic\.json"):
        parcelrun.run_study(root)
    assert (root / "check/diagnostic.json").exists() and not (root / "frozen").exists()
    assert not (root / "check/receipt.json").exists()


def take_start_away(root):
    """The checks and the bill press at random, and the stand-in has only part of the start menu."""
    manifest = root / "manifest.yaml"
    buttons = "  buttons: [UP, DOWN, LEFT, RIGHT, A, B, WAIT]\n"
    manifest.write_text(manifest.read_text().replace("  game:", buttons + "  game:"))


def command(*arguments):
    return CliRunner().invoke(main.app, [str(argument) for argument in arguments])


@pytest.mark.parametrize("model", ["scripted:random", HOSTED])
def test_init_and_check_reach_the_receipt_with_no_key(model, rom, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    root = tmp_path / "study"
    options = ["--game", "firered", "--rom", rom, "--model", model, "--pairs", 1]
    assert command("init", root, *options).exit_code == 0
    take_start_away(root)
    checked = command("check", root)
    if model == HOSTED:
        assert "Likely bill" in checked.stdout
        assert "ANTHROPIC_API_KEY" in str(checked.exception)
    else:
        assert checked.exit_code == 0
    path = root / "check/receipt.json"
    assert str(path) in checked.stdout
    text = path.read_text()
    assert "/" not in text and len(text) < 2000
    receipt = json.loads(text)
    assert (receipt["revision"], receipt["parcelrun"]) == ("FireRed 1.0", VERSION)
    assert receipt["core"].startswith("mGBA")
    milestones = receipt["milestones"]
    assert [milestone["id"] for milestone in milestones] == PARCEL_IDS
    shown = re.findall(r"\d of 8: (\w+) at action (\d+)", checked.stdout)
    assert shown == [(milestone["id"], str(milestone["action"])) for milestone in milestones]
    assert all(re.fullmatch("[0-9a-f]{64}", milestone["frame"]) for milestone in milestones)


def test_a_receipt_does_not_outlive_a_check_that_fails(rom, tmp_path, monkeypatch):
    root = parcelrun.init_study(tmp_path / "study", game="firered", rom=rom, pairs=1)
    (root / "check").mkdir()
    (root / "check/receipt.json").write_text("{}")
    monkeypatch.setattr(Acted, "hangs_at", (0, (4, 0)))
    with pytest.raises(parcelrun.CheckFailed, match="walker stuck"):
        parcelrun.check_study(root)
    assert not (root / "check/receipt.json").exists()


def test_run_names_a_missing_key_before_any_walk(rom, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    root = parcelrun.init_study(tmp_path / "study", game="firered", rom=rom, models=[HOSTED])
    with pytest.raises(parcelrun.ParcelrunError, match="ANTHROPIC_API_KEY"):
        parcelrun.run_study(root)
    assert not (root / "check").exists()
