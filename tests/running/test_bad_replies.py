"""What bad replies cost, through the whole loop and a loopback server."""

import json

import pytest
from support.forging import complaint, events, find, rehash
from support.server import REPLY, Answer, Server, read_request
from support.studies import cli, run, trials, write_study

import parcelrun
from parcelrun.errors import Halted
from parcelrun.evidence.trace import TRACE
from parcelrun.study.status import RunStatus

GOOD = Answer(text=json.dumps(REPLY))
BAD = Answer(text="I would rather not.")


def script(*answers, then=GOOD):
    """A sound server, which always answers its first request alike. Other calls get `answers`."""
    left = list(answers)
    first = []

    def answer(number, body):
        if first and body == first[0] and answers and answers[0] is GOOD:
            return GOOD
        first.append(body)
        return left.pop(0) if left else then

    return answer


def alone(root, server, **blocks):
    return write_study(root, server.model(), ["window"], **blocks)


def only_trial(root):
    [trial] = trials(root).values()
    return trial


def test_a_lost_decision_costs_one_action_and_the_board_and_verify_agree(tmp_path):
    with Server(script(GOOD, *[BAD] * 4, GOOD, BAD, BAD)) as server:
        study = run(alone(tmp_path, server, actions=6))
    trial = only_trial(tmp_path)
    assert [lost.step for lost in trial.lost] == [1, 1, 2]
    assert (len(trial.decisions), trial.stop.reason) == (3, "ACTION_BUDGET_EXHAUSTED")
    board = RunStatus(study)
    board.refresh()
    assert board.trials["p01-window"].actions == 6
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize(("agent", "lost"), [({}, 3), ({"max_lost_decisions": 1}, 1)])
def test_lost_decisions_in_a_row_end_the_trial(tmp_path, agent, lost):
    with Server(script(GOOD, then=BAD)) as server:
        run(alone(tmp_path, server, agent=agent))
    trial = only_trial(tmp_path)
    assert (trial.stop.reason, len(trial.lost)) == ("INVALID_MODEL_OUTPUT", lost)
    assert len(server.ledger) == 1 + 3 * lost  # a reply, its repair and a control
    parcelrun.verify_study(tmp_path)


def test_a_pause_among_lost_decisions_buys_nothing_twice_and_is_recorded(tmp_path):
    refusal = Answer(status=401)
    with Server(script(GOOD, BAD, BAD, BAD, refusal, then=BAD)) as server:
        with pytest.raises(Halted):
            run(alone(tmp_path, server))
        [pause] = only_trial(tmp_path).pauses
        assert "401" in pause.cause
        assert not pause.excuses
        run(tmp_path)
    trial = only_trial(tmp_path)
    assert (trial.stop.reason, len(trial.lost)) == ("INVALID_MODEL_OUTPUT", 3)
    assert len(server.ledger) == 8 + 3  # with a control for each lost decision
    parcelrun.verify_study(tmp_path)


def test_a_model_with_no_valid_reply_pauses_and_is_then_asked_afresh(tmp_path):
    cut = Answer(text='{"observation": {', finish="length")
    with Server(script(*[cut] * 4)) as server:
        alone(tmp_path, server, actions=2, agent={"max_lost_decisions": 1})
        for _ in range(2):
            with pytest.raises(Halted, match=r"not given one valid reply.*max_output_tokens"):
                run(tmp_path)
        run(tmp_path)
    assert server.ledger[4].body == server.ledger[0].body
    trial = only_trial(tmp_path)
    assert (len(trial.decisions), trial.lost) == (2, [])
    assert not any(call.invalid for call in trial.calls)
    assert [bool(call.cost) for call in trial.calls] == [True] * 6
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_model_that_fails_under_one_policy_has_that_result_in_either_order(tmp_path):
    def fail_with_facts(number, body):
        return BAD if "operations" in read_request(body).schema else GOOD

    with Server(fail_with_facts) as server:
        for seed in (1, 2, 3, 4):
            root = tmp_path / str(seed)
            memories = ("window", "facts") if seed % 2 else ("facts", "window")
            study = run(write_study(root, server.model(), memories, actions=4))
            played = trials(root)
            assert played["p01-facts"].stop.reason == "INVALID_MODEL_OUTPUT"
            assert played["p01-window"].stop.reason == "ACTION_BUDGET_EXHAUSTED"
            parcelrun.verify_study(root)
            if study.plan.schedule[0].order[0] == "facts":
                return
    pytest.fail("facts never went first")


