"""A game as a plug-in, from `init` to a stranger's `verify`."""

import re
import shutil
import zipfile
from pathlib import Path

import gymnasium
import pytest
from starlette.testclient import TestClient
from support.forging import TRACE, complaint, events, find, rehash
from support.studies import rows, run, trials

import parcelrun
from parcelrun import BadInput, CheckFailed
from parcelrun.evidence.plan import Traits
from parcelrun.evidence.study import Study
from parcelrun.games.courier.game import Courier
from parcelrun.games.registry import traits_of
from parcelrun.manifest.study import Environment
from parcelrun.plugins.load import use_plugin_folder
from parcelrun.study.checks import earlier_pass
from parcelrun.study.dry_run import perfect_actions
from parcelrun.study.planning import draft_plan, scheduled
from parcelrun.web.play import PlaySession, player
from parcelrun.web.viewer import viewer

ROOT = Path(__file__).parents[2]
SAFE = (ROOT / "examples/safe.py").read_text()
(ON_A_ROM,) = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/play-firered.md").read_text(), re.DOTALL
)
WALKER = """
    def walk(self, console, environment):
        console.press("A")
        for page in range(3):
            before = console.machine.snapshot()
            for arrow in ARROWS:
                console.machine.restore(before)
                console.machine.hold(arrow, 12)
                if console.oracle.variable(RIGHT) > page:
                    break
            console.machine.restore(before)
            console.press(arrow)
        return True
"""


def new_study(root, code=SAFE, game="safe:Safe", **options):
    parcelrun.init_study(root, game=game, pairs=1, **options)
    (root / "safe.py").write_text(code)
    return root


def client(site):
    return TestClient(site, base_url="http://127.0.0.1:8000")


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = new_study(tmp_path_factory.mktemp("own") / "safe")
    parcelrun.run_study(root)
    return root


@pytest.fixture
def copy(played, tmp_path):
    return shutil.copytree(played, tmp_path / "copy")


def test_its_oracle_referees_and_its_file_is_frozen(played):
    assert {row["stop_reason"] for row in rows(played)} <= {"MISSION_ENDED", "SUCCESS"}
    assert sum(d.ends_in_night for d in trials(played)["p01-facts"].decisions) >= 1
    study = Study(played)
    assert "safe.py" in study.hashes.files
    assert "unproven" in study.plan.checks[-1].detail


def test_a_bundle_is_replayed_and_reported_without_its_code(copy, tmp_path, monkeypatch):
    bundle = parcelrun.export_study(copy)
    names = zipfile.ZipFile(bundle).namelist()
    assert "safe.py" in names and any(name.endswith(".gba") for name in names)
    monkeypatch.setattr("parcelrun.plugins.load.load_class", None)
    verified = parcelrun.verify_study(bundle)
    assert verified.replayed
    assert any(
        "safe:Safe was not run" in note and "not rechecked" in note for note in verified.notes
    )
    assert len(parcelrun.report_study(bundle, output=tmp_path / "report").trials) == 2
    assert (parcelrun.init_study(tmp_path / "new", source=bundle) / "safe.py").read_text() == SAFE


def test_a_plan_that_lacks_its_traits_does_not_load_the_game(played, monkeypatch):
    monkeypatch.setattr("parcelrun.plugins.load.load_class", None)
    assert traits_of(Study(played).plan.model_copy(update={"traits": None})) == Traits()


def test_the_viewer_shows_it_without_its_code(played, monkeypatch):
    monkeypatch.setattr("parcelrun.plugins.load.load_class", None)
    pages = client(viewer(played))
    assert len(pages.get("/api/trials").json()["trials"]) == 2
    assert pages.get("/api/runs/p01-facts/steps/1").status_code == 200


@pytest.mark.parametrize(("field", "value"), [("frame", "0" * 64), ("frames", 10**9)])
def test_a_replay_without_the_oracle_finds_a_forged_action(copy, field, value):
    records = events(copy)
    last = max(record["step"] for record in records if record["event"] == "decision")
    find(records, "decision", last)["actions"][-1][field] = value
    rehash(copy, records)
    assert f"{TRACE}, step {last}: the replay differs" in complaint(copy)


def test_an_interrupted_trial_resumes(copy):
    before = trials(copy)["p01-facts"].decisions
    lines = (copy / TRACE).read_text().splitlines(keepends=True)
    kept = 1 + events(copy).index(find(events(copy), "decision", 1))
    (copy / TRACE).write_text("".join(lines[:kept]))
    sums = (copy / "SHA256SUMS").read_text().splitlines(keepends=True)
    (copy / "SHA256SUMS").write_text("".join(line for line in sums if "p01-facts/" not in line))
    run(copy)
    after = trials(copy)["p01-facts"].decisions
    assert [each.actions for each in after] == [each.actions for each in before]


