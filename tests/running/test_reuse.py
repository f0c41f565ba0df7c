"""`init --from --reuse`: a request that an earlier study bought is not bought again."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.forging import complaint, rehash
from support.helped import Helped
from support.server import REPLY, Answer, Server, read_request
from support.studies import cli, rows, run, trials, write_study

import parcelrun
from parcelrun import BadInput, Halted
from parcelrun.budget import spent_so_far
from parcelrun.evidence.trace import TRACE

NEAREST = Path(__file__).parents[2] / "examples/nearest.py"
SEASON = {"scenario": "season", "season": {"load": 16, "questions": 4}}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def varied(number, body):
    """No two replies are equal, though the screen stays. Some are bad."""
    return Answer("Hm." if number % 5 == 3 else json.dumps(REPLY | {"reason": str(number)}))


def replies(root):
    return {
        id: [call.answer.text for call in t.calls if call.answer] for id, t in trials(root).items()
    }


def copy(old, name="new"):
    return parcelrun.init_study(old.with_name(name), source=old, reuse=True)


@pytest.mark.slow
def test_a_change_to_search_buys_none_of_the_days_and_scores_as_a_fresh_run(tmp_path):
    old = tmp_path / "old"

    def deterministic(number, body):
        return body["model"] == "my-vlm" and Answer(server.player.ask(read_request(body), 0).text)

    with Helped(deterministic) as server:
        blocks = {"environment": SEASON, "helpers": server.helpers()}
        write_study(old, server.model(), ["nearest:Nearest"], actions=None, **blocks)
        shutil.copy(NEAREST, old)
        run(old)
        new = copy(old)
        fresh = parcelrun.init_study(tmp_path / "fresh", source=old)
        shutil.rmtree(old)
        for root in (new, fresh):
            edit(root / "nearest.py", "[:5]", "[:2]")
        assert "Likely bill if no reply is reused" in cli("check", new).stdout
        server.ledger.clear()
        run(new)
        bought = len(server.ledger)
        run(fresh)
    [trial] = trials(new).values()
    first_lookup = next(step for step in range(trial.step) if trial.lookups_at(step))
    sent = [call for call in trial.all_calls if not call.started.reused]
    assert 0 < bought == len(sent) and min(call.started.step for call in sent) == first_lookup
    assert any(call.started.reused for call in trial.helper_calls)
    [row], [fresh_row] = rows(new), rows(fresh)
    for column in ("progress", "calls", "helper_calls", "total_cost", "helper_cost"):
        assert row[column] == fresh_row[column]
    assert (row["reused_calls"], fresh_row["reused_calls"]) == (len(trial.all_calls) - bought, 0)
    spend = sum(call.cost for call in sent)
    assert sum(spent_so_far(new).values()) == pytest.approx(spend)
    parcelrun.report_study(new)
    summary = json.loads((new / "report/summary.json").read_text())
    assert summary["spend_lower"] == summary["spend_upper"] == pytest.approx(spend)
    assert (
        f"The replies to {row['reused_calls']} calls were"
        in (new / "report/index.html").read_text()
    )
    shutil.rmtree(new / "reuse")
    parcelrun.verify_study(new)
    parcelrun.export_study(new, output=tmp_path / "new.zip")
    parcelrun.verify_study(tmp_path / "new.zip")


def test_each_reply_comes_once_in_its_order_across_a_kill_and_outside_the_cap(tmp_path):
    with Server(varied) as server:
        blocks = {"agent": {"window_decisions": 0}, "pairs": 2}
        old = run(write_study(tmp_path / "old", server.model(), ["window"], **blocks)).root
        new = copy(old)
        server.ledger.clear()
        parcelrun.run_study(new, dry_run=False, max_cost=0.0001)
        # As a kill would leave it, just after a call has started.
        trace = new / "trials/p01-window" / TRACE
        lines = trace.read_text().splitlines(keepends=True)
        starts = [n for n, line in enumerate(lines) if '"event":"call_started"' in line]
        trace.write_text("".join(lines[: starts[4] + 1]))
        sums = new / "SHA256SUMS"
        sums.write_text(re.sub(r".*trials/p01-window.*\n", "", sums.read_text()))
        run(new)
    assert not server.ledger and replies(new) == replies(old)
    assert [row["total_cost"] for row in rows(new)] == [row["total_cost"] for row in rows(old)]
    parcelrun.verify_study(new)


@pytest.mark.parametrize(
    "old_text, new_text, is_reused",
    [
        ('"input": 1.0', '"input": 2.0', True),
        ('"name"', '"temperature": 0.5, "name"', False),
        ("4096", "2048", True),
        ("4096", "20", False),
        ('"scale": 2', '"scale": 3', False),
        ('"pairs"', '"seed": 2, "pairs"', False),
    ],
)
def test_only_the_same_model_picture_and_pair_are_reused(tmp_path, old_text, new_text, is_reused):
    with Server() as server:
        settings = {"actions": 2, "environment": {"scale": 2}}
        new = copy(run(write_study(tmp_path / "old", server.model(), ["window"], **settings)).root)
        edit(new / "manifest.yaml", old_text, new_text)
        run(new)
    assert len(server.ledger) == (2 if is_reused else 4)
    parcelrun.verify_study(new)


def test_a_trials_own_cap_ends_it_where_it_would_have_ended(tmp_path):
    with Server() as server:
        old = write_study(
            tmp_path / "old",
            server.model(max_output_tokens=300),
            ["window"],
            actions=30,
            budget={"max_cost": 0.012},
        )
        new = run(copy(run(old).root)).root
    [before], [after] = rows(old), rows(new)
    assert before["stop_reason"] == after["stop_reason"] == "COST_BUDGET_EXHAUSTED"
    assert before["calls"] == after["calls"] == after["reused_calls"] > 0


@pytest.mark.slow
def test_the_command_in_a_refusal_strands_no_reply_even_after_a_second_refusal(tmp_path):
    def refuse_a_temperature(number, body):
        is_refused = body["model"] == "strict" and body.get("temperature") is not None
        return Answer(status=400) if is_refused else Answer()

    with Server(refuse_a_temperature) as server:
        models = {"a": server.model(), "b": server.model(name="strict", temperature=0.5)}
        conditions = [{"id": id, "model": model} for id, model in models.items()]
        root = write_study(tmp_path / "my study", actions=3, design="models", conditions=conditions)
        for name, (old, new) in {"second": ("0.5", "0.25"), "third": ("0.25", "null")}.items():
            with pytest.raises(Halted) as pause:
                run(root, jobs=1)
            command = re.search(r"parcelrun (init NEW .* --reuse)", str(pause.value))[1]
            assert "is bought anew from its first call" in str(pause.value)
            root = tmp_path / name
            assert cli(*shlex.split(command.replace("NEW", str(root)))).returncode == 0
            edit(root / "manifest.yaml", old, new)
        run(root)
    assert sum(seen.body["model"] == "my-vlm" for seen in server.ledger) == 3
    assert [row["reused_calls"] for row in rows(root)] == [3, 0]


@pytest.mark.slow
def test_nothing_is_reused_where_replies_must_be_new(tmp_path):
    old = write_study(tmp_path / "old", memories=["notes"], actions=3)
    with pytest.raises(BadInput, match="no reply to --reuse"):
        copy(old)
    new = run(copy(run(old).root)).root
    fork = parcelrun.fork_study(new, "p01-notes", step=1, output=tmp_path / "fork", pairs=1)
    assert not any(row["reused_calls"] for row in rows(run(fork).root))
    parcelrun.verify_study(fork)
    same = copy(old, "same")
    manifest = json.loads((same / "manifest.yaml").read_text())
    [condition] = manifest["conditions"]
    manifest |= {"design": "same", "conditions": [condition, condition | {"id": "again"}]}
    (same / "manifest.yaml").write_text(json.dumps(manifest))
    assert not any(row["reused_calls"] for row in rows(run(same).root))
    for source in (fork, same):
        path = next(source.glob(f"trials/*/{TRACE}"))
        records = [json.loads(line) for line in path.read_text().splitlines()]
        [*_, last] = (each for each in records if each["event"] == "call_started")
        last["reused"] = "0" * 64
        rehash(source, records, path)
        assert "a reply is reused, in a study that allows none" in complaint(source)
        with pytest.raises(BadInput):
            copy(source, "refused")
        assert not (tmp_path / "refused").exists()


@pytest.mark.slow
def test_each_study_of_a_suite_reuses_its_own(tmp_path):
    with Server() as server:
        plain = write_study(tmp_path / "plain", server.model(), ["window"])
        old = parcelrun.init_study(tmp_path / "old", source=plain, sweep="budget.max_actions=2,3")
        parcelrun.run_study(old, dry_run=False)
        new = copy(old)
        assert cli("check", new).stdout.count("if no reply is reused") == 3
        parcelrun.run_study(new, dry_run=False)
    assert len(server.ledger) == 5
    assert cli("verify", new).returncode == 0
