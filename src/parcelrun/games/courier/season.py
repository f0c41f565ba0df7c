"""The `season` scenario: its pages and questions, and the script that shows them.

What is particular to one skill is in its recipe, in `skills.py` or `harder.py`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle, islice

from parcelrun.evidence.events import NEVER_SHOWN, Choice, Clue, Question, TargetFact
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import harder, phrases, script, skills, world
from parcelrun.games.courier.art import ARROWS, CLOTHES, PICTURES, PORTRAITS
from parcelrun.games.courier.oracle import Note, Status
from parcelrun.games.courier.script import KEYS, Op
from parcelrun.games.courier.skills import OPTIONS, Days, Posed, Recipe, Thing, Words
from parcelrun.games.courier.world import Place, Rng, Story
from parcelrun.manifest.study import Button, Environment, Season, Skill

RECIPES = skills.RECIPES | harder.RECIPES
THINGS_ON_A_PAGE = 4
NEVER = OPTIONS  # the answer that stands for "never shown"
SPREAD = 0.38  # of the season, between two things that belong together

TASK = (
    "You are a courier who spends a season on the road. Each day is one page, which shows up to "
    "four things, once. Press A to turn the page. After the last day come questions about a few "
    "of those things, and nothing tells you which. They ask:\n{kinds}\n"
    "A night passes before each question: it empties `recent` and `goal`, so only what is in "
    "`memory`, if anything, is left. A question has four answers, each marked with {mark} of "
    "its button. Press that of the right one, or B if the item, person or town never appeared, as "
    "is so for about one question in five. You get one try, and are not told whether it was right. "
    "At a question, three presses that give no answer, WAIT included, are a miss. Play goes on "
    "after a miss."
)
# Only with a harder skill: a study without one keeps its released task, so that it still joins.
MORE_RULES = (
    "\nThere are {days} days. Things happen in their order on the page, from the top, and a "
    "question about a day means the end of that day. Figures differ only in the colours of their "
    "hats and coats, which are {colours}; pink is shaded with purple. The small figure is you. An "
    "item is named by both its words, and stays for the same person until a page changes that."
)
PAD: tuple[Button, ...] = ("UP", "RIGHT", "DOWN", "LEFT")
ANSWERS: tuple[Button, ...] = (*PAD, "B")

# In cells. On a page:
PICTURE_COLUMN = 2
PICTURE_SIZE = 4
FIRST_ROW = 2
# At a question:
LINE_UP = {"LEFT": 3, "UP": 10, "DOWN": 16, "RIGHT": 23}  # the column of each portrait
LINE_UP_ROW = 3
NEVER_ROW = 12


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


def _page_count(settings: Season) -> int:
    """How many pages it takes to show the load."""
    return math.ceil(settings.load / THINGS_ON_A_PAGE)


def skills_asked(settings: Season) -> list[Skill]:
    """The skill of each question: each in turn, for as long as the load is sure to supply them.

    Where there are both basic and harder skills, every other question is a harder one.
    """
    basic = [skill for skill in settings.skills if skill in skills.RECIPES]
    hard = [skill for skill in settings.skills if skill in harder.RECIPES]
    kinds = [cycle(kind) for kind in (basic, hard) if kind]
    asked = []
    room = settings.load
    for kind in islice(cycle(kinds), settings.questions):
        skill = next(kind)
        room -= RECIPES[skill].most_things
        if room < 0:
            break
        asked.append(skill)
    return asked


def generate(settings: Season, rng: Rng, answers: Sequence[int]) -> World:
    """One world. Its questions depend on the RNG alone; the answers change only its pages."""
    order = rng.shuffled(skills_asked(settings))
    recipes = [RECIPES[skill] for skill in order]
    words = Words(rng, settings.load, len(order))
    # Cut at its first use, which is after the questions are posed unless one of them is dated.
    deck = cache(partial(_deck, _page_count(settings), rng))
    posed = [recipe.pose(words, rng, _days(recipe, deck)) for recipe in recipes]

    # A thread holds the things that answer one question, whether it is asked or not.
    threads: list[list[Thing]] = []
    stand_ins = []  # on the days that were dealt for what is never shown
    for recipe, question, answer in zip(recipes, posed, answers, strict=True):
        if answer != NEVER:
            threads.append(recipe.show(question, question.options[answer], words, rng))
            continue
        threads.append([])
        if recipe.dated:
            stand_ins.append(_unasked(recipe, question.days, words, rng))
    threads += stand_ins
    room = settings.load - sum(map(len, threads))
    in_turn = cycle(rng.shuffled(settings.skills))
    while room:
        recipe = RECIPES[next(in_turn)]
        if recipe.dated and recipe.most_things > room:  # it must use all the days that it is dealt
            recipe = RECIPES["recall"]
        threads.append(_unasked(recipe, _days(recipe, deck), words, rng)[:room])
        room -= len(threads[-1])

    placed = _place(threads, deck(), rng)
    pages: list[list[Thing]] = [[] for _ in range(_page_count(settings))]
    for thread in placed:
        for page, thing in thread.items():
            pages[page].append(thing)
    questions = list(map(Asked, order, posed, answers, map(_evidence, posed, placed)))
    return World([rng.shuffled(page) for page in pages], questions)


def _unasked(recipe: Recipe, days: Days, words: Words, rng: Rng) -> list[Thing]:
    """A thread that fills room. It is made like an asked one, so neither stands out."""
    question = recipe.pose(words, rng, days)
    return recipe.show(question, rng.pick(question.options), words, rng)


def _deck(pages: int, rng: Rng) -> Iterator[int]:
    """Pages to deal like cards, in strides that visit every page before any comes up again."""
    strides = [stride for stride in range(1, pages) if math.gcd(stride, pages) == 1]
    stride = min(strides, key=lambda stride: abs(stride - SPREAD * pages))
    first = rng.below(pages) + stride
    return cycle((first + stride * turn) % pages for turn in range(pages))


def _days(recipe: Recipe, deck: Callable[[], Iterator[int]]) -> Days:
    """The days to deal before a question is posed."""
    if not recipe.dated:
        return ()
    return tuple(sorted(page + 1 for page in islice(deck(), recipe.most_things)))


def _place(threads: list[list[Thing]], deck: Iterator[int], rng: Rng) -> list[dict[int, Thing]]:
    """Each thread's things by page: in their order, on pages of their own, and far apart."""
    placed: list[dict[int, Thing]] = [{} for _ in threads]
    for index in rng.shuffled(range(len(threads))):
        dealt = [thing.day - 1 if thing.day else next(deck) for thing in threads[index]]
        placed[index] = dict(zip(sorted(dealt), threads[index], strict=True))
    return placed


