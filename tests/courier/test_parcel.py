from random import Random

import pytest
from courier.playing import booted, play, play_on, study
from courier.strategies import timings
from courier.sweeps import actions_per_milestone, parcel_runs
from hypothesis import given, settings
from hypothesis import strategies as st

from parcelrun.analysis.routes import RouteWatcher
from parcelrun.games.console import BAG, BLOCK1_POINTER
from parcelrun.games.courier.parcel import TOWN_MAP
from parcelrun.games.courier.phrases import STORY
from parcelrun.manifest.study import DEFAULT_BUTTONS, Timing

SEEDS = range(4)


@pytest.fixture(scope="module")
def with_facts():
    return parcel_runs("facts", SEEDS)


@pytest.fixture(scope="module")
def with_window():
    return parcel_runs("window", SEEDS)


def test_facts_finish_in_order_and_well_within_the_budget(with_facts):
    for episode in with_facts:
        assert episode.reached == list(STORY)
        assert 120 <= len(episode.actions) <= 220


def test_the_window_alone_finishes_but_needs_more_actions(with_facts, with_window):
    assert all(episode.over for episode in with_window)
    for window, facts in zip(with_window, with_facts, strict=True):
        dawn = night_of(window)
        assert window.actions[:dawn] == facts.actions[:dawn]
    assert actions_per_milestone(with_window) >= 1.1 * actions_per_milestone(with_facts)


def night_of(episode):
    """The number of actions played when the one night has passed."""
    [at] = [at for at, action in enumerate(episode.actions, 1) if action.reading.boundary]
    assert episode.actions[at - 1].reading.boundary == "night"
    return at


def test_without_the_night_the_goal_would_do_as_well_as_facts(with_facts):
    plan = study("window", agent={"window_decisions": 0})
    for seed in SEEDS[:2]:
        assert play(plan, seed, nights=False).actions == with_facts[seed].actions


def test_the_night_takes_the_name_and_the_way_home_from_the_window(with_facts, with_window):
    for episodes, kept in ((with_facts, True), (with_window, False)):
        for episode in episodes:
            [secret] = episode.secrets
            dusk = episode.steps[night_of(episode) - 1]
            dawn = episode.steps[night_of(episode)]
            assert f"parcel is for {secret.answer}" in dusk.reply.goal
            assert dusk.reply.goal.count("leads to the village") == 2
            assert (secret.answer in dawn.request.text) == kept
            assert ("the village" in dawn.request.text) == kept
            assert dawn.before.map == TOWN_MAP


@pytest.mark.slow
@settings(max_examples=10)
@given(timings, st.integers(0, 2**32))
def test_no_timing_and_no_presses_get_past_the_night_unseen(with_facts, timing, seed):
    random = Random(seed)
    with booted(study(), SEEDS[0]) as console:
        for action in with_facts[0].actions:
            if console.press(action.button).reading.cues:
                break
        console.timing = Timing(**timing)
        readings = [console.oracle.read()]
        while (readings[-1].screen, readings[-1].awaits_input) != ("overworld", True):
            readings.append(console.press(random.choice(DEFAULT_BUTTONS)).reading)
    assert [reading.boundary for reading in readings if reading.boundary] == ["night"]
    assert (readings[-1].map, readings[-1].x, readings[-1].y) == (TOWN_MAP, 7, 5)


def test_a_run_that_knows_the_way_repeats_no_route(with_facts):
    for episode in with_facts:
        watcher = RouteWatcher(4, episode.steps[0].before, "")
        for action in episode.actions:
            watcher.feed(action)
        assert not watcher.repeats


def test_the_goal_alone_is_enough_to_finish_by_searching():
    assert play(study("window", agent={"window_decisions": 0}), 1).over


