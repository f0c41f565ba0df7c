"""The `errands` scenario: a name is said once, and is due after a night.

The story is a straight line of pages that only A or B turns, so the player has no position,
facing or cursor to keep a secret in. Nothing drawn at a choice depends on what came before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

from parcelrun.evidence.events import Choice, TargetFact
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import phrases
from parcelrun.games.courier import world as names
from parcelrun.games.courier.art import ARROWS
from parcelrun.games.courier.oracle import Note, Status
from parcelrun.games.courier.script import KEYS, Op, plate
from parcelrun.games.courier.world import (
    HERO,
    NO_ANSWER,
    PAD_AND_A,
    ROADS,
    SHOP,
    SKY,
    SQUARE,
    WAIT_BUTTON,
    Place,
    Point,
    Rng,
    WorldScript,
    lay_out,
)
from parcelrun.manifest.study import Button, Environment, Errands, Milestone, Predicate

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
# Flags:
FINISHED = 0x100
FIRST_HIT = 0x101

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

BeatKind = Literal["cue", "stale cue", "correction", "scenery", "gossip", "choice"]


@dataclass(frozen=True)
class Beat:
    """One screen that takes one press."""

    kind: BeatKind
    errand: int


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


class ErrandsScenario:
    """A row of deliveries, each with one secret and one milestone."""

    buttons = PAD_AND_A

    def mission(self, environment: Environment, starter: str) -> Scenario:
        """The task, with one milestone for each errand."""
        settings = environment.errands
        count = settings.count
        screens = len(_beats(settings, range(settings.corrections)))
        return Scenario(
            version=2,
            task=TASK.format(count=f"{count} errands" if count > 1 else "one errand"),
            milestones=[
                Milestone(
                    id=_id(errand),
                    description=f"Delivery {errand + 1} goes to the right person",
                    when=Predicate(flag=FIRST_HIT + errand),
                )
                for errand in range(count)
            ],
            choices=Choices(
                count=count,
                options=settings.recipients,
                after_night=True,
                cue=settings.cue,
                names_recur=settings.distractors > 0,
            ),
            ends_when=Predicate(flag=FINISHED),
            primary_metric="progress",
            max_actions=3 * screens + 4 * count,  # room to fumble, and to wait out the nights
            wait_button=WAIT_BUTTON,
        )

    def cartridge(self, environment: Environment, rng: Rng, answers: Sequence[int]) -> bytes:
        """The ROM of one world."""
        world = _ErrandsWorld(environment.errands, rng, answers)
        return world.pack(world.secrets)


class _ErrandsWorld(WorldScript):
    """The script of one world of `errands`. Building it writes the whole story."""

    def __init__(self, settings: Errands, rng: Rng, answers: Sequence[int]) -> None:
        super().__init__()
        self.settings = settings
        self.rng = rng
        corrected = rng.shuffled(range(settings.count))[: settings.corrections]
        beats = _beats(settings, corrected)
        people = names.people(rng, settings.count, settings.recipients)
        items = rng.shuffled(ITEMS)
        told = {}  # for each errand, the beat that gives the right name
        for position, beat in enumerate(beats):
            if beat.kind in ("cue", "correction"):
                told[beat.errand] = position
        self.secrets = [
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
        self.do(Op.FLAG, FINISHED)
        self.label("rest")
        self.say(phrases.FINISHED)
        self.do(Op.JUMP, "rest")

    def _places(self) -> None:
        def new(map: tuple[int, int], name: str, plan: tuple[str, ...]) -> Place:
            return Place(map, name, lay_out(plan, self.rng))

        self.depot = new((0, 0), phrases.DEPOT, SHOP)
        self.square = new((0, 1), phrases.SQUARE, SQUARE)
        self.sky = new((0, 2), phrases.CAMP, SKY)
        plans = zip(self.rng.shuffled(names.PLACES), ROADS, strict=False)
        roads = [
            new((1, number), phrases.ROAD.format(name=name), plan)
            for number, (name, plan) in enumerate(plans)
        ]
        self.roads = cycle(roads)
        self.scenery = cycle(phrases.SCENERY)
        with self.place(self.depot):
            self.stand(1, "clerk", (7, 4))
        for place in (self.sky, *roads):
            with self.place(place):
                pass
        with self.place(self.square):
            self.actor(HERO, "hero", 112, 56)
            for slot, button in enumerate(list(STANDS)[: self.settings.recipients], 1):
                stand = STANDS[button]
                self.actor(slot, "neighbour", *stand.pixel, stand.facing)

    def _play(self, beat: Beat, here: Place | None) -> Place:
        """Write one beat. Returns the place in which it leaves the hero."""
        secret = self.secrets[beat.errand]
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
            self.say(text.format(name=self.rng.pick(secret.options)), PAGE)
            return road
        if here is not self.depot:
            self.warp(self.depot, (7, 5), "up")
        name = secret.answer
        if beat.kind == "stale cue":
            name = self.rng.pick([other for other in secret.options if other != name])
        if self.settings.cue == "never":
            self.say(phrases.SMUDGED.format(item=secret.subject), PAGE)
        else:
            text = phrases.CORRECTION if beat.kind == "correction" else phrases.CUE
            note = Note(cues={secret.id: name}, boundary="screen")
            self.say(text.format(item=secret.subject, name=name), note)
        return self.depot

    def _choice(self, errand: int) -> None:
        secret = self.secrets[errand]
        visible = self.settings.cue == "visible"
        options = dict(zip(STANDS, secret.options, strict=False))
        self.warp(self.square, (7, 3), "down")
        # The names appear on the very frame at which the oracle reports the night.
        for button, name in options.items():
            self.draw(plate(f"{ARROWS[button]} {name}"), *STANDS[button].sign)
        text = phrases.REMINDER if visible else phrases.QUESTION
        self.write(text.format(item=secret.subject, name=secret.answer), "menu")
        cues = {secret.id: secret.answer} if visible else {}
        choice = Choice(secret=secret.id, options=options)
        self.ask(Note(cues=cues, choice=choice, boundary="night"), options)
        with self.when(Status.PRESSED, NO_ANSWER):
            self.write(phrases.UNANSWERED.format(item=secret.subject))
        for button, name in options.items():
            with self.when(Status.PRESSED, KEYS[button]):
                self.pick(secret.id, name)
                if name == secret.answer:
                    self.do(Op.FLAG, FIRST_HIT + errand)
                thanks = phrases.RIGHT if name == secret.answer else phrases.WRONG
                self.write(thanks.format(name=name))
                self.step(button.lower(), frames=10)
        self.do(Op.PAUSE, 30)
