from collections import Counter

import pytest
from courier.playing import GAME, booted, play, study
from courier.strategies import timings
from courier.sweeps import errand_hits, requests_at_choices, sibling_requests
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare

from parcelrun.games.courier.oracle import Legend
from parcelrun.manifest.study import Environment, Timing

dials = st.fixed_dictionaries(
    {
        "count": st.integers(2, 4),
        "recipients": st.integers(2, 4),
        "delays": st.lists(st.integers(0, 3), min_size=1, max_size=3),
        "held": st.integers(1, 3),
        "distractors": st.integers(0, 2),
        "corrections": st.integers(0, 2),
    }
)
seeds = st.integers(0, 2**63 - 1)


def errands(memory="facts", player="reader", dials=None, **settings):
    return study(memory, player, scenario="errands", errands=dials or {}, **settings)


@settings(max_examples=12)
@given(dials, seeds, st.sampled_from([1, 8]))
def test_the_readings_tell_each_secrets_story(dials, seed, presses):
    episode = play(errands(dials=dials, agent={"max_actions_per_decision": presses}), seed)
    readings = [step.before for step in episode.steps]
    assert len(episode.reached) == dials["count"]
    corrected = 0
    for secret in episode.secrets:
        told = [at for at, reading in enumerate(readings) if secret.id in reading.cues]
        [due] = [at for at, r in enumerate(readings) if r.choice and r.choice.secret == secret.id]
        said = [readings[at].cues[secret.id] for at in told]
        assert said.index(secret.answer) == len(said) - 1
        assert due - told[-1] - 1 == secret.delay
        assert list(readings[due].choice.options.values()) == secret.options
        assert episode.steps[due].actions[0].reading.picks == {secret.id: secret.answer}
        assert episode.steps[due].reply.memory["used"]
        corrected += len(said) - 1
    assert corrected == dials["corrections"]
    assert [r.boundary for r in readings] == ["night" if r.choice else "screen" for r in readings]
    changes = Counter(c.rejected or c.operation for step in episode.steps for c in step.changes)
    count = dials["count"]
    assert changes == Counter(add=count, complete=count, retire=corrected, supersede=corrected)


def test_gossip_leaves_the_delays_as_they_were_set():
    environment = Environment(scenario="errands", errands={"distractors": 3, "corrections": 4})
    secrets = Legend.of(GAME.cartridge(environment, 1, None)).secrets
    assert [secret.delay for secret in secrets] == [0, 2, 4, 8] * 2


@pytest.mark.slow
@settings(max_examples=8)
@given(dials, timings, seeds)
def test_nothing_crosses_the_night_whatever_the_timing(dials, timing, seed):
    dials = dials | {"count": 2}
    agent = {"window_frames": 3, "max_actions_per_decision": 4}
    expected = requests_at_choices(play(errands("window", "reader", dials, agent=agent), seed))
    plan = errands("window", "carrier", dials, agent=agent, **timing)
    assert len(expected) == 2
    assert sibling_requests(plan, seed, limit=2000) == [expected] * dials["recipients"]


def test_without_the_night_the_carrier_would_succeed():
    plan = errands("window", "carrier", {"count": 2, "delays": [16]})
    assert len({tuple(hashes) for hashes in sibling_requests(plan, 1, nights=False)}) == 4
    assert len(play(plan, 1, nights=False).reached) == 2


def test_a_press_one_frame_early_picks_no_one():
    with booted(errands(dials={"delays": [0]}), 1) as console:
        machine = console.machine
        oracle = console.oracle
        start = machine.snapshot()
        frames = 1
        machine.hold("A", 1)
        while not oracle.read().choice:
            machine.hold("WAIT", 1)
            frames += 1
        fresh = machine.frame().sha256
        machine.restore(start)
        machine.hold("A", frames - 1)
        action = console.press("LEFT")
        assert (action.reading.boundary, action.reading.picks, action.frame) == ("night", {}, fresh)
        assert console.press("A").reading.boundary is None
        assert console.press("LEFT").reading.picks


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "cue"), [("window", "once"), ("facts", "never")])
def test_without_memory_or_a_cue_the_score_is_chance(memory, cue):
    hits, choices = errand_hits(memory, "reader", range(4), count=24, delays=[0], cue=cue)
    assert choices == 96
    assert binomtest(hits, choices, 1 / 4).pvalue > 0.01


def test_a_visible_cue_needs_no_memory():
    assert errand_hits("window", "reader", range(2), cue="visible") == (16, 16)


def test_secrets_are_uniform_and_independent():
    environment = Environment(scenario="errands", errands={"count": 24, "delays": [0]})
    pairs = Counter()
    for seed in range(20):
        secrets = Legend.of(GAME.cartridge(environment, seed, None)).secrets
        answers = [secret.options.index(secret.answer) for secret in secrets]
        pairs.update(zip(answers[::2], answers[1::2], strict=True))
    assert len(pairs) == 16
    assert chisquare(list(pairs.values())).pvalue > 0.01


def test_play_goes_on_after_misses_and_then_ends():
    episode = play(errands(options={"accuracy": 0}, dials={"count": 3}), 1)
    assert episode.over
    assert (episode.reached, len(episode.picks)) == ([], 3)


idle_presses = st.sampled_from(["A", "B", "START", "SELECT", "WAIT", "UP", "DOWN"])


@settings(max_examples=20)
@given(st.lists(idle_presses, min_size=3, max_size=3), timings)
def test_a_choice_takes_an_answer_on_the_third_press_and_no_later(presses, timing):
    plan = errands(dials={"count": 2, "recipients": 2, "delays": [0], "held": 2})
    with booted(plan, 1) as console:
        console.press("A")
        first = console.press("A").reading.choice
        ready = console.timing
        console.timing = Timing(**timing)
        for button in presses[:2]:
            reading = console.press(button).reading
            assert (reading.choice, reading.boundary) == (first, None)
        console.timing = ready
        last_chance = console.machine.snapshot()
        missed = console.press(presses[2])
        assert (missed.reading.picks, console.reached) == ({}, [])
        assert (missed.reading.choice.secret, missed.reading.boundary) == ("errand_2", "night")
        console.machine.restore(last_chance)
        picked = console.press("LEFT")
        assert picked.reading.picks == {"errand_1": first.options["LEFT"]}
        assert picked.frame == missed.frame  # so stalling cannot carry a secret to the next choice


@pytest.mark.slow
@settings(max_examples=10)
@given(dials, st.sampled_from([{}, {"settle": "fixed", "hold_frames": 8, "release_frames": 24}]))
@example({}, {})
@example({"count": 24, "delays": [0], "held": 8}, {})
def test_pressing_only_a_sees_every_choice_within_the_budget(dials, timing):
    plan = errands(dials=dials, **timing)
    seen = Counter()
    with booted(plan, 1) as console:
        for _ in range(plan.budget.max_actions):
            reading = console.press("A").reading
            if reading.choice:
                seen[reading.choice.secret] += 1
        assert console.ended
        assert seen == {secret.id: 3 for secret in console.oracle.secrets}
        assert (reading.picks, console.reached) == ({}, [])


@pytest.mark.parametrize("player", ["reader", "carrier"])
def test_it_fits_its_budget_at_a_fixed_32_frames(player):
    timing = {"settle": "fixed", "hold_frames": 8, "release_frames": 24}
    assert len(play(errands("facts", player, {"count": 4}, **timing), 1).reached) == 4


def test_the_largest_world_boots():
    most = {"count": 24, "delays": [64], "held": 8, "distractors": 8, "corrections": 24}
    with booted(errands(dials=most), 1) as console:
        assert console.oracle.read().cues
