"""The first sentence of a report is true, and holds all that shaped the result."""

import copy
from contextlib import suppress
from dataclasses import replace

import pytest
from support.reports import said, shown
from support.server import Answer, Server
from support.staging import Stage
from support.studies import READER, run, write_study

import parcelrun
from parcelrun.analysis.comparisons import AT_EQUAL_ACTIONS
from parcelrun.analysis.results import evaluate
from parcelrun.analysis.summary import summarise
from parcelrun.report.tables import interval, money, p_value

RANDOM = {"provider": "scripted", "name": "random"}


@pytest.fixture(scope="module")
def stage(finished):
    return Stage(finished)


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("COST_BUDGET_EXHAUSTED", "the cost budget"),
        ("TIME_BUDGET_EXHAUSTED", "the time budget"),
        ("DECISION_BUDGET_EXHAUSTED", "the decision budget"),
        ("INVALID_MODEL_OUTPUT", "bad replies"),
    ],
)
@pytest.mark.parametrize("order", [("cheap", "dear"), ("dear", "cheap")])
def test_an_early_stop_makes_no_winner_of_the_same_player(stage, reason, cause, order):
    played = {"cheap": [stage.trial()] * 6, "dear": [stage.trial(60, reason)] * 6}
    results = stage.results({name: played[name] for name in order})
    words = said(results)
    assert words.headline == f"No winner; {cause} ended 6 of 6 trials of “dear” early"
    assert "At equal actions" in words.evidence and "is 0 (p = 1)" in words.evidence
    assert summarise(results).comparisons[AT_EQUAL_ACTIONS].ties == 6


def test_a_lead_that_holds_at_equal_actions_is_named_with_the_cap(stage):
    slow = stage.trial(60, "COST_BUDGET_EXHAUSTED", lost=[0] * 5)
    words = said(stage.results({"slow": [slow] * 6, "quick": [stage.trial()] * 6}))
    assert words.claim == "“quick” progressed faster than “slow”"
    assert words.caveats == [
        "the cost budget ended 6 of 6 trials of “slow” early",
        "“slow” lost 30 decisions to bad replies",
    ]


def test_the_decisions_lost_at_the_end_give_the_other_condition_no_extra_actions(stage):
    step = stage.trial().measured.marks[1].step
    dead = stage.trial(step, "INVALID_MODEL_OUTPUT", lost=[step] * 3)
    assert said(stage.results({"a": [stage.trial()] * 6, "b": [dead] * 6})).claim == "No winner"


def test_a_lost_decision_costs_one_action_at_its_step(stage):
    whole = stage.trial()
    step = whole.measured.marks[1].step
    lossy = stage.trial(lost=[step])
    assert lossy["lost_decisions"] == 1 and lossy["decisions"] == whole["decisions"]
    for column in ("actions", "no_effect_actions"):
        assert lossy[column] == whole[column] + 1
    marks = zip(lossy.measured.marks, whole.measured.marks, strict=True)
    assert [late.actions - mark.actions for late, mark in marks] == [0] + [1] * 7
    delayed = 1 - whole.measured.marks[0].weighted_progress
    assert whole["progress_area"] - lossy["progress_area"] == pytest.approx(delayed / 300)
    [call] = stage.whole.calls_at(step)
    assert lossy["retry_cost"] == pytest.approx(call.cost)
    words = said(stage.results({"a": [whole], "b": [lossy]}))
    assert "“b” lost 1 decision to bad replies" in words.headline


def test_pairs_that_play_alike_count_apart(stage):
    stuck, whole = stage.trial(1), stage.trial()
    results = stage.results({"a": [stuck] * 12, "b": [stuck] * 6 + [whole] * 6})
    summary = summarise(results)
    paired = summary.comparisons["progress_area"]
    assert (paired.pairs, paired.ties, summary.distinct_pairs) == (12, 6, 2)
    assert paired.mean == pytest.approx(whole["progress_area"] / 2)
    assert any("10 pairs had the same" in line for line in said(results).limitations)
    assert "“a” reached no milestone (a floor)" in said(results).headline


