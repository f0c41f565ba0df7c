"""A fork whose inherited steps were forged fails `verify`, however carefully it was done."""

import hashlib
import json
import shutil

import pytest
from support.forging import complaint, find, rehash
from support.studies import run

import parcelrun


@pytest.fixture(scope="module")
def honest(errands, choices, tmp_path_factory):
    root = tmp_path_factory.mktemp("honest")
    parcelrun.fork_study(
        errands.root, "p01-facts", step=choices[1], output=root, pairs=1, wipe=True
    )
    return run(root).root


@pytest.fixture
def root(honest, tmp_path):
    return shutil.copytree(honest, tmp_path / "forged")


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def rewrite(path, change):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    change(records)
    previous = ""
    lines = []
    for record in records:
        body = json.dumps({key: record[key] for key in record if key != "hash"}) + "\n"
        previous = hashlib.sha256((previous + body).encode()).hexdigest()
        lines.append(f'{{"hash":"{previous}",{body[1:]}')
    path.write_text("".join(lines))


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def forge(root, inherited=lambda records: None, plan=lambda fork: None):
    """Change every copy of the inherited steps, and recompute every hash up to the study's own."""
    rewrite(root / "fork/trace.jsonl", inherited)
    new_hash = digest(root / "fork/trace.jsonl")
    edit_json(root / "frozen/fork.json", lambda fork: fork.update(trace_sha256=new_hash))
    edit_json(root / "frozen/fork.json", plan)
    hashes = root / "frozen/hashes.json"
    edit_json(hashes, lambda data: data.update(files={n: digest(root / n) for n in data["files"]}))

    def change(records):
        inherited(records)
        line = next(record for record in records if record["event"] == "forked")
        line["study_sha256"] = digest(hashes)

    for trace in root.glob("trials/*/trace.jsonl"):
        rewrite(trace, change)
    rehash(root)


def first_write(records):
    return next(record for record in records if record.get("changes"))["changes"][0]


def test_new_hashes_alone_are_no_fault(root):
    forge(root)
    assert parcelrun.verify_study(root).replayed


@pytest.mark.parametrize(
    ("how", "problem"),
    [
        (
            {"inherited": lambda r: first_write(r)["entry"]["content"].update(object="Zed")},
            "the memory changes do not follow from the reply",
        ),
        (
            {"inherited": lambda r: find(r, "decision", 1)["reply"].update(goal="win")},
            "step 1: the recorded reply is not the one valid reply",
        ),
        (
            {"inherited": lambda r: find(r, "decision", 1)["actions"][0].update(frames=1)},
            "step 1: the replay differs",
        ),
        ({"plan": lambda fork: fork["moment"].update(reached=[])}, "do not lead to the moment"),
        ({"plan": lambda fork: fork.update(trial="p02-facts")}, "of another trial"),
        ({"plan": lambda fork: fork.update(edit=None)}, "not the planned one"),
    ],
)
def test_a_forgery_with_every_hash_recomputed_is_found(root, how, problem):
    forge(root, **how)
    assert problem in complaint(root)


def test_one_trial_cannot_have_a_past_of_its_own(root):
    rewrite(root / "trials/p01-edited/trace.jsonl", lambda r: r[0].update(version="0"))
    rehash(root)
    assert "does not begin with the lines of fork/trace.jsonl" in complaint(root)


def test_an_ordinary_trial_cannot_call_its_spend_inherited(errands, tmp_path):
    root = shutil.copytree(errands.root, tmp_path / "forged")

    def hide_the_calls(records):
        own = {key: records[0][key] for key in ("trial", "study_sha256", "version", "hardware")}
        records.insert(-1, {"event": "forked", "step": records[-1]["step"], "edit": None, **own})

    rewrite(root / "trials/p01-facts/trace.jsonl", hide_the_calls)
    rehash(root)
    assert "the study is no fork" in complaint(root)


def test_a_forged_parent_is_not_forked(errands, tmp_path):
    root = shutil.copytree(errands.root, tmp_path / "forged")
    trace = root / "trials/p01-facts/trace.jsonl"
    rewrite(trace, lambda records: find(records, "decision", 1)["reply"].update(goal="win"))
    rehash(root)
    with pytest.raises(parcelrun.CheckFailed, match="does not verify"):
        parcelrun.fork_study(root, "p01-facts", step=3, output=tmp_path / "fork")
