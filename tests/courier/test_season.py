"""`season` on the emulator, and the scripted players' play of it."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from courier.playing import booted, play, study
from courier.strategies import timings
from courier.sweeps import one_button_hits, season_hits, sibling_requests
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from parcelrun.agent.contract import make_contract
from parcelrun.manifest.study import BASIC_SKILLS
from parcelrun.memory.registry import make_memory
from parcelrun.players.reader import make_player
from parcelrun.players.season import gather, queries, read_question, solve
from parcelrun.players.see import see

seeds = st.integers(0, 2**63 - 1)
IN_WORDS = [skill for skill in BASIC_SKILLS if skill != "look"]


def season(memory="window", player="reader", dials=None, **settings):
    return study(memory, player, scenario="season", season=dials or {"load": 16}, **settings)


def right_button(step):
    choice = step.before.choice
    [button] = [b for b, option in choice.options.items() if option == choice.question.answer]
    return button


def pages_and_questions(episode):
    pages = [step for step in episode.steps if not step.before.choice]
    return pages, episode.steps[len(pages) :]


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(16, 70), st.lists(st.sampled_from(BASIC_SKILLS), min_size=3), seeds)
def test_whoever_kept_every_screenshot_can_answer_every_question(load, skills, seed):
    plan = season(dials={"load": load, "skills": skills})
    pages, questions = pages_and_questions(play(plan, seed))
    album = [step.request.images[-1] for step in pages]
    Random(seed).shuffle(album)  # as a search would hand them back
    assert sum(len(step.reply.observation.landmarks) for step in pages) == load
    reader = make_player(plan.conditions[0].model)
    contract = make_contract(plan, make_memory(plan.conditions[0], plan.agent))
    for number, step in enumerate(questions):
        request = replace(step.request, images=(*album, *step.request.images))
        assert contract.parse(reader.ask(request, 0).text).action == right_button(step)
        choice = step.before.choice
        cued = [day for day, page in enumerate(pages, 1) if choice.secret in page.before.cues]
        assert choice.question.pages == cued
        assert choice.question.delay == (len(pages) + number - cued[-1] if cued else None)
        for day in cued:
            page = pages[day - 1]
            sentence = page.before.cues[choice.secret]
            assert f"Day {day}: {sentence}" in page.reply.observation.landmarks


@pytest.mark.parametrize("memory", ["facts", "state", "summary", "history"])
def test_the_reader_answers_all_that_fits_in_its_store(memory):
    episode = play(season(memory, dials={"load": 48, "skills": IN_WORDS}), 3)
    assert len(episode.reached) == 18
    assert not [change for step in episode.steps for change in step.changes if change.rejected]


@pytest.mark.parametrize(
    "timing", [{"settle": "still"}, {"settle": "fixed", "hold_frames": 8, "release_frames": 24}]
)
def test_a_changing_screen_costs_the_reader_nothing_that_it_knew(timing):
    episode = play(season("state", dials={"load": 16, "skills": IN_WORDS}, **timing), 3)
    assert len(episode.reached) == 6


@pytest.mark.parametrize("memory", ["state", "summary"])
def test_a_full_store_keeps_the_latest_notices(memory):
    plan = season(memory, dials={"load": 80, "questions": 1}, agent={"memory_max_chars": 1500})
    episode = play(plan, 1)
    assert not [change for step in episode.steps for change in step.changes if change.rejected]
    days = {notice.day for notice in gather(episode.steps[-1].request.text, []).notices}
    assert days == set(range(min(days), 21))
    assert 1 < min(days) < 18


def test_the_reader_does_not_put_looks_into_words():
    episode = play(season("history", dials={"load": 32, "skills": ["look"]}), 1)
    assert not any("coat" in step.reply.model_dump_json() for step in episode.steps)
    _, questions = pages_and_questions(episode)
    assert all((step.reply.action == "B") == (right_button(step) == "B") for step in questions)
    assert len(episode.reached) < 24


def test_two_lookups_find_all_that_a_question_needs():
    pages, questions = pages_and_questions(play(season(dials={"load": 120}), 2))
    sights = [see(step.request.images[-1].png) for step in pages]
    lookups = Counter()
    for step in questions:
        question = read_question(see(step.request.images[-1].png))
        found = []
        asked = []
        while left := [q for q in queries(question, gather("", found)) if q not in asked]:
            asked.append(left[0])
            terms = left[0].split() if left[0].istitle() else left[:1]  # names, or one thing
            found += [s for s in sights if any(t in x.words for t in terms for x in s.lines)]
        answer = solve(question, gather("", found)).answer
        assert question.buttons.get(answer, "B") == right_button(step)
        lookups[len(asked)] += 1
    assert lookups.keys() == {1, 2}


@pytest.mark.slow
@settings(max_examples=3)
@given(timings, seeds)
def test_nothing_crosses_the_night_whatever_the_timing(timing, seed):
    agent = {"window_frames": 3, "max_actions_per_decision": 4}
    plan = season("window", "carrier", {"load": 16, "questions": 3}, agent=agent, **timing)
    first, *others = sibling_requests(plan, seed, limit=2000)
    assert len(first) == 3
    assert others == [first] * 4


def test_without_the_night_the_carrier_would_succeed():
    plan = season("window", "carrier", {"load": 16, "questions": 4, "skills": ["recall"]})
    assert len(play(plan, 1, [0, 1, 2, 3], nights=False).reached) == 4


@pytest.mark.slow
def test_without_memory_the_score_is_one_in_five():
    dials = {"load": 16, "skills": ["recall", "look"]}
    scores = [season_hits("window", player, range(6), **dials) for player in ("reader", "carrier")]
    for hits, questions in [*scores, one_button_hits("LEFT", range(6), **dials)]:
        assert questions == 96
        assert binomtest(hits, questions, 1 / 5).pvalue > 0.01


def test_the_screens_do_not_tell_whether_an_answer_was_right():
    with booted(season(), 1) as console:
        while not console.press("A").reading.choice:
            pass
        asking = console.machine.snapshot()
        films = set()
        for button in ("UP", "RIGHT", "DOWN", "LEFT", "B"):
            console.machine.restore(asking)
            film = []
            for _ in range(40):
                console.machine.hold(button, 2)
                film.append(console.machine.frame().sha256)
            films.add(tuple(film))
    assert len(films) == 1


@pytest.mark.parametrize(
    "timing", [{}, {"settle": "fixed", "hold_frames": 8, "release_frames": 24}]
)
def test_pressing_only_a_misses_each_question_in_three_presses(timing):
    plan = season(**timing)
    seen = Counter()
    with booted(plan, 1) as console:
        for _ in range(plan.budget.max_actions):
            reading = console.press("A").reading
            if reading.choice:
                seen[reading.choice.secret] += 1
        assert console.ended
        assert seen == {milestone.id: 3 for milestone in plan.scenario.milestones}
        assert (reading.picks, console.reached) == ({}, [])


def test_the_prompt_and_the_schema_are_the_same_at_any_size():
    [small] = season(dials={"load": 16, "questions": 1}).conditions
    [large] = season(dials={"load": 2048, "questions": 200}).conditions
    assert small == large


def test_a_reading_holds_one_pick_however_many_were_made():
    episode = play(season(), 1)
    assert episode.secrets == []
    for step in pages_and_questions(episode)[1]:
        assert step.actions[0].reading.picks == {step.before.choice.secret: "never shown"}


def test_the_largest_world_boots():
    with booted(season(dials={"load": 2048, "questions": 200}), 1) as console:
        assert len(gather("", [see(console.machine.frame().png(2))]).notices) == 4
