"""Policies and models of a user's own that call helper models."""

import json
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path
from random import Random

import pytest
from support.helped import Helped
from support.server import Answer, read_request
from support.studies import READER, results, rows, run, trials, write_study

import parcelrun
from parcelrun.analysis.joining import without_bookkeeping
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.plan import grid_cells
from parcelrun.evidence.study import Study
from parcelrun.manifest.model import Price
from parcelrun.models.registry import completion
from parcelrun.study.planning import draft_plan
from parcelrun.study.runner import Observer
from parcelrun.verify.calls import call_problems

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICY = """
import os, random
from parcelrun.evidence.events import Entry, MemoryChange

class Policy:
    stateful = {stateful}
    instructions = ""
    part = None

    def __init__(self, settings):
        pass

    def start_trial(self, workspace):
        assert not any(workspace.folder.iterdir())
        (workspace.folder / "database").touch()
        self.workspace = workspace

    def read(self, store):
        return list(store)

    def write(self, store, turn):
        note = "same"
        text = f"step {{turn.step}}"
        {write}
        try:
            if text:
                self.workspace.embed(text)
        except Exception:
            pass
        return [MemoryChange(operation="set", key="k", entry=Entry(content={{"note": note}}))]
"""


def policy_study(root, server, write="", stateful=True, **blocks):
    write_study(root, READER, ["own:Policy"], actions=4, helpers=server.helpers(), **blocks)
    (root / "own.py").write_text(POLICY.format(write=write, stateful=stateful))
    return root


def refusing(refused, status=402):
    return Helped(lambda number, _: Answer(status=status) if number == refused else None)


class Quotes(Observer):
    def quoted(self, bill):
        self.bill = bill


def test_the_example_answers_from_the_question_on_the_screen(tmp_path):
    with Helped() as server:
        errands = {"scenario": "errands", "errands": {"count": 3}}
        blocks = {"environment": errands, "helpers": server.helpers()}
        write_study(tmp_path, READER, ["nearest:Nearest"], actions=400, **blocks)
        shutil.copy(EXAMPLES / "nearest.py", tmp_path)
        observer = Quotes()
        parcelrun.run_study(tmp_path, dry_run=False, observer=observer)
    (row,) = rows(tmp_path)
    assert row["stop_reason"] == "SUCCESS"
    assert row["helper_calls"] == len(server.ledger)  # so the free checks made none
    assert "The helper calls of nearest are priced" in str(observer.bill)
    assert [found.broken for found in results(tmp_path).trials[0].traced] == [None] * 3


def test_a_swallowed_refusal_pauses_and_the_resume_buys_nothing_twice(tmp_path):
    with refusing(2) as server:
        with pytest.raises(Halted, match="402"):
            run(policy_study(tmp_path, server, 'note = turn.ask("Why?")', stateful=False))
        assert len(trials(tmp_path)["p01-own"].decisions) == 2
        run(tmp_path)
    assert [body["input"][-1] for body in server.asked("embedder")] == list("01223")
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ('text = "other"', "a call to 'embeddings' that is not on record"),
        ("text = None", "left out a helper call"),
        ('note = "other"', "changes"),
    ],
)
def test_a_replay_that_diverges_pauses_and_buys_nothing(tmp_path, monkeypatch, change, cause):
    with refusing(2) as server:
        write = f'if turn.step == 1 and "UPDATED" in os.environ: {change}'
        with pytest.raises(Halted, match="402"):
            run(policy_study(tmp_path, server, write))
        monkeypatch.setenv("UPDATED", "1")
        with pytest.raises(Halted, match=f"at step 1, .*{cause}"):
            run(tmp_path)
    assert len(server.ledger) == 3
    assert cause in trials(tmp_path)["p01-own"].pauses[-1].cause


def test_a_stateful_policy_that_cannot_be_replayed_is_refused_for_free(tmp_path):
    with Helped() as server, pytest.raises(CheckFailed, match="stateful memory must do the same"):
        run(policy_study(tmp_path, server, "note = str(random.random())"))
    assert server.ledger == []


def test_where_the_store_is_private_the_broken_link_is_unknown(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 2}}
    with Helped() as server:
        blocks = {"environment": errands, "budget": {"max_actions": 400}}
        run(policy_study(tmp_path, server, "text = None", **blocks))
    assert [found.broken for found in results(tmp_path).trials[0].traced] == ["unknown"] * 2


