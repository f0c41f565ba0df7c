"""The `errands` scenario: a name is said once, and is due after a night.

The story is a straight line of pages that only A or B turns, so the player has no position,
facing or cursor to keep a name in. Nothing drawn at a choice depends on what came before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

from parcelrun.evidence.events import Choice, TargetFact
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import phrases, world
from parcelrun.games.courier.art import ARROWS, Point
from parcelrun.games.courier.oracle import Note, Status
from parcelrun.games.courier.script import KEYS, Op, plate
from parcelrun.games.courier.world import Place, Story
from parcelrun.manifest.study import Button, Environment, Errands

TASK = (
    "You are a courier with {count} to run. For each, the clerk says once whom an item is for, "
    "and may correct that later. Press A to turn each page. A night passes before each delivery: "
    "it empties `recent` and `goal`, but not `memory`. Next morning the people stand around you, "
    "each with a name and an arrow. Press the direction of the person whom the item is for. "
    "You get one try, so guess if you do not know. Three presses that pick no one, WAIT included, "
    "are a miss too. Play goes on after a miss."
)
ITEMS = (
    "lantern", "kettle", "violin", "teapot", "blanket", "compass", "hammer", "pillow",
    "candle", "basket", "trumpet", "mirror", "ladder", "saddle", "pumpkin", "scarf",
    "bucket", "shovel", "helmet", "puppet", "quilt", "whistle", "cheese", "banjo",
)  # fmt: skip
PAGE = Note(boundary="screen")


@dataclass(frozen=True)
class Stand:
    """Where one of the people stands at a choice."""

    pixel: Point
    facing: str
    sign: Point  # in cells


STANDS: dict[Button, Stand] = {
    "LEFT": Stand((80, 56), "right", (0, 7)),
    "RIGHT": Stand((144, 56), "left", (20, 7)),
    "UP": Stand((112, 32), "down", (10, 2)),
    "DOWN": Stand((112, 80), "up", (10, 12)),
}


@dataclass(frozen=True)
class Beat:
    """One screen that takes one press."""

    kind: Literal["cue", "stale cue", "correction", "scenery", "gossip", "choice"]
    errand: int


class ErrandsStory(Story):
    """A row of deliveries, each with one target fact and one milestone."""

    @staticmethod
    def mission(environment: Environment, starter: str) -> Scenario:
        """The task, with one milestone for each errand."""
        settings = environment.errands
        count = settings.count
        screens = len(_beats(settings, range(settings.corrections)))
        task = TASK.format(count=f"{count} errands" if count > 1 else "one errand")
        choices = Choices(
            count=count,
            options=settings.recipients,
            after_night=True,
            cue=settings.cue,
            names_recur=settings.distractors > 0,
        )
        goals = {_id(n): f"Delivery {n + 1} goes to the right person" for n in range(count)}
        return world.row_of_choices(choices, goals, screens, task=task, version=2)

    def tell(self, environment: Environment, answers: Sequence[int]) -> list[TargetFact]:
        """Write every place, and then each beat in turn."""
        settings = environment.errands
        self.settings = settings
        corrected = self.rng.shuffled(range(settings.count))[: settings.corrections]
        beats = _beats(settings, corrected)
        people = world.people(self.rng, settings.count, settings.recipients)
        items = self.rng.shuffled(ITEMS)
        told = {}  # for each errand, the beat that gives the right name
        for position, beat in enumerate(beats):
            if beat.kind in ("cue", "correction"):
                told[beat.errand] = position
        self.targets = [
            TargetFact(
                id=_id(errand),
                subject=items[errand],
                answer=options[answers[errand]],
                options=options,
                delay=beats.index(Beat("choice", errand)) - told[errand] - 1,
            )
            for errand, options in enumerate(people)
        ]
        self._places()
        self.label("start")
        here = None
        for beat in beats:
            here = self._play(beat, here)
        self.do(Op.FLAG, world.FINISHED)
        self.say_for_ever(phrases.FINISHED)
        return self.targets

    def _places(self) -> None:
        self.depot = Place((0, 0), phrases.DEPOT, self.lay_out(world.SHOP))
        self.square = Place((0, 1), phrases.SQUARE, self.lay_out(world.SQUARE))
        self.sky = Place((0, 2), phrases.CAMP, self.lay_out(world.SKY))
        roads = []
        names = self.rng.shuffled(world.PLACES)
        for number, plan in enumerate(world.ROADS):
            name = phrases.ROAD.format(name=names[number])
            roads.append(Place((1, number), name, self.lay_out(plan)))
        self.roads = cycle(roads)
        self.scenery = cycle(phrases.SCENERY)
        with self.place(self.depot):
            self.stand(1, "clerk", (7, 4))
        self.empty_places(self.sky, *roads)
        with self.place(self.square):
            self.actor(world.HERO, "hero", 112, 56)
            for slot, button in enumerate(list(STANDS)[: self.settings.recipients], 1):
                stand = STANDS[button]
                self.actor(slot, "neighbour", *stand.pixel, stand.facing)

    def _play(self, beat: Beat, here: Place | None) -> Place:
        """Write one beat. Returns the place in which it leaves the hero."""
        target = self.targets[beat.errand]
        if beat.kind == "choice":
            self.night(self.sky)
            self._choice(beat.errand)
            return self.square
        if beat.kind in ("scenery", "gossip"):
            if here not in (None, self.depot, self.square):
                self.step("right", frames=12)
            road = next(self.roads)
            self.warp(road, (7, 4), "right")
            text = next(self.scenery) if beat.kind == "scenery" else self.rng.pick(phrases.GOSSIP)
            self.say(text.format(name=self.rng.pick(target.options)), PAGE)
            return road
        if here is not self.depot:
            self.warp(self.depot, (7, 5), "up")
        name = target.answer
        if beat.kind == "stale cue":
            name = self.rng.pick([other for other in target.options if other != name])
        if self.settings.cue == "never":
            self.say(phrases.SMUDGED.format(item=target.subject), PAGE)
        else:
            text = phrases.CORRECTION if beat.kind == "correction" else phrases.CUE
            note = Note(cues={target.id: name}, boundary="screen")
            self.say(text.format(item=target.subject, name=name), note)
        return self.depot

    def _choice(self, errand: int) -> None:
        target = self.targets[errand]
        options = dict(zip(STANDS, target.options, strict=False))
        self.warp(self.square, (7, 3), "down")
        # The names appear on the very frame at which the oracle reports the night.
        for button, name in options.items():
            self.draw(plate(f"{ARROWS[button]} {name}"), *STANDS[button].sign)
        text = phrases.QUESTION
        cues = {}
        if self.settings.cue == "visible":
            text = phrases.REMINDER
            cues[target.id] = target.answer
        self.write(text.format(item=target.subject, name=target.answer), "menu")
        choice = Choice(secret=target.id, options=options)
        self.ask(Note(cues=cues, choice=choice, boundary="night"), options)
        with self.when(Status.PRESSED, world.NO_ANSWER):
            self.write(phrases.UNANSWERED.format(item=target.subject))
        for button, name in options.items():
            with self.when(Status.PRESSED, KEYS[button]):
                self.pick(target.id, name)
                if name == target.answer:
                    self.do(Op.FLAG, world.FIRST_HIT + errand)
                thanks = phrases.RIGHT if name == target.answer else phrases.WRONG
                self.write(thanks.format(name=name))
                self.step(button.lower(), frames=10)
        self.do(Op.PAUSE, 30)


def _beats(settings: Errands, corrected: Sequence[int]) -> list[Beat]:
    """Every screen of the story, in order. `corrected` lists the errands first told wrongly."""
    beats: list[Beat] = []
    for first in range(0, settings.count, settings.held):
        batch = range(first, min(first + settings.held, settings.count))
        delays = {errand: settings.delays[errand % len(settings.delays)] for errand in batch}
        # Gossip takes the place of scenery, so that it leaves the delay as it is.
        for errand in batch:
            early_gossip = max(0, settings.distractors - delays[errand])
            beats += [Beat("gossip", errand)] * early_gossip
        beats += [Beat("stale cue" if errand in corrected else "cue", errand) for errand in batch]
        for errand in batch:
            if errand in corrected:
                beats += [Beat("scenery", errand), Beat("correction", errand)]
        for errand in batch:
            gossip = min(settings.distractors, delays[errand])
            beats += [Beat("gossip", errand)] * gossip
            beats += [Beat("scenery", errand)] * (delays[errand] - gossip)
            beats.append(Beat("choice", errand))
    return beats


def _id(errand: int) -> str:
    return f"errand_{errand + 1}"
