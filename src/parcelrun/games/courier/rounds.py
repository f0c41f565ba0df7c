"""The `rounds` scenario: one unknown region, with a delivery to make in it each day."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, product

from parcelrun.evidence.events import Delivery, Region, TargetFact, Washout, delivery_id
from parcelrun.evidence.plan import Scenario
from parcelrun.games.courier import art, phrases, script, world
from parcelrun.games.courier.art import ARMS, COLUMNS, CROSSING
from parcelrun.games.courier.oracle import Note, Status
from parcelrun.games.courier.script import BOX_LAYER, GROUND_LAYER, KEYS, Op
from parcelrun.games.courier.world import BOX_ROW, HERO, Rng, Story
from parcelrun.graphs import ways_from
from parcelrun.manifest.study import ACTIONS_A_DAY, Button, Environment, Milestone, Predicate

TASK = f"""\
You are a courier who works one region of {{places}} places for {{days}} days. Each morning you \
wake somewhere in it, seldom where you went to sleep, and must find the place that the postcard \
shows, in as few actions as you can. The region is the same every day.
- A place is one screen: a crossing with up to four sandy roads, and four corners of scenery. A \
green strip is no road. Each corner is a lawn with a row of three things, out of these: \
{", ".join(art.SCENERY)}.
- The postcard, at the bottom right, shows one corner of the place to deliver to. It may be any of \
the four. No other corner in the region has the same things in the same order.
- A direction walks the whole road on that side of the screen, to the next place. In the morning \
you stand on the crossing. After a walk you stand on the road that leads back: if that is the top \
one, UP takes you back, even if you came by UP. Roads wind, so a road's direction says nothing \
about where it leads.
- Now and then a road washes out, and stays closed both ways for the rest of the game. It looks \
like any other, except just after you try it: you then stand on the crossing, and see water on it.
- You deliver by arriving. The day ends then, or after {ACTIONS_A_DAY} actions. Every press is an \
action, even one that finds no road. The place is never more than {{most}} open roads from where \
you wake.
- In the evening the screen says "{phrases.DELIVERED}" or "{phrases.TOO_LATE}". Any press then \
goes to sleep, and is not scored. The night empties `recent` and `goal`, but not `memory`."""
CONTROLS = "Only the directions walk. You see each place, so any further presses are dropped there."
ROUTES = range(4, 9)  # the lengths that a day's shortest route may have
PLACES_PER_SPARE_ROAD = 3
WASHOUTS = 3
# Variables of the save block:
GOAL = 0x4000
PRESSES = 0x4001  # today
PANEL_WIDTH = 16  # cells; the postcard has the rest
ON_THE_ROAD = Note(boundary="screen")
MORNING = Note(boundary="night")
FACING_IN: dict[Button, str] = {"UP": "down", "DOWN": "up", "LEFT": "right", "RIGHT": "left"}

Corner = tuple[str, ...]  # its things, from left to right
Road = tuple[int, int]  # the places at its ends


def generate(places: int, days: int, rng: Rng) -> Region:
    """A region's roads, washouts and deliveries."""
    width = math.ceil(math.sqrt(places))
    tree, others = _spanning_tree(places, width, rng)
    spare = others[: places // PLACES_PER_SPARE_ROAD]
    unused = [rng.shuffled(ARMS) for _ in range(places)]
    roads: list[dict[Button, int]] = [{} for _ in range(places)]
    for a, b in tree + spare:
        roads[a][unused[a].pop()] = b
        roads[b][unused[b].pop()] = a
    # Only spare roads are lost, so every place can always be reached.
    washouts = [Washout(day=2 + rng.below(days - 1), ends=ends) for ends in spare[:WASHOUTS]]
    region = Region(width=width, roads=roads, washouts=washouts, deliveries=[])
    deliveries = [_delivery(region, day, rng) for day in range(1, days + 1)]
    return region.model_copy(update={"deliveries": deliveries})


def _spanning_tree(places: int, width: int, rng: Rng) -> tuple[list[Road], list[Road]]:
    """A random spanning tree of the grid, by Kruskal's method, and the grid's other edges."""
    across = [(n, n + 1) for n in range(places - 1) if (n + 1) % width]
    down = [(n, n + width) for n in range(places - width)]
    joined = [{n} for n in range(places)]  # for each place, all that it can reach so far
    tree = []
    others = []
    for a, b in rng.shuffled(across + down):
        if b in joined[a]:
            others.append((a, b))
            continue
        tree.append((a, b))
        both = joined[a] | joined[b]
        for place in both:
            joined[place] = both
    return tree, others


def _delivery(region: Region, day: int, rng: Rng) -> Delivery:
    routes: dict[int, list[Button]] = {}  # by goal
    while not routes:  # from the middle of a small region, every place may be too near
        start = rng.below(len(region.roads))
        for place, way in ways_from(start, lambda place: region.open_roads(place, day)):
            if len(way) in ROUTES:
                routes[place] = way
            elif len(way) > max(ROUTES):
                break
    goal = rng.pick(list(routes))
    return Delivery(start=start, goal=goal, route=routes[goal])


def _corners(rng: Rng) -> Iterator[Corner]:
    """Every corner once. Those with the same things as an earlier one come late."""
    uses: Counter[frozenset[str]] = Counter()
    lateness = {}
    for corner in rng.shuffled(product(art.SCENERY, repeat=3)):
        lateness[corner] = uses[frozenset(corner)]
        uses[frozenset(corner)] += 1
    return iter(sorted(lateness, key=lateness.__getitem__))


class RoundsStory(Story):
    """A region whose days each have one milestone."""

    buttons = tuple(ARMS)
    controls = CONTROLS
    shortest_action = 12  # from the evening's press until the morning takes one

    @staticmethod
    def mission(environment: Environment, starter: str) -> Scenario:
        """The task, with one milestone for each day."""
        settings = environment.rounds
        milestones = []
        for day in range(1, settings.days + 1):
            delivered = Predicate(flag=world.FIRST_HIT + day)
            description = f"Make the delivery of day {day}"
            milestones.append(
                Milestone(id=delivery_id(day), description=description, when=delivered)
            )
        return Scenario(
            task=TASK.format(places=settings.places, days=settings.days, most=max(ROUTES)),
            milestones=milestones,
            milestones_in_brief="Each day's delivery is a milestone.",
            ends_when=Predicate(flag=world.FINISHED),
            primary_metric="path_efficiency",
            max_actions=(ACTIONS_A_DAY + 1) * settings.days,  # with each evening's press
            wait_button=world.WAIT_BUTTON,
        )

    def tell(self, environment: Environment, answers: Sequence[int]) -> list[TargetFact]:
        """Write every place, and then each day in turn. There are no target facts."""
        settings = environment.rounds
        region = self.region = generate(settings.places, settings.days, self.rng)
        corners = _corners(self.rng)
        scenery = [[next(corners) for _ in art.CORNERS] for _ in region.roads]
        self._shared_routines()
        for place, own in enumerate(scenery):
            self._place(region, place, own)
        self.label("start")
        for day, delivery in enumerate(region.deliveries, 1):
            self._morning(day, settings.days, self.rng.pick(scenery[delivery.goal]))
            self.do(Op.SET, GOAL, delivery.goal)
            self.do(Op.CALL, f"show {delivery.start}")
            self._stand(CROSSING, "down")
            self.do(Op.FADE, 0)
            self.note(MORNING if day > 1 else ON_THE_ROAD)
            self.do(Op.CALL, f"wait at {delivery.start}")
            self._evening(day, is_last=day == settings.days)
        return []

    def _shared_routines(self) -> None:
        with self.routine("press"):
            self.wait(*KEYS)
            self.note(ON_THE_ROAD)
            self.do(Op.ADD, PRESSES, 1)
        for button, arm in ARMS.items():
            with self.routine(f"flood {button}"):
                for x, y in arm:
                    self.draw(art.TILES["water"][0], 2 * x, 2 * y, GROUND_LAYER)
                self._stand(CROSSING, button.lower())
                self._status(phrases.WASHED_OUT)

    def _place(self, region: Region, place: int, corners: list[Corner]) -> None:
        """Write a place. Play goes from one to the next, and returns to the day when that ends."""
        roads = region.roads[place]
        group, number = region.map(place)
        with self.routine(f"show {place}"):
            # The oracle's position is the place alone, so the hero is drawn apart from it.
            self.do(Op.ENTER, group | number << 8, 0, *CROSSING, 0)
            self.draw(_ground(frozenset(roads)), 0, 0, GROUND_LAYER)
            for corner, cell in zip(corners, art.CORNERS, strict=True):
                self._corner(corner, cell)
            self._status(phrases.DELIVER_TO)
        self.label(f"wait at {place}")
        with self.when(PRESSES, ACTIONS_A_DAY):
            self.do(Op.END)
        self.do(Op.CALL, "press")
        for button, there in roads.items():
            with self.when(Status.PRESSED, KEYS[button]):
                if lost_on := region.washed_out_on(place, there):
                    with self.when(Status.DAY, lost_on, len(region.deliveries)):
                        self.do(Op.CALL, f"flood {button}")
                        self.do(Op.JUMP, f"wait at {place}")
                back = region.way_back(place, there)
                self.do(Op.CALL, f"show {there}")
                self._stand(ARMS[back][1], FACING_IN[back])
                with self.when(GOAL, there):
                    self.do(Op.SET, PRESSES, 0)  # which tells the evening of the delivery
                    self.do(Op.END)
                self.do(Op.JUMP, f"wait at {there}")
        self.do(Op.JUMP, f"wait at {place}")

    def _morning(self, day: int, days: int, postcard: Corner) -> None:
        self.do(Op.SET, Status.DAY, day)
        self.do(Op.SET, PRESSES, 0)
        self.screen("overworld")
        self._panel(phrases.DAY_OF.format(day=day, days=days))
        self.draw(art.BLANK_POSTCARD, PANEL_WIDTH, BOX_ROW, GROUND_LAYER)
        self._corner(postcard, art.POSTCARD)

    def _evening(self, day: int, is_last: bool) -> None:
        prompt = phrases.THE_END if is_last else phrases.SLEEP
        self._panel(phrases.TOO_LATE, prompt)
        with self.when(PRESSES, 0):
            self.do(Op.FLAG, world.FIRST_HIT + day)
            self._panel(phrases.DELIVERED, prompt)
        self.do(Op.SET, Status.DAY, 0)
        self.screen("dialog")
        if is_last:
            self.do(Op.FLAG, world.FINISHED)
            self.label("rest")
        self.wait(*KEYS)
        if is_last:
            self.do(Op.JUMP, "rest")
        self.do(Op.FADE, 1)

    def _corner(self, corner: Corner, cell: art.Point) -> None:
        for thing, spot in zip(corner, art.things_at(cell), strict=True):
            self.draw(art.SCENERY[thing], *spot)

    def _stand(self, spot: art.Point, facing: str) -> None:
        self.stand(HERO, "hero", spot, facing=facing)

    def _panel(self, *lines: str) -> None:
        self.draw(script.panel([*lines], PANEL_WIDTH), 0, BOX_ROW, BOX_LAYER)

    def _status(self, text: str) -> None:
        """Write the panel's second line."""
        self.draw(script.panel([" ", text], PANEL_WIDTH)[3 * art.CELL :], 0, BOX_ROW + 3, BOX_LAYER)


@cache
def _ground(roads: frozenset[Button]) -> art.Picture:
    """The four lawns and these roads, down to the panel."""
    cross_x, cross_y = CROSSING
    rows = range(BOX_ROW // 2)
    marks = {}
    for x, y in product(range(COLUMNS), rows):
        marks[x, y] = "." if x == cross_x or y == cross_y else ","
    for spot in [CROSSING, *chain.from_iterable(ARMS[button] for button in roads)]:
        marks[spot] = ":"
    return script.ground(
        [[world.tile_at(marks, x, y, x + y) for x in range(COLUMNS)] for y in rows]
    )
