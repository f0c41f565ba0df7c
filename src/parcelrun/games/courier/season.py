"""The `season` scenario: its pages and questions, and the script that shows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from parcelrun.evidence.events import NEVER_SHOWN, Choice, Clue, Question
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import phrases, script
from parcelrun.games.courier.art import ARROWS, PICTURES, PORTRAITS
from parcelrun.games.courier.oracle import Note, Status
from parcelrun.games.courier.script import KEYS, Op
from parcelrun.games.courier.skills import OPTIONS, RECIPES, Posed, Thing, Words
from parcelrun.games.courier.world import (
    HERO,
    LANES,
    PAD_AND_A,
    PLAZA,
    SKY,
    WAIT_BUTTON,
    Place,
    Rng,
    WorldScript,
    lay_out,
)
from parcelrun.manifest.study import Button, Environment, Milestone, Predicate, Season, Skill

# From dice, dials and answers to a season's pages and questions. Nothing here draws.

THINGS_ON_A_PAGE = 4
NEVER = OPTIONS  # the answer that stands for "never shown"
SPREAD = 0.38  # of the season, between two things that belong together


@dataclass(frozen=True)
class Asked:
    """A question, with its answer and the things that give it."""

    skill: Skill
    posed: Posed
    answer: int  # an index of its options, or NEVER
    evidence: dict[int, Thing]  # by the index of the page; empty if it was never shown


@dataclass(frozen=True)
class World:
    """All that one season shows, and then asks."""

    pages: list[list[Thing]]
    questions: list[Asked]


def page_count(dials: Season) -> int:
    """How many pages it takes to show the load."""
    return math.ceil(dials.load / THINGS_ON_A_PAGE)


def skills_asked(dials: Season) -> list[Skill]:
    """The skill of each question: each in turn, for as long as the load is sure to supply them."""
    skills = []
    room = dials.load
    for skill in islice(cycle(dials.skills), dials.questions):
        room -= RECIPES[skill].most_things
        if room < 0:
            break
        skills.append(skill)
    return skills


def generate(dials: Season, rng: Rng, answers: Sequence[int]) -> World:
    """One world. Its questions depend on the dice alone; the answers change only its pages."""
    skills = rng.shuffled(skills_asked(dials))
    words = Words(rng, dials.load, len(skills))
    posed = [RECIPES[skill].pose(words, rng) for skill in skills]

    # A thread holds the things that answer one question, whether it is asked or not.
    threads: list[list[Thing]] = []
    for skill, question, answer in zip(skills, posed, answers, strict=True):
        if answer == NEVER:
            threads.append([])
        else:
            threads.append(RECIPES[skill].show(question, question.options[answer], words, rng))
    room = dials.load - sum(map(len, threads))
    threads += _unasked(dials.skills, room, words, rng)

    placed = _place(threads, page_count(dials), rng)
    pages: list[list[Thing]] = [[] for _ in range(page_count(dials))]
    for thread in placed:
        for page, thing in thread.items():
            pages[page].append(thing)
    questions = list(map(Asked, skills, posed, answers, placed))
    return World([rng.shuffled(page) for page in pages], questions)


def _unasked(skills: list[Skill], room: int, words: Words, rng: Rng) -> list[list[Thing]]:
    """Threads that fill the room. They are made like the asked ones, so neither stands out."""
    threads = []
    recipes = cycle(RECIPES[skill] for skill in rng.shuffled(skills))
    while room:
        recipe = next(recipes)
        question = recipe.pose(words, rng)
        thread = recipe.show(question, rng.pick(question.options), words, rng)[:room]
        threads.append(thread)
        room -= len(thread)
    return threads


def _place(threads: list[list[Thing]], pages: int, rng: Rng) -> list[dict[int, Thing]]:
    """Each thread's things by page: in their order, on pages of their own, and far apart.

    The things are dealt like cards, in strides that visit every page before any comes up again.
    """
    strides = [stride for stride in range(1, pages) if math.gcd(stride, pages) == 1]
    stride = min(strides, key=lambda stride: abs(stride - SPREAD * pages))
    page = rng.below(pages)
    placed: list[dict[int, Thing]] = [{} for _ in threads]
    for index in rng.shuffled(range(len(threads))):
        dealt = []
        for _ in threads[index]:
            page = (page + stride) % pages
            dealt.append(page)
        placed[index] = dict(zip(sorted(dealt), threads[index], strict=True))
    return placed


# The mission of `season`, and the script that puts a generated world on the screen.

TASK = (
    "You are a courier who spends a season on the road. Each day is one page, which shows up to "
    "four things, once. Press A to turn the page. After the last day come questions about a few "
    "of those things, and nothing tells you which. They ask:\n{kinds}\n"
    "A night passes before each question: it empties `recent` and `goal`, so only what is in "
    "`memory`, if anything, is left. A question has four answers, each marked with the arrow of "
    "its button. Press that of the right one, or B if the item, person or town never appeared, as "
    "is so for about one question in five. You get one try, and are not told whether it was right. "
    "At a question, three presses that give no answer, WAIT included, are a miss. Play goes on "
    "after a miss."
)
KINDS: dict[Skill, str] = {
    "recall": "who gets an item. An item is known by both of its words.",
    "update": (
        "who gets an item when that was changed: always give the latest person. Two items that "
        "are swapped each go to the person whom the other was for."
    ),
    "link": (
        "who gets an item that is for a role, such as the old baker. Another day gives that "
        "person's name."
    ),
    "order": "which of four people called on you first.",
    "count": "how many times someone called on you.",
    "look": "which figure is a person whom you met. People differ in their hats and coats.",
    "place": (
        "which way one town lies from another. All walks are equally long, so join two that share "
        "a town. An answer's arrow names its button, not a bearing."
    ),
}
PAD: tuple[Button, ...] = ("UP", "RIGHT", "DOWN", "LEFT")
ANSWERS: tuple[Button, ...] = (*PAD, "B")
# Flags:
FINISHED = 0x100
FIRST_HIT = 0x101

# In cells. On a page:
PICTURE_COLUMN = 2
PICTURE_SIZE = 4
FIRST_ROW = 2
# At a question:
LINE_UP = {"LEFT": 3, "UP": 10, "DOWN": 16, "RIGHT": 23}  # the column of each portrait
LINE_UP_ROW = 3
NEVER_ROW = 12


def _id(number: int) -> str:
    return f"question_{number + 1}"


def _clues(asked: Asked) -> list[Clue]:
    """What the oracle tells of each thing that a question's answer needs."""
    clues = []
    for index, thing in asked.evidence.items():
        if thing.subject is None:
            continue
        note = f"{phrases.DAY.format(day=index + 1)}: {thing.sentence}"
        clue = Clue(
            page=index + 1,
            subject=thing.subject,
            tied_to=thing.tied_to,
            note=None if asked.skill == "look" else note,
            timed=asked.skill in ("order", "count"),
        )
        clues.append(clue)
    return clues