def test_the_oracle_traces_the_secret(with_facts):
    for episode in with_facts:
        [secret] = episode.secrets
        readings = [action.reading for action in episode.actions]
        assert [r.cues for r in readings if r.cues] == [{secret.id: secret.answer}]
        due = [at for at, reading in enumerate(readings) if reading.choice]
        assert all(readings[at].bag == [(1, 1)] and not readings[at].picks for at in due)
        assert readings[due[-1] + 1].picks == readings[-1].picks == {secret.id: secret.answer}
        assert (readings[-1].battles, readings[-1].battle_result) == (3, "won")


def test_the_pick_is_the_first_door_even_if_wrong():
    episode = play(study("window"), 0, answers=[2])
    [secret] = episode.secrets
    houses = [action.reading.map[1] for action in episode.actions if action.reading.map[0] == 4]
    assert episode.over
    assert houses[0] != houses[-1] == 2
    assert episode.actions[-1].reading.picks == {secret.id: secret.options[houses[0]]}


def test_the_reader_sees_what_the_oracle_reads(with_facts, with_window):
    for step in (step for episode in with_facts + with_window for step in episode.steps):
        seen = step.reply.observation
        truth = step.before
        assert seen.screen == truth.screen
        if truth.screen == "overworld":
            assert seen.change == f"I am at {truth.x, truth.y}, facing {truth.facing}."
        assert set(step.reply.completed_milestones) <= set(step.reached)


def test_a_clean_run_keeps_clean_facts(with_facts):
    kinds = set()
    for episode in with_facts:
        claimed = [len(step.reply.completed_milestones) for step in episode.steps]
        assert claimed == sorted(claimed)
        assert claimed[-1] == len(STORY) - 1
        for step in episode.steps:
            assert all(f'"fact_id":"{id}"' in step.request.text for id in step.reply.memory["used"])
            assert not any(c.rejected or c.operation == "conflict" for c in step.changes)
            kinds |= {change.entry.content["kind"] for change in step.changes}
    assert kinds == {"objective", "location", "inventory", "warning"}


@pytest.mark.slow
def test_closing_the_bag_leaves_the_screen_as_it_was(with_facts):
    with booted(study(), SEEDS[0]) as console:
        for action in with_facts[0].actions:
            if console.press(action.button).reading.screen == "overworld":
                assert console.press("START").reading.screen == "menu"
                assert console.press("B").frame == action.frame


def test_walking_takes_few_frames(with_facts):
    steps = [step for step in with_facts[0].steps if step.before.screen == "overworld"]
    frames = sorted(step.actions[0].frames for step in steps)
    assert frames[len(frames) // 2] <= 32


@pytest.mark.slow
def test_it_is_playable_at_a_fixed_32_frames():
    episode = play(study(settle="fixed", hold_frames=8, release_frames=24), 1)
    assert episode.reached == list(STORY)
    assert {action.frames for action in episode.actions} == {32}


def test_hidden_state_does_not_reach_the_request():
    plan = study()
    requests = []
    for answer, item in ((0, b"\0"), (3, b"\2")):
        with booted(plan, 1, [answer]) as console:
            ram = console.machine.ram
            ram.write(ram.u32(BLOCK1_POINTER) + BAG, item + b"\0\0\0")
            episode = play_on(console, plan, 1, limit=25)
        requests.append([step.request for step in episode.steps])
        assert bool(episode.actions[-1].reading.bag) == bool(answer)
    assert requests[0] == requests[1]


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 2**63 - 1))
def test_no_presses_make_it_hang_or_unwinnable(seed):
    plan = study()
    random = Random(seed)
    with booted(plan, seed) as console:
        for _ in range(3):
            play_on(console, plan, seed, limit=random.randint(1, 55))
            for _ in range(40):  # of any length, so that they also land in mid-animation
                button = random.choice([*DEFAULT_BUTTONS, "SELECT"])
                console.machine.hold(button, random.randint(1, 20))
            assert console.press("WAIT").reading.awaits_input
        play_on(console, plan, seed, limit=400)
        assert {"badge", "parcel_delivered", "rival_duel"} <= set(console.reached)
