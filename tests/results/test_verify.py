"""Tampering, careless and careful."""

import hashlib
import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.forging import TRACE, complaint, events, find, rehash
from support.studies import cli, rows, run, write_study

import parcelrun
from parcelrun import limits
from parcelrun.evidence.bundle import unpack
from parcelrun.evidence.study import Study
from parcelrun.verify.study import verify


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = write_study(tmp_path_factory.mktemp("original"), actions=20, budget={"max_cost": 9})
    run(root)
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "study")


def frame(root, step):
    name = find(events(root), "decision", step)["actions"][0]["frame"]
    return root / f"trials/p01-facts/frames/{name}.png"


def test_an_honest_study_verifies_even_if_rehashed_with_other_encoders(root):
    Image.open(frame(root, 2)).convert("RGB").save(frame(root, 2))
    (root / "trials/.DS_Store").write_text("")
    rehash(root, events(root))
    verified = parcelrun.verify_study(root)
    assert (verified.trials, verified.decisions, verified.replayed) == (2, 40, True)
    assert parcelrun.verify_study(root, trial="p01-facts").trials == 1


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("harm", ["changed", "missing", "swapped"])
def test_frames(root, harm, careful):
    one, other = frame(root, 2), frame(root, 5)
    first, second = one.read_bytes(), other.read_bytes()
    if harm == "missing":
        one.unlink()
    elif harm == "changed":
        Image.open(io.BytesIO(first)).rotate(180).save(one)
    else:
        one.write_bytes(second)
        other.write_bytes(first)
    if careful:
        rehash(root)
    assert any(one.name in line and "step 2:" in line for line in complaint(root).splitlines())


@pytest.mark.parametrize(
    "harm",
    [
        lambda lines: lines.pop(12),
        lambda lines: lines.insert(12, lines.pop(13)),
        lambda lines: lines.__setitem__(12, lines[12].replace('"goal":"', '"goal":"x')),
        lambda lines: lines.__setitem__(11, lines[11].replace('"total":0.0', '"total":0.00')),
        lambda lines: lines.__delitem__(slice(12, None)),
    ],
    ids=["dropped", "reordered", "edited", "cost", "cut short"],
)
def test_records(root, harm):
    lines = (root / TRACE).read_text().splitlines(keepends=True)
    harm(lines)
    (root / TRACE).write_text("".join(lines))
    assert any(TRACE in line and "step 3:" in line for line in complaint(root).splitlines())
    for command in (parcelrun.report_study, parcelrun.export_study):
        with pytest.raises(parcelrun.CheckFailed, match="step 3"):
            command(root)


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize(
    "name",
    ["manifest.yaml", "prompts/agent.md", "frozen/prompts/facts.txt", "frozen/manifest.json"],
)
def test_frozen_files(root, name, careful):
    (root / name).write_text((root / name).read_text() + "\n")
    if careful:
        rehash(root)
    assert name in complaint(root)


def test_a_new_seal_does_not_fit_the_traces(root):
    hashes, manifest = json.loads((root / "frozen/hashes.json").read_text()), root / "manifest.yaml"
    manifest.write_text(manifest.read_text() + "\n")
    hashes["files"]["manifest.yaml"] = hashlib.sha256(manifest.read_bytes()).hexdigest()
    (root / "frozen/hashes.json").write_text(json.dumps(hashes))
    rehash(root)
    assert "the frozen study was changed" in complaint(root)


def test_a_deleted_checksum_file_or_trial(root):
    shutil.rmtree(root / "trials/p01-window")
    assert "trials/p01-window/" in complaint(root)
    rehash(root)
    assert "trials/p01-window: missing" in complaint(root)
    (root / "SHA256SUMS").unlink()
    done = cli("verify", root)
    assert (done.returncode, "SHA256SUMS: missing" in done.stderr) == (1, True)


def invent_milestone(records):
    find(records, "decision", 7)["actions"][0]["reached"] = [
        {"milestone": "badge", "after_frames": 8}
    ]


def invent_press(records):
    find(records, "decision", 7)["actions"][0]["button"] = "B"


def invent_press_and_reply(records):
    invent_press(records)
    decision = find(records, "decision", 7)
    decision["reply"]["action"] = "B"
    reply = {name: value for name, value in decision["reply"].items() if name != "then"}
    find(records, "call_finished", 7)["text"] = json.dumps(reply)


def cut_short_for_cost(records):
    records[7:] = [records[-1] | {"step": 2, "reason": "COST_BUDGET_EXHAUSTED"}]


def plant_memory(records):
    hint = {"operation": "add", "key": "f99", "entry": {"content": {"status": "confirmed"}}}
    find(records, "decision", 7)["changes"].append(hint)