def test_six_ties_at_the_ceiling_claim_no_equality(stage):
    words = said(stage.results({"a": [stage.trial()] * 6, "b": [stage.trial()] * 6}))
    assert words.headline.startswith("Inconclusive; “a” and “b” finished every trial (a ceiling)")
    assert (
        "interval −0.4" in words.evidence
        and "a worst case" in words.evidence
        and "0 to 0" not in words.evidence
    )


def test_equal_scores_are_given_no_error_of_zero(stage):
    report = shown(stage.results({"a": [stage.trial(60)] * 6, "b": [stage.trial()] * 6}))
    assert "Standard error" not in report.tables["overview"].columns and "± 0" not in report.text
    assert "0" not in report.column("differences", "Standard error")


def test_equal_leads_are_not_called_ties(stage):
    words = said(stage.results({"a": [stage.trial(60)] * 6, "b": [stage.trial()] * 6}))
    assert "ahead in 6" in words.evidence and "the differences are mostly equal" in words.evidence


@pytest.mark.parametrize(
    ("p", "level", "text"),
    [(1 / 32, 0.05, "0.031"), (51 / 1024, 0.05, "0.0498"), (0.0166, 0.05 / 3, "0.0166")],
)
def test_rounding_never_takes_a_p_across_the_level(p, level, text):
    assert p_value(p, level) == text


@pytest.mark.parametrize(
    ("bounds", "decimals", "text"),
    [
        ((0.731, 0.796), 2, "0.73 to 0.80"),
        ((0.7601, 0.7634), 2, "0.7601 to 0.7634"),
        ((-120.4, -119.9), None, "−120.40 to −119.90"),
    ],
)
def test_rounding_never_makes_an_interval_a_point(bounds, decimals, text):
    assert interval(bounds, decimals) == text


def test_a_p_that_is_adjusted_at_equal_actions_is_called_so(stage):
    whole, cut = [stage.trial()] * 8, [stage.trial(60, "COST_BUDGET_EXHAUSTED")] * 8
    words = said(stage.results({"a": whole, "b": cut, "c": cut}))
    assert (
        "0 of 2 comparisons with a (p under 0.05 after Holm\u2019s adjustment, also at"
        in words.evidence
    )
    assert "b − a is 0 (Holm p = 1), c − a is 0 (Holm p = 1)." in words.evidence


def test_no_condition_is_best_while_another_is_not_scored(stage):
    whole = stage.trial()
    scores = ["milestones", "points", "progress", "weighted_progress", "progress_area"]
    row = whole.measured.row | dict.fromkeys(scores)
    unrated = replace(whole, measured=replace(whole.measured, row=row, marks=[]))
    report = shown(stage.results({"a": [unrated] * 2, "b": [whole] * 2}))
    assert "Progress is not scored yet" in report.text and "best first" not in report.text


def test_a_finished_study_with_a_failed_pair_is_not_interim(stage):
    failed = stage.trial(3, "MODEL_API_FAILURE")
    played = {"a": [stage.trial(60)] * 7, "b": [stage.trial()] * 6 + [failed]}
    results = stage.results(played)
    assert said(results).headline == (
        "“b” got further than “a”; technical stops left 1 of 7 pairs out"
    )
    assert not any("interim" in line for line in said(results).limitations)
    assert said(stage.results(played, planned=8)).claim == "Interim: 6 of 8 pairs"
    assert said(stage.results({"a": [failed], "b": [failed]})).claim == "No results"


@pytest.mark.parametrize(("pairs", "claim"), [(1, "1 trial of one"), (6, "6 trials of one")])
def test_a_single_condition_is_only_described(stage, pairs, claim):
    assert said(stage.results({"a": [stage.trial()] * pairs}, design="single")).claim.startswith(
        claim
    )


def test_holm_covers_the_planned_comparisons_and_says_when_it_allows_nothing(stage):
    short, middle, whole = stage.trial(20), stage.trial(60), stage.trial()
    trials = {"base": middle, "up": whole, "same": middle, "down": short}
    few = said(stage.results({name: [trial] * 6 for name, trial in trials.items()}))
    assert few.claim == "Too few pairs to compare"
    assert "3 comparisons allows no p under 0.094" in few.evidence
    results = stage.results({name: [trial] * 8 for name, trial in trials.items()})
    compared = summarise(results).against_baseline
    assert [each.p_adjusted["progress_area"] for each in compared] == [3 / 128, 1, 3 / 128]
    secondary = sum(len(each.p_adjusted) - 1 for each in compared)
    assert compared[0].p_adjusted["actions"] == secondary / 128
    assert said(results).claim == "“up” scored highest"
    assert "a difference is shown in 2 of 3 comparisons with base" in said(results).evidence


