"""The `rounds` scenario: its worlds, its rules on the real cartridge, and its player."""

import json
import runpy
import shutil
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest import mock

import pytest
from courier.playing import booted, study
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reports import said, shown
from support.server import REPLY, Answer, Server
from support.studies import csv_rows, results, rows, run, trials, write_study

import parcelrun
from parcelrun.analysis.paths import perfect_days
from parcelrun.errors import BadInput
from parcelrun.evidence.context import apply_changes
from parcelrun.games.courier.game import Courier
from parcelrun.games.courier.rounds import generate
from parcelrun.games.courier.world import Rng
from parcelrun.graphs import ways_from
from parcelrun.players.see import see

NAVIGATOR = Path(__file__).parents[2] / "examples/navigator.py"
SMALL = {"scenario": "rounds", "rounds": {"places": 16, "days": 6}}


def sight(console):
    return see(console.machine.frame().png(1))


@settings(max_examples=25)
@given(st.integers(16, 120), st.integers(4, 20), st.integers(0, 2**32))
def test_a_region_keeps_its_rules(places, days, seed):
    region = generate(places, days, Rng(seed, "world"))
    assert sum(map(len, region.roads)) == 2 * (places - 1 + places // 3)
    for place, roads in enumerate(region.roads):
        for there in roads.values():
            assert region.roads[there][region.way_back(place, there)] == place
    assert len({frozenset(each.ends) for each in region.washouts}) == 3
    assert len(list(ways_from(0, lambda place: region.open_roads(place, days)))) == places
    for day, delivery in enumerate(region.deliveries, 1):
        near = {delivery.start}
        for _ in delivery.route:
            assert delivery.goal not in near
            near |= {end for place in near for end in region.open_roads(place, day).values()}
        assert delivery.goal in near
        assert 4 <= len(delivery.route) <= 8


@pytest.mark.parametrize("seed", range(2))
def test_the_screen_and_the_oracle_follow_the_region_whatever_is_pressed(seed):
    random = Random(seed)
    plan = study(scenario="rounds", rounds={"places": 16, "days": 10})
    looks = {}
    with booted(plan, seed) as console:
        region = console.oracle.region
        for day, delivery in enumerate(region.deliveries, 1):
            here = delivery.start
            postcard = sight(console).scenery[4]
            for _ in range(30):
                reading = console.oracle.read()
                assert (reading.day, reading.map) == (day, region.map(here))
                button = random.choice(["UP", "DOWN", "LEFT", "RIGHT"] * 4 + ["A", "START", "WAIT"])
                action = console.press(button)
                is_washed = button in region.roads[here].keys() - region.open_roads(here, day)
                here = region.open_roads(here, day).get(button, here)
                seen = sight(console)
                assert looks.setdefault(here, seen.scenery[:4]) == seen.scenery[:4]
                assert (postcard in seen.scenery[:4]) == (here == delivery.goal)
                assert bool(action.reached) == (here == delivery.goal)
                assert not is_washed or "water" in seen.ground.values()
                if action.reached:
                    break
            assert seen.text.startswith("Delivered!" if action.reached else "Out of time!")
            assert console.ended == (day == 10)
            assert console.press("WAIT").reading.boundary == ("night" if day < 10 else "screen")
    corners = [tuple(corner) for own in looks.values() for corner in own]
    assert len(set(corners)) == len(corners)


def test_the_largest_region_fits_a_cartridge():
    with booted(study(scenario="rounds", rounds={"places": 400, "days": 100}), 1) as console:
        for delivery in console.oracle.region.deliveries[:3]:
            for button in [*delivery.route, "A"]:
                console.press(button)
        assert console.reached == ["day_1", "day_2", "day_3"]


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    root = tmp_path_factory.mktemp("rounds")
    write_study(root, memories=("window", "notes"), actions=None, environment=SMALL)
    parcelrun.run_study(root)
    return root


def test_a_whole_map_walks_no_detour_and_the_score_is_the_mean_of_the_days(played):
    window, notes = results(played).complete[0]
    assert (notes["detour_actions"], window["detour_actions"] > 0) == (0, True)
    region = notes.measured.days.region
    curve = perfect_days(region).curve
    assert notes.measured.days.curve == curve
    assert notes["actions"] == sum(curve) + 5  # an evening's press is in no day
    shares = [len(job.route) / n for job, n in zip(region.deliveries, curve, strict=True)]
    assert notes["path_efficiency"] == pytest.approx(sum(shares) / 6)
    assert notes["memory_errors"] is None  # no detector can prove one here


def test_the_report_draws_the_days_and_the_region_and_verifies(played):
    page = shown(results(played))
    assert {"learning", "walks"} <= set(page.figures)
    assert "ceiling" not in said(results(played)).headline
    assert "had stopped before" not in page.text and "fork" not in page.text
    parcelrun.report_study(played)
    parcelrun.verify_study(played)
    listed = [
        row for row in csv_rows(played / "report/detours.csv") if row["trial"] == "p01-window"
    ]
    [row] = [row for row in rows(played) if row["trial"] == "p01-window"]
    assert sum(int(each["detour_actions"]) for each in listed) == row["detour_actions"]


def test_a_fork_scores_only_the_days_that_are_left(played, tmp_path):
    decisions = trials(played)["p01-notes"].decisions
    step = next(d.step for d in decisions if d.actions[0].reading.day == 4) + 1
    fork = tmp_path / "fork"
    parcelrun.fork_study(played, "p01-notes", step=step, wipe=True, pairs=1, output=fork)
    run(fork)
    found = results(fork)
    assert [each.id for each in found.plan.scenario.milestones] == ["day_4", "day_5", "day_6"]
    intact, wiped = found.complete[0]
    days = intact.measured.days
    assert intact["path_efficiency"] == pytest.approx(
        sum(days.efficiency(f"day_{day}") for day in (4, 5, 6)) / 3
    )
    assert (intact["detour_actions"], wiped["detour_actions"] > 0) == (0, True)
    assert days.walked.total() == intact["actions"] - 2  # its own, less two evenings
    page = shown(found).text
    assert "counts all the actions of a day that was under way" in page
    assert "Up to the fork, the actions are the parent" in page
    parcelrun.verify_study(fork)


def test_a_lost_decision_is_an_action_of_its_day(played, tmp_path):
    route = trials(played)["p01-notes"].started.region.deliveries[0].route
    script = [json.dumps(REPLY | {"action": button}) for button in route]
    script[1:1] = ["Hmm.", "Let me see.", script[0]]  # a reply, its repair, and the control
    with Server(lambda number, _: Answer(script[number])) as server:
        actions = len(route) + 1
        write_study(tmp_path, server.model(), ["window"], actions=actions, environment=SMALL)
        run(tmp_path)
    [row] = rows(tmp_path)
    assert row["lost_decisions"] == 1
    assert row["path_efficiency"] == pytest.approx(len(route) / actions / 6)
    assert "counts as 30, even if a trial had stopped before it" in shown(results(tmp_path)).text


@pytest.mark.parametrize(
    "timing", [{"settle": "fixed"}, {"settle": "fixed", "release_frames": 7}, {"settle_cap": 3}]
)
def test_a_timing_that_would_lose_each_mornings_first_press_is_refused(tmp_path, timing):
    write_study(tmp_path, memories=["window"], environment=SMALL | timing)
    with pytest.raises(BadInput, match="add up to 12 or more"):
        parcelrun.check_study(tmp_path)


def test_a_study_that_was_frozen_with_such_a_timing_is_still_checked_and_forked(tmp_path):
    root = tmp_path / "old"
    write_study(root, memories=["notes"], environment=SMALL | {"settle": "fixed"})
    with mock.patch.object(Courier, "check_timing"):
        parcelrun.run_study(root)
    assert "all milestones are reached" in str(parcelrun.check_study(root))
    fork = parcelrun.fork_study(root, "p01-notes", step=2, output=tmp_path / "fork", wipe=True)
    assert parcelrun.check_study(fork)


@pytest.mark.parametrize(
    "timing",
    [
        {"settle": "fixed", "release_frames": 8},
        {"settle": "fixed", "hold_frames": 11, "release_frames": 1},
        {"settle": "still", "hold_frames": 1, "release_frames": 1},
        {"settle_cap": 4},
    ],
)
def test_the_shortest_timings_that_are_allowed_lose_no_press(timing):
    plan = study(**SMALL, **timing)
    Courier().check_timing(plan.environment)
    with booted(plan, 1) as console:
        for delivery in console.oracle.region.deliveries:
            *_, arrival, night = map(console.press, [*delivery.route, "A"])
            assert arrival.reached and night.reading.awaits_input


@pytest.mark.parametrize("seed", range(5))
def test_the_navigator_survives_misread_places_and_forgotten_entries(seed):
    random = Random(seed)
    navigator = runpy.run_path(str(NAVIGATOR))["Navigator"](None)
    names = ["tph", "rrd", "ful", "bcm", "sml"]
    store = {}
    for _ in range(200):
        roads = [random.choice("UDLR") + random.choice("?<<!") for _ in range(random.randint(0, 4))]
        place = " ".join([*random.choices(names, k=4), random.choice([" ", ""]).join(roads)])
        [found] = navigator.search(store, SimpleNamespace(query=f"{place} to ful"))
        assert "Go  to" not in found.text
        action = random.choice(["UP", "DOWN", "LEFT", "RIGHT", "A"])
        reply = SimpleNamespace(observation=SimpleNamespace(place=place), action=action)
        apply_changes(store, navigator.write(store, SimpleNamespace(reply=reply)))
        store.pop(random.choice(names), None)  # as a fork may


@pytest.mark.slow
def test_every_memory_that_holds_the_map_plays_as_the_perfect_courier(tmp_path):
    memories = ("facts", "state", "summary", "context", "navigator:Navigator")
    blocks = {"environment": SMALL, "agent": {"context_decisions": 200}}
    write_study(tmp_path, memories=memories, actions=None, **blocks)
    shutil.copy(NAVIGATOR, tmp_path)
    run(tmp_path)
    for trial in results(tmp_path).trials:
        days = trial.measured.days
        assert (trial["detour_actions"], days.curve) == (0, perfect_days(days.region).curve)
    parcelrun.verify_study(tmp_path)


def test_path_efficiency_needs_the_regions_own_deliveries(tmp_path):
    own = SMALL | {"milestones": [{"id": "corner", "when": {"map": [0, 0]}}]}
    assert study(**own).primary_metric == "progress_area"
    write_study(tmp_path, analysis={"primary_metric": "path_efficiency"})
    with pytest.raises(BadInput, match="path_efficiency needs"):
        parcelrun.check_study(tmp_path)


@pytest.mark.slow
def test_a_lead_is_in_efficiency_since_it_may_come_from_more_deliveries_alone(tmp_path):
    short = SMALL | {"rounds": {"places": 16, "days": 4}}
    write_study(tmp_path, memories=("window", "notes"), pairs=6, actions=None, environment=short)
    run(tmp_path)
    assert "delivered more efficiently than" in said(results(tmp_path)).headline
