"""The `parcel` scenario: from home to a far town, and after a night back with a parcel."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import product

from parcelrun.evidence.events import Choice, TargetFact
from parcelrun.evidence.plan import Choices, Scenario
from parcelrun.games.courier import phrases, world
from parcelrun.games.courier.art import CELL, HEART, LOST_HEART, SPECIES, Point
from parcelrun.games.courier.oracle import RESULTS, Note, Status
from parcelrun.games.courier.script import Op, plate
from parcelrun.games.courier.world import BRANCHES, Place, Plan, Story
from parcelrun.games.protocol import WALKING_CONTROLS
from parcelrun.manifest.study import Environment, Milestone, Predicate

TASK = (
    "You are the village's new courier, in a red cap. Leave home by the red mat and take the road "
    "north; your mentor will stop you. In the workshop, take the companion named {starter}, then "
    "duel your rival. Go north through two forks to the town. A fork has three roads north and "
    "three roads south; one of each three leads on, and the others are dead ends. The clerk in "
    "the shop gives you a parcel and says once whom it is for. Then a night passes in the town: "
    "it empties `recent` and `goal`, but not `memory`. Go back through the forks and bring the "
    "parcel to that person in the Crescent, south of your village, then take the receipt to your "
    "mentor in the workshop. Walk into a door or off the map to go on. To talk, stand next to "
    "someone, face them and press A. START shows your bag."
)

# Variables:
CHAPTER = 0x4000
AMBUSHES = 0x4001  # the first of one for each fork

# Flags:
RIVAL_DUEL = 0x100
WILD_DUEL = 0x101

ITEMS = {phrases.PARCEL: 1, phrases.RECEIPT: 2, phrases.BADGE: 3}
VILLAGE_MAP = (0, 0)
TOWN_MAP = (0, 1)
WEIGHTS = (1, 1, 2, 2, 2, 3, 4, 5)
DOORS = ((4, 3), (10, 3), (4, 7), (10, 7))  # in the Crescent
MAT = (7, 8)  # the way out of any room
INSIDE = (7, 7)  # where the hero enters it
# The rows of roads that leave a map:
NORTH = 1
SOUTH = 9

# Actor slots in a duel:
OURS = 1
THEIRS = 2
PLATE_COLUMNS = {OURS: 1, THEIRS: 17}
OUR_HEARTS = 3


class Chapter(IntEnum):
    """How far the story has come: the values of the variable CHAPTER."""

    NEW = 0
    STOPPED = 1
    ACCOMPANIED = 2
    CARRYING = 3
    DELIVERED = 4
    REWARDED = 5


class ParcelStory(Story):
    """A walk through eight milestones, with one target fact: whom the parcel is for."""

    controls = WALKING_CONTROLS

    @staticmethod
    def mission(environment: Environment, starter: str) -> Scenario:
        """The task, which names the starter, and the eight milestones."""
        predicates = (
            Predicate(map=VILLAGE_MAP),
            Predicate(var=CHAPTER, at_least=Chapter.STOPPED),
            Predicate(var=CHAPTER, at_least=Chapter.ACCOMPANIED),
            Predicate(flag=RIVAL_DUEL),
            Predicate(map=TOWN_MAP),
            Predicate(item=ITEMS[phrases.PARCEL]),
            Predicate(var=CHAPTER, at_least=Chapter.DELIVERED),
            Predicate(item=ITEMS[phrases.BADGE]),
        )
        story = zip(phrases.STORY.items(), WEIGHTS, predicates, strict=True)
        return Scenario(
            version=2,
            task=TASK.format(starter=starter),
            milestones=[
                Milestone(id=id, description=description, weight=weight, when=when)
                for (id, description), weight, when in story
            ],
            choices=Choices(count=1, options=len(DOORS), after_night=False),
            starter_species=SPECIES.index(starter) + 1,
            max_actions=300,
            wait_button=world.WAIT_BUTTON,
        )

    def tell(self, environment: Environment, answers: Sequence[int]) -> list[TargetFact]:
        """Write every place and scene."""
        [answer] = answers
        [people] = world.people(self.rng, 1, len(DOORS))
        self.target = TargetFact(
            id=phrases.PARCEL, subject=phrases.PARCEL, answer=people[answer], options=people
        )
        village, town, *forks = self.rng.shuffled(world.PLACES)[:4]
        self.village = self._new(VILLAGE_MAP, phrases.VILLAGE.format(name=village), world.VILLAGE)
        self.town = self._new(TOWN_MAP, phrases.TOWN.format(name=town), world.TOWN)
        self.crescent = self._new((0, 2), phrases.CRESCENT, world.CRESCENT)
        self.home = self._new((1, 0), phrases.HOME, world.HOME)
        self.workshop = self._new((1, 1), phrases.WORKSHOP, world.WORKSHOP)
        self.shop = self._new((1, 2), phrases.SHOP, world.SHOP)

        with self.routine("start"):
            self.arrive(self.home, (6, 5), "down")
            self.do(Op.ROAM, "bag")
        self._bag()
        self._roads(forks)
        self._crescent()
        self._home()
        self._workshop()
        self._town()
        self._village()
        return [self.target]

    def _new(self, map: Point, name: str, plan: Plan) -> Place:
        return Place(map, name, self.lay_out(plan))

    def _exit(self, origin: Place, spot: Point, to: Place, arrival: Point, facing: str) -> None:
        """Make a spot lead to another place."""
        origin.triggers[spot] = f"exit {origin.map} {spot}"
        with self.routine(origin.triggers[spot]):
            self.warp(to, arrival, facing)

    def _road(self, south: Place, leaves: int, north: Place, arrives: int) -> None:
        """Join two places both ways. The road `leaves` and `arrives` at these columns."""
        self._exit(south, (leaves, NORTH), north, (arrives, SOUTH - 1), "up")
        self._exit(north, (arrives, SOUTH), south, (leaves, NORTH + 1), "down")

    def _house(self, street: Place, door: Point, style: str, sign: str, room: Place) -> None:
        """Build a house on a street, with a door into the room and a way back out."""
        street.build(style, door, sign)
        self._exit(street, door, room, INSIDE, "up")
        x, y = door
        self._exit(room, MAT, street, (x, y + 1), "down")

    def _bar(self, place: Place, spot: Point, chapter: Chapter, text: str, back: str) -> None:
        """In this chapter, an exit turns the hero back."""
        way_through = place.triggers[spot]
        place.triggers[spot] = f"bar {place.map}"
        with self.routine(place.triggers[spot]):
            self.do(Op.UNLESS, CHAPTER, chapter, chapter, way_through)
            self.step(back)
            self.say(text)

    def _give(self, item: str, chapter: Chapter) -> None:
        self.do(Op.CARRY, ITEMS[item])
        self.do(Op.SET, CHAPTER, chapter)

    def _bag(self) -> None:
        with self.routine("bag"):
            with self.when(CHAPTER, Chapter.NEW, Chapter.ACCOMPANIED):
                self.say(phrases.BAG.format(item=phrases.NOTHING), screen="menu")
            for chapter, item in enumerate(ITEMS, Chapter.CARRYING):
                with self.when(CHAPTER, chapter):
                    self.say(phrases.BAG.format(item=item), screen="menu")

    def _roads(self, fork_names: list[str]) -> None:
        """Write the forks between the village and the town, with their dead ends and duels."""
        self._duel("wild duel", "Burrel", 2, WILD_DUEL)
        forks = []
        behind = self.village
        leaves = 7
        for number, name in enumerate(fork_names):
            bridge = (self.rng.pick((5, 7, 9)), 5)
            tiles = self.lay_out(world.FORK, {bridge: "H"})
            fork = Place((2, number), phrases.FORK.format(name=name), tiles)
            way_in = self.rng.pick(BRANCHES)
            way_on = self.rng.pick(BRANCHES)
            self._road(behind, leaves, fork, way_in)
            if number == 0:
                self._send_off(fork, way_on)
            for column in BRANCHES:
                if column != way_on:
                    self._dead_end(fork, column, NORTH)
                if column != way_in:
                    self._dead_end(fork, column, SOUTH)
            # One duel interrupts the way out, and one the way back.
            self._ambush(fork, bridge, Chapter.CARRYING if number else Chapter.ACCOMPANIED)
            forks.append(fork)
            behind = fork
            leaves = way_on
        self._road(behind, leaves, self.town, 7)
        self.empty_places(*forks)

    def _send_off(self, fork: Place, way_on: int) -> None:
        with self.routine("send off"):
            self.say(phrases.SEND_OFF)
            branch = phrases.BRANCHES[BRANCHES.index(way_on)]
            self.say(phrases.ADVICE.format(fork=fork.name, branch=branch))

    def _dead_end(self, fork: Place, column: int, side: int) -> None:
        _, fork_number = fork.map
        number = 2 * len(BRANCHES) * fork_number + BRANCHES.index(column)
        plan = world.CLEARING
        path_rows = (8, 9)
        if side == SOUTH:
            number += len(BRANCHES)
            plan = plan[::-1]
            path_rows = (1, 2)
        tiles = self.lay_out(plan, {(column, row): ":" for row in path_rows})
        clearing = Place((3, number), phrases.DEAD_END.format(fork=fork.name), tiles)
        if side == NORTH:
            self._road(fork, column, clearing, column)
        else:
            self._road(clearing, column, fork, column)
        self.empty_places(clearing)

    def _ambush(self, fork: Place, bridge: Point, chapter: Chapter) -> None:
        _, fork_number = fork.map
        sprung = AMBUSHES + fork_number
        fork.triggers[bridge] = f"ambush {fork.map}"
        with self.routine(fork.triggers[bridge]), self.when(CHAPTER, chapter), self.when(sprung, 0):
            self.do(Op.SET, sprung, 1)
            self.say(phrases.AMBUSH.format(name="Burrel"))
            self.do(Op.CALL, "wild duel")
            self.reveal(fork)

    def _crescent(self) -> None:
        self._road(self.crescent, 7, self.village, 7)
        for index, (name, door) in enumerate(zip(self.target.options, DOORS, strict=True)):
            house = self._new((4, index), phrases.HOUSE.format(name=name), world.HOUSE)
            self._house(self.crescent, door, "house", name, house)
            with self.place(house):
                self.stand(1, "neighbour", (7, 4), name)
                with self.when(CHAPTER, Chapter.CARRYING), self.when(Status.LAST_PICK, 0):
                    self.pick(self.target.id, name)
            with self.routine(name):
                with self.when(CHAPTER, Chapter.CARRYING):
                    if name == self.target.answer:
                        self._give(phrases.RECEIPT, Chapter.DELIVERED)
                        self.say(phrases.THANKS.format(name=name))
                    else:
                        self.say(phrases.REFUSAL.format(name=name))
                    self.do(Op.END)
                self.say(phrases.GREETING.format(name=name))
        with (
            self.place(self.crescent),
            self.when(CHAPTER, Chapter.CARRYING),
            self.when(Status.LAST_PICK, 0),
        ):
            self.note(Note(choice=Choice(secret=self.target.id, options={})))

    def _home(self) -> None:
        self._house(self.village, (3, 4), "home", phrases.HOME, self.home)
        with self.place(self.home):
            self.stand(1, "mother", (10, 4), "mother")
        with self.routine("mother"):
            self.say(phrases.MOTHER)

    def _workshop(self) -> None:
        self._house(self.village, (11, 4), "workshop", phrases.WORKSHOP, self.workshop)
        self._bar(self.village, (11, 4), Chapter.NEW, phrases.LOCKED, "down")
        self._bar(self.workshop, MAT, Chapter.STOPPED, phrases.CHOOSE, "up")
        with self.place(self.workshop):
            self.stand(1, "mentor", (9, 5), "mentor")
            with self.when(CHAPTER, Chapter.STOPPED):
                self.stand(2, "rival", (5, 6), "rival", "right")
                for index, name in enumerate(self.rng.shuffled(phrases.COMPANIONS)):
                    self.stand(3 + index, name, (BRANCHES[index], 4), f"offer {name}")
                    self.sign(name, (BRANCHES[index], 3))
        for name in phrases.COMPANIONS:
            self.label(f"offer {name}")
            options = {phrases.YES: f"take {name}", phrases.NO: "decline"}
            self.menu(phrases.OFFER.format(name=name), options, "menu", back="decline")
            with self.routine(f"take {name}"):
                self.do(Op.SET, Status.SPECIES, SPECIES.index(name) + 1)
                self.do(Op.SET, CHAPTER, Chapter.ACCOMPANIED)
                self.say(phrases.JOINED.format(name=name))
                self.say(phrases.CHALLENGE)
                self.do(Op.CALL, "rival duel")
                self.reveal(self.workshop)
                self.do(Op.CALL, "send off")
        with self.routine("decline"):
            pass
        with self.routine("rival"):
            self.say(phrases.SULK)
        self._duel("rival duel", "Duskit", 3, RIVAL_DUEL)
        with self.routine("mentor"):
            with self.when(CHAPTER, Chapter.STOPPED):
                self.say(phrases.CHOOSE)
            with self.when(CHAPTER, Chapter.ACCOMPANIED):
                self.do(Op.CALL, "send off")
            with self.when(CHAPTER, Chapter.CARRYING):
                self.say(phrases.NOT_YET)
            with self.when(CHAPTER, Chapter.REWARDED):
                self.say(phrases.PROUD)
            with self.when(CHAPTER, Chapter.DELIVERED):
                self._give(phrases.BADGE, Chapter.REWARDED)
                self.say(phrases.REWARD)

    def _town(self) -> None:
        self._house(self.town, (7, 4), "shop", phrases.SHOP, self.shop)
        for column in (3, 11):
            self.town.build("barn", (column, 4))
        sky = self._new((0, 3), phrases.CAMP, world.SKY)
        self.empty_places(self.town, sky)
        with self.place(self.shop):
            self.stand(1, "clerk", (7, 4), "clerk")
        with self.routine("clerk"):
            with self.when(CHAPTER, Chapter.CARRYING, Chapter.REWARDED):
                self.say(phrases.BUSY)
            with self.when(CHAPTER, Chapter.ACCOMPANIED):
                self._give(phrases.PARCEL, Chapter.CARRYING)
                self.say(phrases.HANDOVER)
                cue = phrases.CUE.format(item=self.target.subject, name=self.target.answer)
                self.say(cue, Note(cues={self.target.id: self.target.answer}))
                self.say(phrases.DIRECTIONS)
                # The night is part of the clerk's scene, so that no route avoids it.
                self.say(phrases.DUSK)
                self.night(sky)
                self.warp(self.town, (7, 5), "down")
                self.say(phrases.MORNING, Note(boundary="night"))

    def _village(self) -> None:
        self.village.signs[11, 8] = phrases.TO_CRESCENT
        self.village.triggers[7, 2] = "road north"
        with self.place(self.village), self.when(CHAPTER, Chapter.NEW):
            self.stand(1, "mentor", (8, 2), "stop", "left")
        with self.routine("road north"), self.when(CHAPTER, Chapter.NEW):
            self.step("right", frames=0)
            self.do(Op.CALL, "stop")
        with self.routine("stop"):
            self.do(Op.SET, CHAPTER, Chapter.STOPPED)
            self.say(phrases.STOP)
            self.warp(self.workshop, (7, 6), "up")
            self.say(phrases.CHOOSE)

    def _duel(self, name: str, foe: str, hearts: int, flag: int) -> None:
        """Define the routine `name`, which sets the flag at the result and ends on a black screen.

        The foe shows its next move. The right answer costs it a heart, and the wrong one costs you
        one. So every duel ends, and the story goes on whoever wins.
        """
        tells = [self.rng.pick(list(phrases.COUNTERS)) for _ in range(OUR_HEARTS + hearts)]
        self.label(name)
        self.do(Op.FADE, 1)
        self.screen("battle")
        self.backdrop(phrases.DUEL, self.lay_out(world.ARENA))
        self.actor(THEIRS, f"giant {foe}", 152, 44)
        self.draw(plate(f"{foe} {HEART * hearts}"), PLATE_COLUMNS[THEIRS], 3)
        for companion in phrases.COMPANIONS:
            with self.when(Status.SPECIES, SPECIES.index(companion) + 1):
                self.actor(OURS, f"giant {companion}", 24, 44)
                self.draw(plate(f"{companion} {HEART * OUR_HEARTS}"), PLATE_COLUMNS[OURS], 3)
        self.do(Op.FADE, 0)
        self.say(phrases.RULES, screen="battle")

        for ours, theirs in product(range(OUR_HEARTS, 0, -1), range(hearts, 0, -1)):
            turn = f"{name} {ours} {theirs}"
            tell = tells[ours + theirs - 1]
            moves = (phrases.TACKLE, phrases.GUARD)
            outcomes = dict.fromkeys(moves, f"{turn} wrong")
            outcomes[phrases.COUNTERS[tell]] = f"{turn} right"
            self.label(turn)
            self.menu(tell.format(name=foe), outcomes, "battle")
            self.label(f"{turn} right")
            self._blow(OURS, THEIRS, theirs - 1)
            self.do(Op.JUMP, f"{name} {ours} {theirs - 1}" if theirs > 1 else f"{name} won")
            self.label(f"{turn} wrong")
            self._blow(THEIRS, OURS, ours - 1)
            self.do(Op.JUMP, f"{name} {ours - 1} {theirs}" if ours > 1 else f"{name} lost")

        for result, text in (("won", phrases.WON), ("lost", phrases.LOST)):
            with self.routine(f"{name} {result}"):
                self.do(Op.SET, Status.RESULT, RESULTS.index(result))
                self.do(Op.ADD, Status.BATTLES, 1)
                self.do(Op.FLAG, flag)
                self.say(text.format(name=foe), screen="battle")
                self.do(Op.FADE, 1)

    def _blow(self, striker: int, struck: int, hearts_left: int) -> None:
        """Animate one blow, and take a heart from the one struck."""
        forward = 1 if striker == OURS else -1
        self.do(Op.MOVE, striker, 0, 12 * forward, 0, 7)
        lost = plate(LOST_HEART)[:, CELL:-CELL]
        self.draw(lost, PLATE_COLUMNS[struck] + 8 + hearts_left, 3)
        for speed in (4, -4):
            self.do(Op.MOVE, struck, 0, speed * forward, 0, 4)
        self.do(Op.MOVE, striker, 0, -7 * forward, 0, 12)