@pytest.mark.slow
def test_a_cost_cap_on_the_dearer_of_two_equal_players_names_no_winner(tmp_path):
    conditions = [
        {"id": id, "memory": "facts", "model": READER | {"price": {"input": rate, "output": rate}}}
        for id, rate in (("cheap", 0.01), ("dear", 10))
    ]
    errands = {"scenario": "errands", "errands": {"count": 4, "delays": [0]}}
    settings = {"conditions": conditions, "environment": errands, "budget": {"max_cost": 0.15}}
    run(write_study(tmp_path, pairs=6, actions=40, design="models", **settings))
    report = parcelrun.report_study(tmp_path)
    assert report.summary.comparisons["progress"].p < 0.05
    assert report.result.startswith(
        "No winner; the cost budget ended 6 of 6 trials of “dear” early"
    )
    assert "<h1>No winner; <span>the cost budget" in report.page.read_text()


def test_errands_with_no_pick_says_so(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 1, "delays": [0]}}
    run(write_study(tmp_path, memories=["facts"], actions=1, environment=errands))
    assert "“facts” made no pick" in parcelrun.report_study(tmp_path).result.split(". ")[0]


@pytest.mark.parametrize(("amount", "text"), [(0, "$0.00"), (0.00002, "$0.00002"), (2.5, "$2.50")])
def test_a_small_cost_never_reads_as_nothing(amount, text):
    assert money(amount) == text


@pytest.mark.slow
def test_the_report_shows_what_a_live_check_spent(tmp_path):
    with Server(lambda *_: Answer(text="I cannot read it.")) as server:
        write_study(tmp_path, server.model(), ["window"], actions=1)
        with suppress(parcelrun.CheckFailed):  # its calls are paid for, whatever it finds
            parcelrun.check_study(tmp_path, live=True)
        checked = list(server.ledger)
        server.script = lambda *_: Answer()
        run(tmp_path)
    report = parcelrun.report_study(tmp_path)
    billed = sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in checked) / 1e6
    assert report.summary.setup.spend.total == pytest.approx(billed) and billed > 0
    assert f"outside the trials, for {money(billed)}." in report.page.read_text()


def test_a_decision_lost_in_play_is_an_action_and_its_calls_are_retry_cost(tmp_path):
    with Server(lambda number, _: Answer(text="No." if number in (1, 2) else None)) as server:
        run(write_study(tmp_path, server.model(), ["window"], actions=4))
    report = parcelrun.report_study(tmp_path)
    [row] = report.trials
    retries = server.ledger[1:4]  # the bad reply, its repair and the control call
    wasted = sum(seen.tokens[0] + 4 * seen.tokens[1] for seen in retries) / 1e6
    assert (row["actions"], row["decisions"], row["lost_decisions"]) == (4, 3, 1)
    assert row["retry_cost"] == pytest.approx(wasted)
    assert "“window” lost 1 decision to bad replies" in report.result.split(". ")[0]
    parcelrun.verify_study(tmp_path)


@pytest.mark.slow
def test_a_memory_that_stayed_empty_is_named_in_the_first_sentence(tmp_path):
    run(write_study(tmp_path, memories=["window", "facts", "history"], actions=1, model=RANDOM))
    first = parcelrun.report_study(tmp_path).result.split(". ")[0]
    assert "the memory of “facts” stayed empty in every trial" in first


def test_unusable_replies_of_a_helper_are_counted_apart(stage):
    trial = copy.copy(stage.whole)
    good = trial.calls[0]
    bad = replace(good, finished=good.finished.model_copy(update={"problem": "no JSON"}))
    trial.helper_calls = [good, bad, bad]
    measured = evaluate(stage.study, stage.slot, trial, {})
    assert (measured["invalid_helper_outputs"], measured["invalid_outputs"]) == (2, 0)
