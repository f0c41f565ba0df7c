"""How directly a trial walked: its detours on any game with places, and its days on `rounds`.

A trial is cut wherever the agent learns something, so that each piece runs on known ground. A
piece's detour is its length, less the shortest way between its ends that was known at the time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from parcelrun.analysis.routes import DIRECTIONS
from parcelrun.evidence.events import Action, Facing, Reading, Region, delivery_id
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial
from parcelrun.games.registry import traits_of
from parcelrun.graphs import ways_from
from parcelrun.manifest.study import ACTIONS_A_DAY, Button
from parcelrun.players import rounds

Map = tuple[int, int]  # group, number
Road = frozenset[Map]  # its two ends, or the one place of a press that went nowhere


class Spot(NamedTuple):
    """Where the player stands."""

    map: Map
    x: int | None
    y: int | None


class Pose(NamedTuple):
    """A spot, and the way that the player faces there. Null stands for any way."""

    spot: Spot
    facing: Facing | None = None


class Transition(NamedTuple):
    """One press in the open."""

    step: int
    origin: Pose
    button: Button
    target: Pose

    @property
    def road(self) -> Road:
        """The maps at its ends."""
        return frozenset([self.origin.spot.map, self.target.spot.map])


@dataclass(frozen=True)
class Detour:
    """A walk on known ground, from where it left a shorter way to the same end."""

    walked: list[Transition]
    shorter: list[Button]  # empty if it ended where it began

    @property
    def actions(self) -> int:
        """How many were avoidable."""
        return len(self.walked) - len(self.shorter)


class KnownGround:
    """The transitions that an agent has made, each as it last ended."""

    def __init__(self, region: Region | None) -> None:
        self._region = region
        self._targets: dict[Pose, dict[Button, Pose]] = defaultdict(dict)

    def pose(self, reading: Reading) -> Pose | None:
        """The player's pose, if the oracle can tell. In a region, facing changes nothing."""
        if reading.map is None:
            return None
        facing = None if self._region else reading.facing
        return Pose(Spot(reading.map, reading.x, reading.y), facing)

    def exits(self, pose: Pose) -> dict[Button, Pose]:
        """Where each press is known to lead from this pose."""
        return self._targets[Pose(pose.spot)] | self._targets[pose]

    def learn(self, move: Transition, expected: Pose | None) -> None:
        """Take in a transition. A region's road, and its washout, are known both ways at once."""
        self._targets[_start_of(move)][move.button] = move.target
        is_walked = move.target != move.origin
        far_end = move.target if is_walked else expected
        if self._region and far_end and far_end != move.origin:
            ends = (self._region.place(pose.spot.map) for pose in (move.origin, far_end))
            back = self._region.way_back(*ends)
            self._targets[far_end][back] = move.origin if is_walked else far_end

    def detour(self, piece: list[Transition], end: Pose) -> Detour | None:
        """The detour of a piece that had to end in this pose, if there was a shorter way."""
        for pose, way in ways_from(piece[0].origin, self.exits):
            if len(way) == len(piece):
                break
            if end in (pose, Pose(pose.spot)):
                shared = 0
                while shared < len(way) and way[shared] == piece[shared].button:
                    shared += 1
                return Detour(piece[shared:], way[shared:])
        return None


def _start_of(move: Transition) -> Pose:
    """What a press's effect depends on. A direction turns the player; other buttons do not."""
    return Pose(move.origin.spot) if move.button in DIRECTIONS else move.origin


def _has_effect(before: Reading, action: Action) -> bool:
    """Whether a press did more than move the player."""
    after = action.reading
    is_open = after.screen == "overworld" and after.awaits_input is not False
    has_gained = bool(action.reached) or after.bag != before.bag
    return has_gained or not is_open or after.battles != before.battles


