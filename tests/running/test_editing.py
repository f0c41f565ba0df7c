"""Changing a study: in place until a valid reply is bought, or by `init --from`."""

import shutil
import zipfile
from pathlib import Path

import pytest
from support.server import Answer, Server
from support.studies import cli, rows, run, write_study

import parcelrun
from parcelrun.budget import spent_so_far
from parcelrun.evidence.study import Study, setup_spend
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.report.tables import money

URL = "http://127.0.0.1:9/v1"


def answer(number, body):
    """The mistyped model sells one bad reply, and is then refused."""
    if body["model"] != "typo":
        return Answer()
    return Answer("No JSON here") if number == 0 else Answer(status=404)


@pytest.fixture
def server():
    with Server(answer) as server:
        yield server


@pytest.fixture
def corrected(tmp_path, server):
    """A study that halted on a mistyped name, which has since been corrected."""
    with pytest.raises(parcelrun.Halted):
        run(write_study(tmp_path, server.model(name="typo"), ["window"], actions=2))
    return write_study(tmp_path, server.model(), ["window"], actions=2)


def test_an_edit_before_a_valid_reply_keeps_the_attempt_and_its_spend(corrected, server):
    run(corrected)
    costs = [(seen.tokens[0] + 4 * seen.tokens[1]) / 1e6 for seen in server.ledger]
    spent = setup_spend(corrected)
    assert (spent.attempts, spent.calls) == (1, 2)
    assert spent.spend.total == pytest.approx(costs[0])
    assert rows(corrected)[0]["total_cost"] == pytest.approx(sum(costs[2:]))
    assert sum(spent_so_far(corrected).values()) == pytest.approx(sum(costs))
    page = parcelrun.report_study(corrected).page.read_text()
    assert f"2 calls outside the trials, for {money(costs[0])}." in page
    bundle = parcelrun.export_study(corrected)
    with zipfile.ZipFile(bundle) as archive:
        (kept,) = [name for name in archive.namelist() if name.endswith("/frozen/manifest.yaml")]
        assert b"typo" in archive.read(kept)
    assert setup_spend(corrected) == spent
    parcelrun.verify_study(bundle)
    write_study(corrected, server.model(), ["window"], actions=3)
    with pytest.raises(parcelrun.BadInput, match=r"manifest\.yaml changed after freezing"):
        run(corrected)


@pytest.mark.slow
def test_check_freezes_an_edited_study_again(corrected):
    parcelrun.check_study(corrected)
    assert Study(corrected).plan.conditions[0].model.name == "my-vlm"


def test_a_mistake_in_the_edit_leaves_the_study_frozen(corrected):
    (corrected / "manifest.yaml").write_text("nonsense: 1")
    with pytest.raises(parcelrun.BadInput, match="nonsense"):
        run(corrected)
    assert Study(corrected).slots()
    assert setup_spend(corrected) is None


@pytest.mark.parametrize("name", [".draft", "trials", "hashes.json", "frozen"])
def test_a_crash_while_an_attempt_is_set_aside_loses_nothing(corrected, monkeypatch, name):
    trace = (corrected / "trials/p01-window/trace.jsonl").read_bytes()

    def crashing(real):
        def act(path, *arguments, **options):
            if Path(path).name == name and Path(path).exists():
                raise KeyboardInterrupt
            return real(path, *arguments, **options)

        return act

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", crashing(shutil.rmtree))
        patch.setattr(Path, "rename", crashing(Path.rename))
        patch.setattr(Path, "unlink", crashing(Path.unlink))
        run(corrected)
    run(corrected)
    assert [path.read_bytes() for path in corrected.glob("setup/*/*/trace.jsonl")] == [trace]
    parcelrun.verify_study(corrected)


def test_removing_the_trials_does_not_make_a_study_editable(study_copy):
    shutil.rmtree(study_copy / "trials")
    write_study(study_copy, actions=2)
    with pytest.raises(parcelrun.BadInput, match="changed after freezing"):
        run(study_copy)


def test_init_writes_no_cap_that_could_shape_a_result(tmp_path):
    parcelrun.init_study(tmp_path, models=["anthropic:claude-haiku-4-5", "anthropic:claude-opus-5"])
    budget = load(tmp_path / "manifest.yaml", Manifest).budget
    assert budget.max_cost is None
    assert budget.max_wall_time_seconds > 3600 * budget.max_actions


@pytest.mark.parametrize("as_json", [False, True])
def test_init_from_applies_pairs_and_base_url(tmp_path, as_json):
    if as_json:
        write_study(tmp_path / "old", {"provider": "openai", "name": "m"}, trials=None)
    else:
        parcelrun.init_study(tmp_path / "old", models=["openai-compatible:m"], pairs=3)
    parcelrun.init_study(tmp_path / "new", source=tmp_path / "old", pairs=24, base_url=URL)
    expected = load(tmp_path / "old/manifest.yaml", Manifest).model_dump()
    expected["trials"]["pairs"] = 24
    for condition in expected["conditions"]:
        condition["model"]["base_url"] = URL
    assert load(tmp_path / "new/manifest.yaml", Manifest).model_dump() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"game": "courier"}, "--game cannot"),
        ({"scenario": "parcel", "design": "same"}, "--scenario, --design cannot"),
        ({"models": ["scripted:reader"]}, "--model cannot"),
        ({"base_url": URL}, "--base-url"),
        ({"pairs": 0}, "pairs"),
        ({"source": None, "base_url": URL}, "--base-url"),
        ({"source": None, "base_url": URL, "models": ["scripted:reader"]}, "--base-url"),
        ({"source": None, "game": "rom", "scenario": "errands"}, "--scenario"),
    ],
)
def test_init_refuses_by_name_what_it_cannot_apply(tmp_path, options, message):
    options = {"source": write_study(tmp_path / "old")} | options
    with pytest.raises(parcelrun.BadInput, match=message):
        parcelrun.init_study(tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_one_base_url_does_not_replace_two_servers(tmp_path):
    parcelrun.init_study(tmp_path / "old", models=["openai:m", "anthropic:m"])
    with pytest.raises(parcelrun.BadInput, match="several"):
        parcelrun.init_study(tmp_path / "new", source=tmp_path / "old", base_url=URL)


def test_demo_refuses_a_server_without_a_model(tmp_path):
    done = cli("demo", "--base-url", URL, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--base-url" in done.stderr