class SeasonScenario:
    """Pages of things, then questions about a sample of them, each with one milestone."""

    buttons: tuple[Button, ...] = (*PAD_AND_A, "B")

    def mission(self, environment: Environment, starter: str) -> Scenario:
        """The task, which is the same at any load and for any number of questions."""
        dials = environment.season
        count = len(skills_asked(dials))
        screens = page_count(dials) + count
        return Scenario(
            task=TASK.format(kinds="\n".join(f"- {KINDS[skill]}" for skill in dials.skills)),
            milestones=[
                Milestone(
                    id=_id(number),
                    description=f"Question {number + 1} is answered rightly",
                    when=Predicate(flag=FIRST_HIT + number),
                )
                for number in range(count)
            ],
            milestones_in_brief="Each right answer is one milestone.",
            choices=Choices(kind="question", count=count, options=len(ANSWERS), after_night=True),
            ends_when=Predicate(flag=FINISHED),
            primary_metric="progress",
            max_actions=3 * screens + 4 * count,  # room to fumble, and to wait out the nights
            wait_button=WAIT_BUTTON,
        )

    def cartridge(self, environment: Environment, rng: Rng, answers: Sequence[int]) -> bytes:
        """The ROM of one world. Each question's answer is in its own note, and so in no list."""
        return _SeasonScript(environment.season, rng, answers).pack(secrets=[])


