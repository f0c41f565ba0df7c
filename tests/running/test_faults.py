"""Whatever a server does, the bill is right and no bad reply is pressed."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import REPLY, Answer, Server
from support.studies import cli, rows, run, trials, write_study

import parcelrun
from parcelrun import limits
from parcelrun.evidence.events import Usage
from parcelrun.evidence.trace import CallLog
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import FREE, derive
from parcelrun.models.errors import TruncationWatcher, backoff
from parcelrun.models.protocol import Request
from parcelrun.verify.calls import call_problems

NOW = {"Retry-After": "0"}
POISON = REPLY | {"reason": "poison", "action": "START"}  # each fault spoils it in one way
FAULTS = [
    *(Answer(status=status, headers=NOW) for status in (429, 500, 529)),
    Answer(body={"error": {"code": 502}}, headers=NOW),
    Answer(json.dumps(POISON), finish="content_filter"),
    Answer(json.dumps(POISON), finish="length"),
    Answer(json.dumps(POISON | {"action": "JUMP"})),
    Answer(json.dumps(POISON) + " " * limits.REPLY_CHARS),
    Answer(""),
]
BROKEN = Answer(status=500, body={"error": {"message": "zebra broke"}}, headers=NOW)
ONE_REQUEST_FAILS = [*[BROKEN] * 6, Answer(), BROKEN]  # the answer is to the control call


def scripted(*answers):
    return Server(lambda number, _: answers[number] if number < len(answers) else Answer())


@pytest.mark.slow
def test_a_storm_of_faults(tmp_path):
    random, slow = Random(1), {5: Answer(drop=True), 9: Answer(json.dumps(POISON), delay=3)}
    script = [slow.get(n) or random.choice(FAULTS + [Answer()] * 14) for n in range(2000)]
    script[:5] = [Answer()] * 5  # a model that has given no valid reply pauses the study
    with scripted(*script) as server:
        model = server.model(timeout_seconds=2.5)
        limited = {"budget": {"max_cost": 0.08}, "agent": {"max_lost_decisions": 1}}
        run(write_study(tmp_path, model, pairs=5, actions=40, **limited), jobs=5)
    played = trials(tmp_path).values()
    calls = [call.finished for trial in played for call in trial.calls]
    assert len(calls) == len(server.ledger)
    assert {call.outcome for call in calls} == {"answered", "busy", "lost", "refused", "truncated"}
    for call in calls:
        if call.response_id:
            billed = server.ledger[int(call.response_id[3:])].tokens
            assert call.cost.total == pytest.approx((billed[0] + 4 * billed[1]) / 1e6)
    assert not any(d.reply.reason == "poison" for trial in played for d in trial.decisions)
    table = rows(tmp_path)
    assert all(row["cost_lower"] <= row["cost_upper"] <= 0.08 for row in table)
    assert any(row["total_cost"] is None and row["input_tokens"] is None for row in table)
    assert {"COST_BUDGET_EXHAUSTED", "INVALID_MODEL_OUTPUT"} <= {
        row["stop_reason"] for row in table
    }
    parcelrun.verify_study(tmp_path)
    assert "cost_upper" in parcelrun.report_study(tmp_path).summary.comparisons


def test_a_repair_is_asked_for_and_billed_as_a_retry(tmp_path):
    with scripted(Answer("nonsense"), Answer(), Answer("{}"), Answer("{}")) as server:
        run(write_study(tmp_path, server.model(), ["window"], agent={"max_lost_decisions": 1}))
    (row,) = rows(tmp_path)
    repair = json.loads(server.ledger[1].body["messages"][1]["content"][0]["text"])
    assert "no JSON object" in repair["rejected"]["problem"]
    assert [row[n] for n in ("stop_reason", "actions", "calls", "invalid_outputs")] == [
        "INVALID_MODEL_OUTPUT",
        2,  # one press, and one lost decision
        5,  # with the control
        3,
    ]
    parts = row["input_cost"] + row["output_cost"] + row["retry_cost"] + row["memory_cost"]
    assert row["retry_cost"] > 0 and row["total_cost"] == pytest.approx(parts)


def test_retry_after_is_honoured_and_not_charged_to_the_clock(tmp_path):
    with scripted(Answer(status=429, headers={"Retry-After": "1"})) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=1))
    (trial,) = trials(tmp_path).values()
    first, second = trial.calls
    assert (second.started.time - first.finished.time).total_seconds() >= 1
    assert (trial.stop.time - first.started.time).total_seconds() - trial.stop.elapsed > 0.9
    assert [backoff(n, None, 0) for n in (1, 2, 3, 20)] == [1, 4, 16, 60]


def test_a_technical_failure_reruns_the_trial_and_keeps_the_original(tmp_path):
    with scripted(*[Answer()] * 3, *ONE_REQUEST_FAILS) as server:
        run(write_study(tmp_path, server.model(), actions=2))
    assert [(row["trial"], row["stop_reason"], row["included"]) for row in rows(tmp_path)] == [
        ("p01-window", "ACTION_BUDGET_EXHAUSTED", 1),
        ("p01-facts", "MODEL_API_FAILURE", 0),
        ("p01r1-facts", "ACTION_BUDGET_EXHAUSTED", 1),
    ]
    billed = sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in server.ledger) / 1e6
    assert parcelrun.report_study(tmp_path).summary.spend_lower == pytest.approx(billed)
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500, 529])
def test_an_outage_pauses_the_study_and_costs_no_trial(tmp_path, status):
    with Server(lambda n, _: Answer(status=status, headers=NOW) if n > 1 else Answer()) as server:
        for _ in range(2):
            with pytest.raises(parcelrun.Halted, match="server is down"):
                run(write_study(tmp_path, server.model(), actions=3), jobs=1)
        server.script = lambda *_: Answer()
        run(tmp_path)
    assert [(row["actions"], row["included"]) for row in rows(tmp_path)] == [(3, 1)] * 2
    parcelrun.verify_study(tmp_path)


@pytest.mark.parametrize("faults", [[BROKEN] * 6, [Answer(status=429, headers=NOW)] * 20])
def test_a_fault_that_passes_only_slows_the_trial(tmp_path, faults):
    with scripted(Answer(), *faults) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=3))
    (row,) = rows(tmp_path)
    assert (row["actions"], row["calls"], row["invalid_outputs"]) == (3, len(server.ledger), 0)
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_reruns_are_capped(tmp_path):
    script = [Answer(), *ONE_REQUEST_FAILS] * 3
    with scripted(*script) as server, pytest.raises(parcelrun.ParcelrunError, match="Pair 1 could"):
        run(write_study(tmp_path, server.model(), pairs=2, actions=2), jobs=1)
    assert [row["stop_reason"] for row in rows(tmp_path)][:3] == ["MODEL_API_FAILURE"] * 3
    assert [row["pair"] for row in rows(tmp_path) if row["included"]] == [2, 2]


@pytest.mark.slow
def test_a_server_that_cuts_prompts_pauses_the_study_until_it_is_mended(tmp_path):
    context = 10**6

    def script(number, body):
        nonlocal context
        tokens = len(body["messages"][1]["content"][0]["text"]) // 4 + 1000
        if number == 2:
            context = tokens
        return Answer(usage={"prompt_tokens": min(tokens, context), "completion_tokens": 9})

    with Server(script) as server:
        for _ in range(2):
            with pytest.raises(parcelrun.Halted, match=r"(?s)cut the prompt.*larger context"):
                run(write_study(tmp_path, server.model(), ["history"], actions=12))
        assert len(server.ledger) <= 7
        context = 10**6
        run(tmp_path)
    assert [(row["actions"], row["invalid_outputs"]) for row in rows(tmp_path)] == [(12, 0)]
    parcelrun.verify_study(tmp_path)


def cuts_found(folder, counts):
    """Which calls, each a size of text and a count of tokens, are taken for cut."""
    watcher = TruncationWatcher(CallLog(folder))
    found = []
    for size, tokens in counts:
        found.append(bool(watcher.evidence(Request("s" * 3000, "t" * size, (), ""), tokens)))
    return found


def test_an_honest_count_is_never_taken_for_a_cut(tmp_path):
    @given(st.lists(st.integers(0, 60_000), max_size=20), st.floats(1, 8), st.integers(0, 9000))
    def check(sizes, bytes_a_token, fixed):
        counts = [(size, fixed + int((3000 + size) / bytes_a_token)) for size in sizes]
        assert not any(cuts_found(tmp_path, counts))

    check()
    for counts in ([None] * 4, [100] * 4, [2000] * 4, [3000, 1200, 1300, 1400]):
        assert not any(cuts_found(tmp_path, zip(range(0, 4000, 1000), counts, strict=True)))


@pytest.mark.parametrize("counts", [[4000, 4050, 2050], [4096] * 2, [1300, 1400, 1400]])
def test_a_count_that_falls_or_sticks_is_a_cut(tmp_path, counts):
    found = cuts_found(tmp_path, zip(range(9000, 20_000, 300), counts, strict=False))
    assert found == [False] * (len(counts) - 1) + [True]


def test_only_format_1_may_take_a_timeout_or_empty_counts_for_free(tmp_path):
    with scripted(Answer(status=504, headers=NOW)) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=1))
    (trial,) = trials(tmp_path).values()
    settings = ModelSettings(**server.model())
    call = trial.calls[0]
    honest = call.finished
    assert honest.cost.total is None
    nothing = Usage(input=0, output=0)
    for forgery in ({"cost": FREE}, {"usage": nothing, "cost": derive(nothing, settings.price)}):
        call.finished = honest.model_copy(update=forgery)
        assert not list(call_problems(trial, settings, settings.price, True, format=1))
        assert list(call_problems(trial, settings, settings.price, True, format=2))


def test_a_blind_study_quotes_no_server(tmp_path):
    with scripted(Answer(), *ONE_REQUEST_FAILS) as server:
        write_study(tmp_path, server.model(), actions=2, analysis={"raters": ["a"]})
        printed = cli("run", tmp_path, "--skip-dry-run").stdout + cli("report", tmp_path).stdout
    printed += (tmp_path / "report/summary.json").read_text()
    assert "MODEL_API_FAILURE" in printed
    assert not any(word in printed for word in ("zebra", "-window", "-facts"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Answer(status=429, body={"error": {"code": "insufficient_quota"}}), "insufficient_quota"),
        (Answer(status=407), "HTTPS_PROXY"),
        (Answer(status=400, body={"error": "over the context length"}), "larger context"),
        (Answer(finish="never_seen"), "never_seen"),
        (Answer(model="served-2"), "changed from served-1 to served-2"),
    ],
)
def test_some_faults_halt_the_whole_study_resumably(tmp_path, fault, message):
    with Server(lambda number, _: fault if number >= 5 else Answer()) as server:
        for _ in range(2):
            with pytest.raises(parcelrun.Halted, match=message):
                run(write_study(tmp_path, server.model(), pairs=3, actions=6), jobs=2)
        assert len(server.ledger) <= 5 + 2 * 2
        parcelrun.report_study(tmp_path)  # a report of half a study is old, not wrong
        server.script = lambda *_: Answer()
        run(tmp_path)
    assert [(row["actions"], row["included"]) for row in rows(tmp_path)] == [(6, 1)] * 6
    assert sum(row["calls"] for row in rows(tmp_path)) == len(server.ledger)
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_server_that_cannot_enforce_a_schema_still_works(tmp_path):
    refusal = Answer(status=400, body={"error": {"message": "response_format is not supported"}})
    with Server(lambda _, body: refusal if "response_format" in body else Answer()) as server:
        run(write_study(tmp_path, server.model(), actions=3, agent={"technical_retries": 0}))
    # It is refused twice: with the length limits, and without them.
    assert [(row["actions"], row["calls"]) for row in rows(tmp_path)] == [(3, 5)] * 2
    assert "did not enforce the schema" in parcelrun.report_study(tmp_path).page.read_text()


def test_with_no_price_cost_is_null_and_tokens_are_published(tmp_path):
    with Server() as server:
        run(write_study(tmp_path, server.model(price=None), actions=2))
    for row in parcelrun.report_study(tmp_path).trials:
        assert {
            row[name]
            for name in row
            if "cost" in name and "source" not in name and "recovery" not in name
        } == {None}
        assert row["input_tokens"] > 0


def test_the_cap_learns_from_a_server_that_bills_more_than_our_bound(tmp_path):
    with Server(
        lambda *_: Answer(usage={"prompt_tokens": 300_000, "completion_tokens": 1})
    ) as server:
        run(write_study(tmp_path, server.model(), ["window"], budget={"max_cost": 1}))
    assert [(row["calls"], row["total_cost"]) for row in rows(tmp_path)] == [(3, 0.900012)]
