"""The trials of one pair at the same time, and the checksums that they leave."""

import shutil
import subprocess
import threading
from collections import Counter

import pytest
from support.forging import complaint
from support.server import Answer, Handler, Server, read_request
from support.studies import run, trials, write_study

import parcelrun
from parcelrun.evidence import integrity
from parcelrun.evidence.integrity import checksum_trial, format_sums, merge_sums, read_sums

MEMORIES = ("window", "facts", "state")


def unlist(root, trial):
    sums = {name: sum for name, sum in read_sums(root).items() if f"/{trial}/" not in name}
    (root / "SHA256SUMS").write_text(format_sums(sums))


@pytest.fixture(scope="module")
def _together(tmp_path_factory):
    with Server(lambda *_: Answer(delay=0.5)) as server:
        root = write_study(tmp_path_factory.mktemp("together"), server.model(), MEMORIES, actions=4)
        return run(root, jobs=3).root


@pytest.fixture
def together(_together, tmp_path):
    return shutil.copytree(_together, tmp_path / "study")


@pytest.mark.parametrize(("jobs", "shares"), [(2, [1, 1]), (3, [1, 1, 1]), (5, [1, 2, 2])])
def test_pairs_share_the_jobs_evenly(tmp_path, jobs, shares):
    together = threading.Barrier(jobs)

    def refuse_once_all_have_called(handler):
        together.wait(60)
        post(handler)

    post = Handler.do_POST
    with Server(lambda *_: Answer(status=401)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Handler, "do_POST", refuse_once_all_have_called)
        with pytest.raises(parcelrun.Halted, match="not accepted"):
            run(write_study(tmp_path, server.model(), MEMORIES, pairs=3), jobs=jobs)
    begun = Counter(path.name[:3] for path in tmp_path.glob("trials/*"))
    assert sorted(begun.values()) == shares


def test_trials_begin_in_order_and_overlap(together):
    played = trials(together)
    ordered = [played[f"p01-{id}"] for id in run(together).plan.schedule[0].order]
    starts = [trial.started.time for trial in ordered]
    assert starts == sorted(starts)
    assert ordered[1].started.time < ordered[0].stop.time
    parcelrun.verify_study(together)
    names = [line[66:] for line in (together / "SHA256SUMS").read_text().splitlines()]
    assert names == sorted(names) and "trials/p01-state/trace.jsonl" in names
    assert not (together / integrity.UNMERGED).exists()
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=together, check=True)


def test_a_trial_that_is_removed_is_noticed(together):
    shutil.rmtree(together / "trials/p01-window")
    unlist(together, "p01-window")
    assert "p01-window: missing or unfinished" in complaint(together)


def test_a_trial_that_is_cut_short_is_noticed(together):
    first = min(trials(together).values(), key=lambda trial: trial.stop.time).folder
    lines = (first / "trace.jsonl").read_text().splitlines(keepends=True)
    (first / "trace.jsonl").write_text("".join(lines[:4]))
    unlist(together, first.name)
    assert f"{first.name}: missing or unfinished" in complaint(together)


def test_sealing_reads_no_other_checksum_and_blesses_no_later_edit(together, monkeypatch):
    before = read_sums(together)
    folder = together / "trials/p01-facts"
    unlist(together, folder.name)
    with monkeypatch.context() as patch:
        patch.setattr(integrity, "_read_list", None)
        checksum_trial(together, folder)
    parcelrun.verify_study(together)  # as after a kill
    (folder / "raw.jsonl").write_text("edited")
    for finish in (read_sums, merge_sums, merge_sums):
        checksum_trial(together, folder)
        finish(together)
        assert read_sums(together) == before
    assert "raw.jsonl: does not match" in complaint(together)


def test_a_model_that_fails_under_the_first_policy_only_has_that_result(tmp_path):
    def script(number, body):
        return Answer("no" if "operations" in read_request(body).schema else None, delay=0.05)

    with Server(script) as server:
        run(write_study(tmp_path, server.model(), ("facts", "window"), actions=4), jobs=2)
    stops = {id: trial.stop.reason for id, trial in trials(tmp_path).items()}
    assert stops == {"p01-facts": "INVALID_MODEL_OUTPUT", "p01-window": "ACTION_BUDGET_EXHAUSTED"}
    parcelrun.verify_study(tmp_path)


def test_a_model_that_fails_under_every_policy_pauses_after_one_try_at_each(tmp_path):
    with Server(lambda *_: Answer("no")) as server:
        with pytest.raises(parcelrun.Halted, match="not given one valid reply"):
            run(write_study(tmp_path, server.model(), MEMORIES), jobs=3)
        assert len(server.ledger) == 6
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_fault_pauses_the_whole_pair_and_a_rerun_plays_beside_the_rest(tmp_path):
    with Server(lambda number, _: Answer(status=401 if number == 7 else 200, delay=0.2)) as server:
        with pytest.raises(parcelrun.Halted, match="not accepted"):
            run(write_study(tmp_path, server.model(), MEMORIES, actions=8), jobs=3)
        assert not any(trial.stop for trial in trials(tmp_path).values())
        parcelrun.verify_study(tmp_path)
        parcelrun.abort_trial(tmp_path, "p01-window", "Wrong key.")
        parcelrun.verify_study(tmp_path)
        server.script = lambda *_: Answer()
        study = run(tmp_path, jobs=3)
    assert {slot.id for slot in study.counted_slots()} == {"p01r1-window", "p01-facts", "p01-state"}
    parcelrun.verify_study(tmp_path)