class _SeasonScript(WorldScript):
    """The script of one world of `season`. Building it writes every page and question."""

    def __init__(self, dials: Season, rng: Rng, answers: Sequence[int]) -> None:
        super().__init__()
        # The places come first: once the answers are used, they have moved the dice.
        self.plaza = Place((0, 1), phrases.PLAZA, lay_out(PLAZA, rng))
        self.sky = Place((0, 2), phrases.CAMP, lay_out(SKY, rng))
        for place in (self.plaza, self.sky):
            with self.place(place):
                pass
        lanes = []
        for number, plan in enumerate(rng.shuffled(LANES)):
            lanes.append(Place((1, number), "", lay_out(plan, rng)))
            with self.place(lanes[-1]):
                self.actor(HERO, "hero", 24, 144, "up")  # in the middle of the lane
        self.world = generate(dials, rng, answers)

        cues: list[dict[str, str]] = [{} for _ in self.world.pages]
        for number, asked in enumerate(self.world.questions):
            for page, thing in asked.evidence.items():
                cues[page][_id(number)] = thing.sentence

        self.label("start")
        for page, things in enumerate(self.world.pages):
            self._page(page, things, lanes[page % len(lanes)], cues[page])
        for number, asked in enumerate(self.world.questions):
            self.night(self.sky)
            self._question(number, asked)
        self.do(Op.FLAG, FINISHED)
        self.warp(self.plaza, (7, 3), "down")
        self.label("rest")
        self.say(phrases.SEASON_OVER)
        self.do(Op.JUMP, "rest")

    def _page(self, page: int, things: list[Thing], lane: Place, cues: dict[str, str]) -> None:
        """One day: each thing stands on the road ahead, with its sign beside it."""
        self.warp(lane, (1, 9), "up")
        self.screen("dialog")
        self.draw(script.banner(phrases.DAY.format(day=page + 1)), 0, 0)
        for position, thing in enumerate(things):
            row = FIRST_ROW + PICTURE_SIZE * position
            self.draw(script.cut(PICTURES[thing.picture]), PICTURE_COLUMN, row)
            sign = script.card(thing.text)
            self.draw(sign, PICTURE_COLUMN + PICTURE_SIZE, row + (PICTURE_SIZE - len(sign)) // 2)
        more = script.card(phrases.MORE)
        self.draw(more, script.WIDTH - len(more[0]) - 1, script.HEIGHT - 2)
        self.note(Note(cues=cues, boundary="screen"))
        self.wait("A", "B")
        self.note(None)

    def _question(self, number: int, asked: Asked) -> None:
        """One question. What follows it on the screen is the same for any answer."""
        options = dict(zip(ANSWERS, [*asked.posed.options, NEVER_SHOWN], strict=True))
        right = ANSWERS[asked.answer]
        if asked.skill == "look":
            self._line_up(options)
        else:
            self._signs(options)
        self.draw(script.card(phrases.NEVER_SHOWN), 1, NEVER_ROW)
        self.write(asked.posed.text, "menu")
        question = self._record(number, asked, options[right])
        choice = Choice(secret=_id(number), options=options, question=question)
        self.ask(Note(choice=choice, boundary="night"), options)
        for button, option in options.items():
            with self.when(Status.PRESSED, KEYS[button]):
                self.pick(choice.secret, option)
                if button == right:
                    self.do(Op.FLAG, FIRST_HIT + number)
        self.close()
        self.do(Op.PAUSE, 10)  # a milestone must hold for two samples before the next warp

    def _signs(self, options: dict[Button, str]) -> None:
        """Draw each option on its side of the hero."""
        self.warp(self.plaza, (7, 3), "down")
        for button in PAD:
            card = script.card(f"{ARROWS[button]} {options[button]}")
            width = len(card[0])
            middle = (script.WIDTH - width) // 2
            spots = {
                "UP": (middle, 3),
                "RIGHT": (17, 6),
                "DOWN": (middle, 9),
                "LEFT": (13 - width, 6),
            }
            self.draw(card, *spots[button])

    def _line_up(self, options: dict[Button, str]) -> None:
        """Draw the portraits side by side before the hero, each with its button below."""
        self.warp(self.plaza, (7, 5), "up")
        for button in PAD:
            column = LINE_UP[button]
            self.draw(script.cut(PORTRAITS[options[button]]), column, LINE_UP_ROW)
            card = script.card(button)
            overhang = (len(card[0]) - PICTURE_SIZE) // 2
            self.draw(card, column - overhang, LINE_UP_ROW + PICTURE_SIZE)

    def _record(self, number: int, asked: Asked, answer: str) -> Question:
        """What the oracle tells of a question."""
        pages = [page + 1 for page in asked.evidence]
        return Question(
            skill=asked.skill,
            subjects=list(asked.posed.subjects),
            answer=answer,
            pages=pages,
            clues=_clues(asked),
            delay=len(self.world.pages) - max(pages) + number if pages else None,
        )