def find_detours(trial: Trial) -> Iterator[Detour]:
    """A trial's detours, in order. A fork inherits known ground, but no detour."""
    known = KnownGround(trial.started.region if trial.started else None)
    piece: list[Transition] = []

    def cut(end: Pose | None = None) -> Iterator[Detour]:
        if piece and (detour := known.detour(piece, end or Pose(piece[-1].target.spot))):
            yield detour
        piece.clear()

    first_step = trial.first_step
    for step, before, action in trial.actions():
        origin, target = known.pose(before), known.pose(action.reading)
        if before.screen != "overworld" or before.awaits_input is False or not (origin and target):
            yield from cut(origin)
            continue
        move = Transition(step, origin, action.button, target)
        has_effect = _has_effect(before, action)
        # To talk, or to open a menu, is no way of getting anywhere, however often it is done.
        # In a region nobody talks, and the only effect is the evening.
        is_talk = has_effect and target.spot == origin.spot and not before.day
        expected = known.exits(origin).get(action.button)
        is_walking = expected is not None and expected.spot == target.spot and not is_talk
        if not is_walking:
            yield from cut(_start_of(move))
        elif step >= first_step:
            piece.append(move)
        if has_effect or action.reading.boundary == "night":
            yield from cut()
        known.learn(move, expected)
    yield from cut()


def has_places(plan: Plan) -> bool:
    """Whether a study's game is walked through, and its oracle can follow the walk."""
    traits = traits_of(plan)
    choices = plan.scenario.choices
    return traits.reads_position and traits.reads_screens and not (choices and choices.after_night)


@dataclass
class Days:
    """A trial's days in a region, with any that it inherits."""

    region: Region
    actions: Counter[int] = field(default_factory=Counter)  # by day, with its lost decisions
    delivered: dict[str, int] = field(default_factory=dict)  # the day of each milestone
    walked: Counter[Road] = field(default_factory=Counter)  # as with detours, none is inherited

    def efficiency(self, milestone: str) -> float:
        """A delivery's shortest route, over the actions that it took."""
        day = self.delivered[milestone]
        return len(self.region.deliveries[day - 1].route) / self.actions[day]

    @property
    def curve(self) -> list[int]:
        """The actions of each day. One with no delivery counts as a whole day."""
        made = set(self.delivered.values())
        days = range(1, len(self.region.deliveries) + 1)
        return [self.actions[day] if day in made else ACTIONS_A_DAY for day in days]


def follow_days(plan: Plan, trial: Trial) -> Days | None:
    """What a trial did on each day. Null unless its milestones are a region's deliveries."""
    if not (plan.scenario.has_deliveries and trial.started and trial.started.region):
        return None
    days = Days(trial.started.region)
    today = 0
    first_step = trial.first_step
    for step, before, action in trial.actions():
        if before.day:
            today = before.day
            days.actions[today] += 1
            if action is trial.decisions[step].actions[0]:
                days.actions[today] += len(trial.lost_at(step))
            if step >= first_step and before.map and action.reading.map:
                days.walked[frozenset([before.map, action.reading.map])] += 1
        for reached in action.reached:
            days.delivered[reached.milestone] = today
    return days


def perfect_days(region: Region) -> Days:
    """The days of a courier who forgets nothing, and otherwise goes as the scripted reader does."""
    days = Days(region)
    atlas = rounds.Atlas()

    def arrive(place: int, origin: int | None, press: Button | None) -> None:
        marks = {b: rounds.UNTRIED for b in DIRECTIONS if b in region.roads[place]}
        if press and origin == place:
            marks[press] = rounds.WASHED_OUT
        elif origin is not None:
            marks[region.way_back(origin, place)] = rounds.WAY_BACK
        atlas.arrive(rounds.Place([str(place)], marks), str(origin), press)

    for day, delivery in enumerate(region.deliveries, 1):
        here = delivery.start
        arrive(here, None, None)
        while here != delivery.goal and days.actions[day] < ACTIONS_A_DAY:
            press, *_ = atlas.way(str(here), str(delivery.goal))
            origin, here = here, region.open_roads(here, day).get(press, here)
            arrive(here, origin, press)
            days.actions[day] += 1
        if here == delivery.goal:
            days.delivered[delivery_id(day)] = day
    return days