def test_the_free_checks_skip_a_policy_that_needs_real_replies(tmp_path):
    ask = 'self.workspace.client.chat.completions.create(model="chat", messages=[])'
    write = f"note = str(int({ask}.choices[0].message.content))"
    with Helped(lambda _, body: Answer("7") if body["model"] == "extractor" else None) as server:
        study = run(policy_study(tmp_path, server, write))
    checks = {check.name: check for check in study.plan.checks}
    assert not checks["isolation"].passed
    assert "needs a real helper model's replies" in checks["leak"].detail
    assert len(server.asked("extractor")) == 4


def test_a_busy_helper_is_retried_and_its_costs_are_audited(tmp_path):
    busy = Answer(status=429, headers={"Retry-After": "0"})
    with Helped(lambda number, _: busy if number == 1 else None) as server:
        run(policy_study(tmp_path, server))
    trial = trials(tmp_path)["p01-own"]
    assert [call.finished.outcome for call in trial.helper_calls][:3] == [
        *("answered", "busy", "answered")
    ]
    condition = Study(tmp_path).plan.conditions[0]
    helper = condition.helpers["embeddings"]
    cheaper = helper.pricing.model_copy(update={"price": Price(input=0.01, output=0)})
    helpers = {"embeddings": helper.model_copy(update={"pricing": cheaper})}
    problems = list(call_problems(trial, condition.model, condition.price, False, 2, helpers))
    assert [problem.step for problem in problems] == [0, 1, 2, 3]


def test_the_studys_cap_stops_a_helper_call(tmp_path):
    with Helped() as server:
        policy_study(tmp_path, server, 'text = "long " * 100_000')
        with pytest.raises(Halted, match=r"'embeddings'.*paused at its cap"):
            parcelrun.run_study(tmp_path, dry_run=False, max_cost=0.04)
    assert server.ledger == []


def test_studies_with_other_helpers_do_not_join_as_the_same_memory(tmp_path):
    conditions = []
    for id, embedder, seconds in [("a", "small", 5), ("b", "small", 9), ("c", "large", 5)]:
        helper = {"provider": "openai", "name": embedder, "timeout_seconds": seconds}
        root = write_study(tmp_path / id, READER, ["mem0"], helpers={"embeddings": helper})
        conditions.append(draft_plan(root).conditions[0].model_copy(update={"id": id}))
    found = grid_cells([without_bookkeeping(condition) for condition in conditions])
    assert found["a"] == found["b"] != found["c"]


def committee_study(root, server, **blocks):
    helpers = {"planner": server.model(name="planner"), "critic": server.model(name="critic")}
    model = {"provider": "committee:Committee", "name": "two"}
    write_study(root, model, ["window"], actions=3, helpers=helpers, **blocks)
    shutil.copy(EXAMPLES / "committee.py", root)
    return root


def committee_server(refused=None):
    def answer(number, body):
        if number == refused:
            return Answer(status=402)
        request = read_request(body | {"messages": body["messages"][:2]})
        return Answer(server.player.ask(request, number).text)

    server = Helped(answer)
    return server


def test_a_planner_and_a_critic_are_billed_call_by_call_and_once(tmp_path):
    with committee_server(refused=3) as server:
        with pytest.raises(Halted, match="'critic'"):
            run(committee_study(tmp_path, server))
        run(tmp_path)
    assert (len(server.asked("planner")), len(server.asked("critic"))) == (3, 4)
    (row,) = rows(tmp_path)
    billed = sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in server.ledger) / 1e6
    assert (row["calls"], row["helper_calls"]) == (3, 7)
    assert row["total_cost"] == pytest.approx(billed)
    assert row["input_cost"] + row["output_cost"] == pytest.approx(billed)
    assert row["input_tokens"] == sum(seen.tokens[0] for seen in server.ledger)
    parcelrun.verify_study(tmp_path)


def test_a_trials_own_cap_ends_it_inside_a_plugin_models_call(tmp_path):
    with committee_server() as server:
        run(committee_study(tmp_path, server, budget={"max_cost": 0.026}))
    (row,) = rows(tmp_path)
    assert row["stop_reason"] == "COST_BUDGET_EXHAUSTED"
    assert 0 <= row["total_cost"] <= 0.026
    parcelrun.verify_study(tmp_path)


