import pytest
from firered.acted import Acted
from firered.stand_in import StandIn

from parcelrun.games.firered import game
from parcelrun.study import workers


@pytest.fixture
def rom(tmp_path, monkeypatch):
    """A ROM file that the stand-in plays, in this process."""

    def play_here(study, slot, signals):
        workers._play(study, slot)

    for module in ("study.planning", "study.checks", "games.starts"):
        monkeypatch.setattr(f"parcelrun.{module}.Emulator", Acted)
    monkeypatch.setattr(game, "check_rom", lambda rom: None)
    monkeypatch.setattr(workers, "_watch", lambda signals: None)
    monkeypatch.setattr(workers, "_play_trial", play_here)
    monkeypatch.setattr("parcelrun.analysis.results.WORTH_WORKERS", float("inf"))
    (tmp_path / "game.gba").write_bytes(StandIn().rom)
    return tmp_path / "game.gba"
