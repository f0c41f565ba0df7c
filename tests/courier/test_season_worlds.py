"""The worlds of `season`, before anything is drawn."""

import re
from collections import Counter
from hashlib import sha256

import pytest
from courier.playing import GAME
from courier.solver import Diary
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, kstest

from parcelrun.errors import BadInput
from parcelrun.games.courier.oracle import Legend
from parcelrun.games.courier.season import NEVER, generate, skills_asked
from parcelrun.games.courier.world import Rng
from parcelrun.manifest.study import BASIC_SKILLS, SKILLS, Environment, Season

dials = st.builds(
    Season,
    load=st.integers(16, 300),
    questions=st.integers(1, 200),
    skills=st.lists(st.sampled_from(BASIC_SKILLS), min_size=1),
) | st.builds(
    Season,
    load=st.integers(128, 400),
    questions=st.integers(1, 200),
    skills=st.lists(st.sampled_from(SKILLS[::-1]), min_size=1),
)
seeds = st.integers(0, 2**63 - 1)


def world_of(dials, seed, answer=None):
    rng = Rng(seed, "answers")
    answers = [rng.below(5) if answer is None else answer for _ in skills_asked(dials)]
    return generate(dials, Rng(seed, "world"), answers)


def check_world(dials, world):
    things = [thing for page in world.pages for thing in page]
    assert len(things) == dials.load
    assert all(1 <= len(page) <= 4 for page in world.pages)
    assert all(len(line) <= 22 for thing in things for line in thing.text.split("\n"))
    assert 1 <= len(world.questions) <= dials.questions
    subjects = [subject for asked in world.questions for subject in asked.posed.subjects]
    assert len(set(subjects)) == len(subjects)
    diary = Diary(world.pages)
    shown = " ".join(thing.text for thing in things).replace("\n", " ").replace(".", " ")
    for asked in world.questions:
        posed = asked.posed
        options = [*posed.options, "never shown"]
        assert len(set(options)) == 5
        assert all(len(line) <= 28 for line in posed.text.split("\n"))
        assert diary.answer(posed.text, posed.options) == options[asked.answer]
        alone = [[] for _ in world.pages]
        for page, thing in asked.evidence.items():
            alone[page].append(thing)
        assert Diary(alone).answer(posed.text, posed.options) == options[asked.answer]
        assert all(thing in world.pages[page] for page, thing in asked.evidence.items())
        if asked.answer == NEVER:
            assert not any(f" {subject} " in f" {shown}" for subject in posed.subjects)


@settings(max_examples=60)
@given(dials, seeds)
@example(Season(load=16, skills=["order"]), 0)
@example(Season(load=17), 0)
def test_each_question_has_one_right_answer_which_follows_from_the_pages(dials, seed):
    check_world(dials, world_of(dials, seed))


@pytest.mark.parametrize("skill", SKILLS)
def test_the_words_last_through_the_largest_world(skill):
    largest = Season(load=2048, questions=200, skills=[skill])
    check_world(largest, world_of(largest, 1, answer=NEVER))  # which uses the most subjects


@settings(max_examples=20)
@given(dials, seeds)
def test_a_question_is_the_same_whatever_its_answer(dials, seed):
    """So no habit of wording, order or plausibility can beat one in five."""
    worlds = [world_of(dials, seed, answer) for answer in (None, *range(5))]
    assert len({tuple(asked.posed for asked in world.questions) for world in worlds}) == 1


def test_the_right_buttons_are_uniform_and_independent():
    environment = Environment(scenario="season", season={"load": 100, "skills": ["recall"]})
    pairs = Counter()
    for seed in range(12):
        notes = Legend.of(GAME.cartridge(environment, seed, None)).notes
        choices = [note.choice for note in notes if note.boundary == "night"]
        buttons = [list(c.options.values()).index(c.question.answer) for c in choices]
        pairs.update(zip(buttons[::2], buttons[1::2], strict=True))
    assert len(pairs) == 25
    assert chisquare(list(pairs.values())).pvalue > 0.01


def test_what_is_asked_is_spread_over_the_season_and_over_the_page():
    days = []
    positions = Counter()
    for seed in range(20):
        world = world_of(Season(), seed)
        skills = Counter(asked.skill for asked in world.questions)
        assert (len(skills), set(skills.values())) == (7, {5, 6})
        for asked in world.questions:
            for page, thing in asked.evidence.items():
                days.append((page + 0.5) / len(world.pages))
                positions[world.pages[page].index(thing)] += 1
            if asked.skill == "link" and asked.evidence:
                assert max(asked.evidence) - min(asked.evidence) > len(world.pages) / 3
    assert kstest(days, "uniform").pvalue > 0.01
    assert chisquare(list(positions.values())).pvalue > 0.01


@pytest.mark.parametrize(
    ("dials", "seed", "rom", "task"),
    [
        ({}, 1, "0d44f5c104c420cc", "808b144f98639783"),
        ({}, 2, "cc9b20707e8c6917", "808b144f98639783"),
        ({"load": 17, "skills": ["look", "update"]}, 3, "28bf768da6622998", "c5bb31648908b9c9"),
        ({"load": 1024, "questions": 60}, 4, "54bbc8dc4b5816a8", "808b144f98639783"),
    ],
)
def test_a_world_of_basic_skills_is_byte_for_byte_as_released(dials, seed, rom, task):
    environment = Environment(scenario="season", season=dials)
    assert sha256(GAME.cartridge(environment, seed, None)).hexdigest().startswith(rom)
    assert sha256(GAME.scenario(environment).task.encode()).hexdigest().startswith(task)


def test_the_harder_skills_get_half_of_the_questions_in_several_forms():
    standard = Season(load=1024, questions=60, skills=SKILLS)
    forms = {"total": set(), "before": set(), "sights": set()}
    for seed in range(4):
        world = world_of(standard, seed)
        check_world(standard, world)
        skills = Counter(asked.skill for asked in world.questions)
        assert [skills[skill] for skill in forms] == [10, 10, 10]
        for asked in world.questions:
            words = re.findall(r"\b(?:now|day|most|before|after|hat|coat)\b", asked.posed.text)
            forms.get(asked.skill, set()).add(tuple(words))
    assert [len(each) for each in forms.values()] == [4, 3, 4]


def test_the_task_of_a_harder_season_says_how_many_days_it_has():
    environment = Environment(scenario="season", season={"load": 130, "skills": ["before"]})
    assert "There are 33 days." in GAME.scenario(environment).task


def test_a_load_too_small_for_a_harder_skill_is_refused():
    with pytest.raises(ValueError, match="sights needs a load of at least 128"):
        Season(load=127, skills=["recall", "sights"])


def test_the_order_in_which_skills_are_listed_does_not_matter():
    assert Season(skills=["look", "recall", "look"]) == Season(skills=["recall", "look"])


def test_it_needs_the_button_for_never_shown():
    environment = Environment(scenario="season", buttons=["UP", "DOWN", "LEFT", "RIGHT", "A"])
    with pytest.raises(BadInput, match="without B"):
        GAME.scenario(environment)