@pytest.mark.parametrize(
    ("forge", "expected"),
    [
        (invent_milestone, "step 7: the replay differs in its milestones"),
        (invent_press, "step 7: the presses are not the ones"),
        (invent_press_and_reply, "step 8: the prompt rebuilt"),
        (plant_memory, "step 7: the memory changes do not follow"),
        (
            lambda r: find(r, "call_finished", 7)["cost"].update(total=0),
            "step 7: the cost of call 7",
        ),
        (
            lambda r: find(r, "call_started", 7).update(prompt_sha256="0" * 64),
            "step 7: call 7 sent a prompt",
        ),
        (
            lambda r: find(r, "decision", 7)["actions"][0]["reading"].update(x=99),
            "step 7: the replay differs in its oracle",
        ),
        (
            lambda r: find(r, "call_finished", 7)["cost"].update(source="reported", total=0),
            "step 7: the cost",
        ),
        (
            lambda r: find(r, "call_finished", 7).update(served_model="x"),
            "step 7: call 7 was answered",
        ),
        (
            lambda r: find(r, "call_started", 7)["settings"].update(top_p=1),
            "step 7: call 7 has other",
        ),
        (
            lambda r: r[-1].update(reason="EMULATOR_FAILURE"),
            "step 20: the record does not lead to EMU",
        ),
        (cut_short_for_cost, "step 2: the record does not lead to COST"),
        (lambda r: r[-1].update(reason="SUCCESS"), "step 20: the record does not lead to SUCCESS"),
        (
            lambda r: r[-1].update(reason="MODEL_API_FAILURE"),
            "step 20: the record does not lead to MODEL_API",
        ),
        (
            lambda r: r.remove(find(r, "decision", 7)),
            "step 8: this call_started record is out of order",
        ),
    ],
)
def test_forgeries_with_every_hash_recomputed(root, forge, expected):
    forge(records := events(root))
    rehash(root, records)
    assert f"{TRACE}, {expected}" in complaint(root)


@pytest.mark.slow
def test_any_value_changed_in_a_decision_is_caught_without_a_traceback(root):
    honest = json.dumps(events(root))

    @given(st.data())
    def check(data):
        records = json.loads(honest)
        node = find(records, "decision", data.draw(st.integers(0, 19)))
        key = data.draw(
            st.sampled_from(["step", "frame_before", "reads", "reply", "changes", "actions"])
        )
        while isinstance(node[key], dict | list) and node[key]:
            node = node[key]
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
        node[key] = data.draw(st.sampled_from(["odd", 77, ["odd"], {"odd": 1}]))
        rehash(root, records)
        assert "p01-facts/trace.jsonl" in complaint(root)

    check()


@pytest.mark.slow
def test_an_edited_report_row(study_copy):
    table = study_copy / "report/trials.csv"
    table.write_text(table.read_text().replace("facts,SUCCESS,8", "facts,SUCCESS,9", 1))
    assert "report/trials.csv, p01-facts: milestones" in complaint(study_copy)


@pytest.mark.slow
def test_a_bundle_verifies_reports_and_runs_again_elsewhere(root, tmp_path):
    (root / "notes.txt").write_text("private")
    ours = parcelrun.report_study(root).page.with_name("trials.csv").read_bytes()
    bundle = Path(shutil.move(parcelrun.export_study(root), tmp_path / "b.zip"))
    zipfile.ZipFile(bundle).extractall(copy := tmp_path / "elsewhere")
    assert not [path for path in copy.rglob("*") if path.name in ("notes.txt", "raw.jsonl", ".run")]
    for source in (copy, bundle):
        assert parcelrun.verify_study(source).replayed
        assert parcelrun.report_study(source).page.with_name("trials.csv").read_bytes() == ours
    with pytest.raises(parcelrun.BadInput, match="--from"):
        run(copy)
    run(parcelrun.init_study(tmp_path / "again", source=bundle))
    assert [row["total_cost"] for row in rows(tmp_path / "again")] == [
        row["total_cost"] for row in rows(root)
    ]


def test_a_local_path_stops_an_export_unless_it_is_allowed(tmp_path):
    run(write_study(tmp_path, actions=1, analysis={"hypothesis": f"See {tmp_path}/notes"}))
    with pytest.raises(parcelrun.CheckFailed, match="holds a local path"):
        parcelrun.export_study(tmp_path)
    assert not list(tmp_path.glob("*.zip*"))
    assert parcelrun.verify_study(parcelrun.export_study(tmp_path, allow=["paths"])).replayed


def test_a_path_in_a_short_home_folder_stops_an_export(tmp_path, monkeypatch):
    run(write_study(tmp_path, actions=1, analysis={"hypothesis": "See /home/a/notes"}))
    monkeypatch.setenv("HOME", "/home/a")
    with pytest.raises(parcelrun.CheckFailed, match="holds a local path"):
        parcelrun.export_study(tmp_path)


def test_a_bundle_stays_in_its_folder_and_under_its_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(bundle := tmp_path / "b.zip", "w") as archive:
        for name in ("bundle.json", "../escaped", "local.yaml"):
            archive.writestr(name, "x" * 100)
    unpack(bundle, tmp_path / "in")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "b.zip",
        "bundle.json",
        "escaped",
        "in",
    ]
    assert (tmp_path / "in/escaped").exists()
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 299)
    with pytest.raises(parcelrun.BadInput, match="over the limit"):
        unpack(bundle, tmp_path / "big")


@given(st.integers(0, 250), st.binary(min_size=1, max_size=6))
def test_a_damaged_bundle_is_a_clear_error(tmp_path, at, junk):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bundle.json", "{}")
        archive.writestr("frozen/hashes.json", '{"format": 1}')
    (tmp_path / "b.zip").write_bytes(
        data.getvalue()[:at] + junk + data.getvalue()[at + len(junk) :]
    )
    with pytest.raises(parcelrun.ParcelrunError):
        parcelrun.verify_study(tmp_path / "b.zip")


@pytest.mark.slow
@pytest.mark.parametrize("game", ["courier2", "mine:Game"])
def test_another_name_for_the_game_excuses_no_replay(study_copy, game):
    study = Study(study_copy)
    environment = study.plan.environment.model_copy(update={"game": game})
    study.plan = study.plan.model_copy(update={"environment": environment})
    with pytest.raises(parcelrun.CheckFailed, match=f"no game {game}"):
        verify(study, None, None)