def test_a_model_that_fails_under_every_policy_pauses_and_verifies(tmp_path):
    with Server(script(then=BAD)) as server, pytest.raises(Halted, match="rather not"):
        run(write_study(tmp_path, server.model()))
    assert [trial.stop for trial in trials(tmp_path).values()] == [None, None]
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_wrappings_and_eager_lists_change_no_press_and_skip_no_name(tmp_path):
    def messy(number, body):
        reply = json.loads(server.player.ask(read_request(body), 0).text)
        if reply["action"] == "A" or reply["then"][-1:] == ["A"]:
            reply["then"] = [*reply["then"], *"AAAA"][:7]
        if reply["observation"]["screen"] in ("menu", "battle"):
            return tidy(number, body)
        reply["action"] = reply["action"].lower()
        return Answer(
            text=f"<think>{{}}</think>Here is my move:\n```json\n{json.dumps(reply)}\n```"
        )

    def tidy(number, body):
        return Answer(text=server.player.ask(read_request(body), 0).text)

    presses = []
    for answer in (tidy, messy):
        root = tmp_path / answer.__name__
        with Server(answer) as server:
            agent = {"max_actions_per_decision": 8}
            run(write_study(root, server.model(), ["facts"], actions=150, agent=agent))
        trial = only_trial(root)
        presses.append([action.button for _, _, action in trial.actions()])
        assert any(decision.actions[-1].reading.cues for decision in trial.decisions)
    assert presses[0] == presses[1]
    parcelrun.verify_study(root)


OUTAGE = Answer(text="The upstream service is temporarily unavailable.")


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["window", "summary"])
@pytest.mark.parametrize("down_from", [1, 2, 3, 5, 6])
def test_an_outage_that_answers_200_pauses_and_costs_nothing(tmp_path, memory, down_from):
    blocks = {"pairs": 2, "actions": 4, "agent": {"summary_interval": 2}}
    with Server(lambda number, _: OUTAGE if number >= down_from else Answer()) as server:
        write_study(tmp_path, server.model(), [memory], **blocks)
        with pytest.raises(Halted, match=r"server seems to be at fault(.|\n)*upstream service"):
            run(tmp_path, jobs=1)
        parcelrun.verify_study(tmp_path)
        server.script = lambda *_: Answer()
        run(tmp_path, jobs=1)
    for trial in trials(tmp_path).values():
        assert (len(trial.decisions), trial.lost) == (4, [])
        assert not any(call.invalid for call in trial.calls)
    assert sum(len(trial.calls) for trial in trials(tmp_path).values()) == len(server.ledger)
    parcelrun.verify_study(tmp_path)


def test_a_control_that_is_bad_by_chance_does_not_stop_the_study(tmp_path):
    with Server(lambda number, _: BAD if number in (1, 2, 3) else GOOD) as server:
        run(alone(tmp_path, server, actions=3))
    assert (len(only_trial(tmp_path).decisions), only_trial(tmp_path).lost) == (3, [])
    parcelrun.verify_study(tmp_path)


def test_a_control_is_the_very_request_that_was_answered_well(tmp_path):
    with Server(lambda number, _: BAD if number in (0, 2, 3) else GOOD) as server:
        run(alone(tmp_path, server, actions=3))
    assert server.ledger[4].body == server.ledger[1].body != server.ledger[0].body
    assert len(only_trial(tmp_path).lost) == 1
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize("is_chosen", [True, False])
def test_only_a_limit_that_the_user_chose_counts_against_a_model(tmp_path, is_chosen):
    with Server(script(GOOD, then=Answer(text="", finish="length"))) as server:
        model = server.model()
        if not is_chosen:
            del model["max_output_tokens"]
        write_study(tmp_path, model, ["window"])
        done = cli("run", tmp_path, "--skip-dry-run")
    assert done.returncode == (0 if is_chosen else 1)
    assert "max_output_tokens" in done.stdout + done.stderr
    assert len(only_trial(tmp_path).lost) == (3 if is_chosen else 0)
    parcelrun.verify_study(tmp_path)


def test_a_weak_model_is_scored_though_a_control_fails_now_and_then(tmp_path):
    def weak(number, body):
        return Answer(f"Hmm {number}") if number in (1, 2, 3, 4) else GOOD

    with Server(weak) as server:
        run(alone(tmp_path, server, actions=3))
    assert (len(only_trial(tmp_path).lost), only_trial(tmp_path).pauses) == (1, [])
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_trial_borrows_a_control_only_until_it_has_its_own(tmp_path):
    with Server(lambda number, _: BAD if number in (4, 5, 8, 9) else GOOD) as server:
        run(write_study(tmp_path, server.model(), ("window", "history"), actions=4), jobs=1)
    assert sorted([lost.step for lost in each.lost] for each in trials(tmp_path).values()) == [
        [],
        [0, 1],
    ]
    parcelrun.verify_study(tmp_path)


def drop_a_lost_decision(records):
    records.remove(find(records, "decision_lost", 1))


def invent_a_lost_decision(records):
    lost = find(records, "decision_lost", 1)
    records.insert(records.index(lost), dict(lost))


def discard_a_valid_reply(records):
    find(records, "call_finished", 1)["text"] = GOOD.text


def excuse_bad_replies(records):
    lost = find(records, "decision_lost", 1)
    del lost["elapsed"]
    lost.update(event="paused", cause="", excuses=True)


def test_verify_catches_forged_losses(tmp_path):
    with Server(script(GOOD, BAD, BAD)) as server:
        run(write_study(tmp_path, server.model(), ["facts"], actions=4))
    parcelrun.verify_study(tmp_path)
    honest = json.dumps(events(tmp_path))
    forgeries = drop_a_lost_decision, invent_a_lost_decision, discard_a_valid_reply
    for forge in (*forgeries, excuse_bad_replies):
        forge(records := json.loads(honest))
        rehash(tmp_path, records)
        assert TRACE in complaint(tmp_path)