def test_a_fork_takes_the_game_with_it(played, tmp_path):
    fork = parcelrun.fork_study(played, "p01-facts", step=1, output=tmp_path / "fork", pairs=1)
    assert "safe.py" in run(fork).hashes.files
    assert parcelrun.verify_study(fork).replayed


def test_its_walker_proves_the_mission(tmp_path):
    root = new_study(tmp_path / "s", SAFE + WALKER)
    checks = parcelrun.check_study(root)
    assert perfect_actions(earlier_pass(root, scheduled(root, draft_plan(root)))) == 4
    assert "open at action 4" in next(check for check in checks if check.name == "dry run").detail


def test_a_person_and_gymnasium_can_play_it(played):
    with PlaySession(played) as session:
        state = client(player(session)).post("/api/press", json={"button": "A"}).json()
    assert state["reading"]["boundary"] == "night"
    assert [(each["id"], each["reached"]) for each in state["milestones"]] == [("open", False)]
    with gymnasium.make("parcelrun:Game-v1", game="safe:Safe") as env:
        env.reset(seed=1)
        assert [env.step(0)[2] for _ in range(4)] == [False, False, False, True]


@pytest.mark.parametrize("game", ["safe:Safe", "courier"])
def test_gymnasium_refuses_a_rom_for_a_generated_game(played, game):
    use_plugin_folder(played)
    with pytest.raises(BadInput, match="makes its own ROMs"):
        gymnasium.make("parcelrun:Game-v1", game=game, rom=next(played.rglob("*.gba")))


@pytest.mark.parametrize("publishable", [False, True])
def test_a_users_rom_is_published_only_if_the_game_allows(tmp_path, publishable):
    rom = tmp_path / "game.gba"
    rom.write_bytes(Courier().cartridge(Environment(), 5, None))
    code = f"from parcelrun.evidence.plan import Traits\n{ON_A_ROM}"
    code += f"    traits = Traits(publishable={publishable})\n"
    root = new_study(tmp_path / "s", code, "safe:Mine", rom=rom, memories=["window"])
    manifest = root / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("max_actions: null", "max_actions: 3"))
    run(root)
    bundle = parcelrun.export_study(root)
    names = zipfile.ZipFile(bundle).namelist()
    assert any(name.endswith(".gba") for name in names) == publishable
    assert any("/frames/" in name for name in names) == publishable
    assert parcelrun.verify_study(bundle).replayed == publishable
    assert parcelrun.verify_study(bundle, rom=rom).replayed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Safe(", "class Other(", "Cannot load safe:Safe"),
        ("class Safe(Game)", "class Safe", "must extend parcelrun.games.protocol.Game"),
        ("def oracle(", "def other(", "Cannot build the game safe:Safe.*oracle"),
        ("return SafeOracle(ram)", "return object()", "must extend parcelrun.games.console.Oracle"),
        ("def cartridge(", "def other(", "needs a `cartridge` method"),
        (", publishable=True", "", "add publishable=True"),
        ('oracle="open"', 'oracle="opne"', r"cannot judge.*opne.*\{oracle: open\}"),
        ("generated=True", 'generated=True, scenarios=["hard"]', "Safe has no scenario 'parcel'"),
        ('oracle="open"', "flag=1", "cannot judge.*flag"),
    ],
)
def test_a_faulty_game_is_named(tmp_path, old, new, message):
    with pytest.raises(BadInput, match=message):
        parcelrun.check_study(new_study(tmp_path / "s", SAFE.replace(old, new)))


def test_a_cartridge_must_follow_from_its_seed(tmp_path):
    code = SAFE.replace("Random(seed).choices(ARROWS, k=3)", "[str(Random().random())[:8]] * 3")
    with pytest.raises(CheckFailed, match="different cartridges from one seed"):
        parcelrun.check_study(new_study(tmp_path / "s", code))


def test_a_mistyped_game_is_named(tmp_path):
    with pytest.raises(BadInput, match="did you mean 'firered'"):
        parcelrun.init_study(tmp_path / "s", game="firerde")


def test_a_generated_game_refuses_a_rom(played, tmp_path):
    root = new_study(tmp_path / "s", rom=next(played.rglob("*.gba")))
    with pytest.raises(BadInput, match="takes no --rom"):
        parcelrun.check_study(root)


def test_an_incomplete_bundle_is_not_planned(copy, tmp_path, monkeypatch):
    part = tmp_path / "part.zip"
    with zipfile.ZipFile(parcelrun.export_study(copy)) as whole, zipfile.ZipFile(part, "w") as kept:
        for name in ("bundle.json", "manifest.yaml", "safe.py"):
            kept.writestr(name, whole.read(name))
    monkeypatch.setattr("parcelrun.plugins.load.load_class", None)
    with pytest.raises(BadInput, match="incomplete"):
        parcelrun.report_study(part)