def _evidence(posed: Posed, thread: dict[int, Thing]) -> dict[int, Thing]:
    """A thread, less the things that only fill its days."""
    evidence = {}
    for page, thing in thread.items():
        if thing.subject or any(subject in thing.sentence for subject in posed.subjects):
            evidence[page] = thing
    return evidence


class SeasonStory(Story):
    """Pages of things, then questions about a sample of them, each with one milestone."""

    buttons = (*Story.buttons, "B")

    @staticmethod
    def mission(environment: Environment, starter: str) -> Scenario:
        """The task, which tells nothing of how many questions there are."""
        settings = environment.season
        count = len(skills_asked(settings))
        screens = _page_count(settings) + count
        kinds = "\n".join(f"- {RECIPES[skill].asks}" for skill in settings.skills)
        choices = Choices(kind="question", count=count, options=len(ANSWERS), after_night=True)
        goals = {_id(n): f"Question {n + 1} is answered rightly" for n in range(count)}
        task = TASK.format(kinds=kinds, mark="the arrow")
        if harder.RECIPES.keys() & settings.skills:
            task = TASK.format(kinds=kinds, mark="the arrow or the name")
            task += MORE_RULES.format(days=_page_count(settings), colours=", ".join(CLOTHES))
        brief = "Each right answer is one milestone."
        return world.row_of_choices(choices, goals, screens, task=task, milestones_in_brief=brief)

    def tell(self, environment: Environment, answers: Sequence[int]) -> list[TargetFact]:
        """Write every page and question. Each answer is in its own note, and so in no list."""
        # The places come first: once the answers are used, they have moved the RNG.
        self.plaza = Place((0, 1), phrases.PLAZA, self.lay_out(world.PLAZA))
        self.sky = Place((0, 2), phrases.CAMP, self.lay_out(world.SKY))
        self.empty_places(self.plaza, self.sky)
        lanes = []
        for number, plan in enumerate(self.rng.shuffled(world.LANES)):
            lanes.append(Place((1, number), "", self.lay_out(plan)))
            with self.place(lanes[-1]):
                self.actor(world.HERO, "hero", 24, 144, "up")  # in the middle of the lane
        self.season = generate(environment.season, self.rng, answers)

        cues: list[dict[str, str]] = [{} for _ in self.season.pages]
        for number, asked in enumerate(self.season.questions):
            for page, thing in asked.evidence.items():
                cues[page][_id(number)] = thing.sentence

        self.label("start")
        for page, things in enumerate(self.season.pages):
            self._page(page, things, lanes[page % len(lanes)], cues[page])
        for number, asked in enumerate(self.season.questions):
            self.night(self.sky)
            self._question(number, asked)
        self.do(Op.FLAG, world.FINISHED)
        self.warp(self.plaza, (7, 3), "down")
        self.say_for_ever(phrases.SEASON_OVER)
        return []

    def _page(self, page: int, things: list[Thing], lane: Place, cues: dict[str, str]) -> None:
        """One day: each thing stands on the road ahead, with its sign beside it."""
        self.warp(lane, (1, 9), "up")
        self.screen("dialog")
        self.draw(script.banner(phrases.DAY.format(day=page + 1)), 0, 0)
        for position, thing in enumerate(things):
            row = FIRST_ROW + PICTURE_SIZE * position
            self.draw(PICTURES[thing.picture], PICTURE_COLUMN, row)
            if "\n" not in thing.text:  # its sign is half as tall as the picture
                row += 1
            self.draw(script.card(thing.text), PICTURE_COLUMN + PICTURE_SIZE, row)
        left = script.WIDTH - len(phrases.MORE) - 3
        self.draw(script.card(phrases.MORE), left, script.HEIGHT - 2)
        self.note(Note(cues=cues, boundary="screen"))
        self.wait("A", "B")
        self.note(None)

    def _question(self, number: int, asked: Asked) -> None:
        """One question. What follows it on the screen is the same for any answer."""
        options = dict(zip(ANSWERS, [*asked.posed.options, NEVER_SHOWN], strict=True))
        right = ANSWERS[asked.answer]
        if asked.posed.options[0] in PORTRAITS:
            self._line_up(options)
        else:
            self._signs(options)
        self.draw(script.card(phrases.NEVER_SHOWN), 1, NEVER_ROW)
        self.write(asked.posed.text, "menu")
        pages = [page + 1 for page in asked.evidence]
        question = Question(
            skill=asked.skill,
            subjects=list(asked.posed.subjects),
            answer=options[right],
            pages=pages,
            clues=_clues(asked),
            delay=len(self.season.pages) - max(pages) + number if pages else None,
            text=asked.posed.text.replace("\n", " ") if asked.posed.days else None,
        )
        choice = Choice(secret=_id(number), options=options, question=question)
        self.ask(Note(choice=choice, boundary="night"), options)
        for button, option in options.items():
            with self.when(Status.PRESSED, KEYS[button]):
                self.pick(choice.secret, option)
                if button == right:
                    self.do(Op.FLAG, world.FIRST_HIT + number)
        self.close()
        self.do(Op.PAUSE, 10)  # a milestone must hold for two samples before the next warp

    def _signs(self, options: dict[Button, str]) -> None:
        """Draw each option on its side of the hero."""
        self.warp(self.plaza, (7, 3), "down")
        for button in PAD:
            text = f"{ARROWS[button]} {options[button]}"
            width = len(text) + 2
            middle = (script.WIDTH - width) // 2
            spots = {
                "UP": (middle, 3),
                "RIGHT": (17, 6),
                "DOWN": (middle, 9),
                "LEFT": (13 - width, 6),
            }
            self.draw(script.card(text), *spots[button])

    def _line_up(self, options: dict[Button, str]) -> None:
        """Draw the portraits side by side before the hero, each with its button below."""
        self.warp(self.plaza, (7, 5), "up")
        for button in PAD:
            column = LINE_UP[button]
            self.draw(PORTRAITS[options[button]], column, LINE_UP_ROW)
            overhang = (len(button) + 2 - PICTURE_SIZE) // 2
            self.draw(script.card(button), column - overhang, LINE_UP_ROW + PICTURE_SIZE)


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
            note=None if thing.picture in PORTRAITS else note,
            timed=RECIPES[asked.skill].timed,
        )
        clues.append(clue)
    return clues