def test_a_helpers_key_is_never_exported(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBEDDER_KEY", "a-key-in-a-note")
    with Helped() as server:
        policy_study(tmp_path, server, 'note = "a-key" + "-in-a-note"')
        manifest = json.loads((tmp_path / "manifest.yaml").read_text())
        manifest["helpers"]["embeddings"]["api_key_env"] = "EMBEDDER_KEY"
        (tmp_path / "manifest.yaml").write_text(json.dumps(manifest))
        run(tmp_path)
    assert server.ledger[0].headers["authorization"] == "Bearer a-key-in-a-note"
    with pytest.raises(CheckFailed, match="the key in EMBEDDER_KEY"):
        parcelrun.export_study(tmp_path)


EXTRACTS = """
        asked = [{"role": "user", "content": f"step {turn.step}"}]
        reply = self.workspace.client.chat.completions.create(
            model=self.workspace.model("chat"), messages=asked,
            response_format={"type": "json_object"})
        note = reply.choices[0].message.content
        text = None"""
PROSE = "The upstream service is temporarily unavailable."


def extracting(is_bad):
    return Helped(lambda number, body: Answer(PROSE if is_bad(number, body) else "{}"))


def notes(root):
    decisions = trials(root)["p01-own"].decisions
    return [decision.changes[0].entry.content["note"] for decision in decisions]


@pytest.mark.parametrize("down_from", [0, 1, 3])
def test_a_helper_that_gives_only_prose_pauses_the_study_and_no_write_is_lost(tmp_path, down_from):
    with extracting(lambda number, _: number >= down_from) as server:
        with pytest.raises(Halted, match=r"helper model 'chat'(.|\n)*upstream service"):
            run(policy_study(tmp_path, server, EXTRACTS))
        parcelrun.verify_study(tmp_path)
        server.fault = lambda *_: Answer("{}")
        run(tmp_path)
    assert notes(tmp_path) == ["{}"] * 4
    assert len(trials(tmp_path)["p01-own"].helper_calls) == len(server.ledger)
    parcelrun.verify_study(tmp_path)


def test_a_working_helpers_unusable_reply_is_served_and_counted(tmp_path):
    with extracting(lambda _, body: body["messages"][0]["content"] == "step 2") as server:
        run(policy_study(tmp_path, server, EXTRACTS))
    assert notes(tmp_path) == ["{}", "{}", PROSE, "{}"]
    calls = trials(tmp_path)["p01-own"].helper_calls
    assert [call.invalid for call in calls if not call.is_control] == [False, False, True, False]
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_a_helpers_outages_change_no_write(tmp_path, seed):
    random = Random(seed)
    down = set()
    for start in random.sample(range(0, 20, 6), 3):
        down.update(range(start, start + random.choice([2, 4])))  # a reply, and each control
    with extracting(lambda number, _: number in down) as server:
        policy_study(tmp_path, server, EXTRACTS)
        for _ in range(8):
            with suppress(Halted):
                run(tmp_path)
    assert notes(tmp_path) == ["{}"] * 4
    parcelrun.verify_study(tmp_path)


TOOL = {"type": "function", "function": {"name": "keep", "parameters": {"type": "object"}}}
MAY_CALL = EXTRACTS.replace('response_format={"type": "json_object"}', f"tools=[{TOOL}]")


@pytest.mark.parametrize("is_down", [True, False])
def test_prose_in_place_of_an_optional_tool_call_is_tested_once_it_repeats(tmp_path, is_down):
    def answer(number, body):
        if body.get("tool_choice") and not is_down:
            call = {"id": "1", "type": "function", "function": {"name": "keep", "arguments": "{}"}}
            return Answer(body=completion("served-1", {"tool_calls": [call]}))
        return Answer("Nothing new.")

    with Helped(answer) as server:
        policy_study(tmp_path, server, MAY_CALL)
        with pytest.raises(Halted, match="helper model 'chat'") if is_down else nullcontext():
            run(tmp_path)
    assert len(notes(tmp_path)) == (2 if is_down else 4)
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(
    "down", [Answer('Upstream error: {"code": 503, "message": "no"}'), Answer('{"error": "no"}')]
)
def test_a_gateways_error_in_json_is_no_answer(tmp_path, down):
    with Helped(lambda number, _: down if number > 1 else Answer("{}")) as server:
        policy_study(tmp_path, server, EXTRACTS)
        with pytest.raises(Halted, match="server seems to be at fault"):
            run(tmp_path)
    assert notes(tmp_path) == ["{}"] * 2


def test_a_reply_that_makes_the_plugin_fail_is_bought_again(tmp_path):
    parses = EXTRACTS + "\n        __import__('json').loads(note)"
    with extracting(lambda number, _: number == 2) as server:
        run(policy_study(tmp_path, server, parses))
    assert notes(tmp_path) == ["{}"] * 4
    parcelrun.verify_study(tmp_path)
