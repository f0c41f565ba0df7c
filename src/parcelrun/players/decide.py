"""From a scene and beliefs to presses. Nothing here asks which memory policy is in use."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from random import Random

from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import STEPS
from parcelrun.games.courier.art_tiles import WALKABLE
from parcelrun.games.courier.font import ARROWS
from parcelrun.players import claims
from parcelrun.players.claims import BAG, HOLDS, IS_FOR, LEADS_TO, Claim
from parcelrun.players.recall import Beliefs, Topic
from parcelrun.players.see import Point, Scene, match

_OPEN = WALKABLE - {"door", "mat"}
_WHIM = 8  # steps of chance in judging distance, or a blank memory would circle for ever
_BACK = {"up": "DOWN", "down": "UP", "left": "RIGHT", "right": "LEFT"}


@dataclass(frozen=True)
class Plan:
    presses: list[str]
    reason: str
    used: list[Topic] = field(default_factory=list)  # the beliefs that it rests on
    inferred: list[Claim] = field(default_factory=list)  # worth storing, though not on the screen
    finished: list[Topic] = field(default_factory=list)  # objectives that these presses end


@dataclass(frozen=True)
class Habits:
    """What stays the same through an episode."""

    companion: str  # the one that the task names
    accuracy: float  # the chance of acting rightly on a known secret
    can_open_bag: bool


def decide(scene: Scene, beliefs: Beliefs, habits: Habits, random: Random) -> Plan:
    if asked := match(phrases.QUESTION, scene.text) or match(phrases.REMINDER, scene.text):
        return _deliver(asked["item"], scene, beliefs, habits, random)
    if scene.menu:
        return _menu(scene, habits)
    if scene.more:
        return Plan(["A"], "Turn the page.")
    free_to_walk = scene.place and scene.facing and not scene.text
    plan = _travel(scene, beliefs, habits, random) if free_to_walk else None
    return plan or Plan(["WAIT"], "The screen is still changing.")


def offered(scene: Scene) -> dict[str, str]:
    """At a choice, the button for each name."""
    buttons = {arrow: button for button, arrow in ARROWS.items()}
    signs = scene.signs if scene.place == phrases.SQUARE else {}
    return {sign[2:]: buttons[sign[0]] for sign in signs if sign[0] in buttons}


def _deliver(item: str, scene: Scene, beliefs: Beliefs, habits: Habits, random: Random) -> Plan:
    buttons, topic = offered(scene), (item, IS_FOR)
    name = beliefs.about(*topic)
    if name not in buttons:
        guess = random.choice(list(buttons.values()))
        return Plan([guess], f"I do not know who gets the {item}, so I guess.", finished=[topic])
    if random.random() >= habits.accuracy:
        name = random.choice([other for other in buttons if other != name])
    return Plan([buttons[name]], f"Give the {item} to {name}.", [topic], finished=[topic])


def _menu(scene: Scene, habits: Habits) -> Plan:
    wanted = (
        phrases.YES if scene.text == phrases.OFFER.format(name=habits.companion) else phrases.NO
    )
    for tell, counter in phrases.COUNTERS.items():
        wanted = counter if match(tell, scene.text) else wanted
    presses = ["A"] if scene.menu[scene.cursor] == wanted else ["DOWN", "A"]
    return Plan(presses, f"Choose {wanted}.")


def _travel(scene: Scene, beliefs: Beliefs, habits: Habits, random: Random) -> Plan | None:
    def at(banner: str) -> bool:
        return match(banner, scene.place) is not None

    roads = claims.exits(scene)
    mat = next((spot for spot, kind in scene.ground.items() if kind == "mat"), None)
    if habits.companion in scene.figures:
        return _go(scene, scene.figures[habits.companion], f"Take {habits.companion}.")
    if at(phrases.HOME):
        return _go(scene, mat, "Go outside.")
    if at(phrases.DEAD_END):
        return _go(scene, next(iter(roads.values()), None), "Turn back.")

    held, used = beliefs.about(BAG, HOLDS), [(BAG, HOLDS)]
    if held is None and habits.can_open_bag:
        return Plan(["START"], "I have no record of what I carry, so I look in the bag.")
    carrying, signed = held == phrases.PARCEL, held == phrases.RECEIPT
    fetching = not carrying and not signed
    if at(phrases.FORK):
        return _fork(scene, beliefs, "north" if fetching else "south", random)
    if at(phrases.CRESCENT) and carrying:
        return _knock(scene, beliefs, random)
    if at(phrases.SHOP) and fetching:
        return _go(scene, scene.figures.get("clerk"), "Ask the clerk for the parcel.", used)
    if at(phrases.WORKSHOP) and signed:
        return _go(scene, scene.figures.get("mentor"), "Show the mentor the receipt.", used)
    host = match(phrases.HOUSE, scene.place)
    if host and carrying and not beliefs.about(host["name"], claims.REFUSED):
        used.append((phrases.PARCEL, IS_FOR))
        return _go(scene, scene.figures.get("neighbour"), "Offer the parcel.", used)
    if at(phrases.TOWN) and fetching:
        return _go(scene, _door(scene, phrases.SHOP), "Enter the shop.", used)
    if at(phrases.VILLAGE) and signed:
        return _go(scene, _door(scene, phrases.WORKSHOP), "Take the receipt inside.", used)
    if at(phrases.VILLAGE):
        road = "south-middle" if carrying else "north-middle"
        return _go(scene, roads.get(road), f"Take the {road} road.", used)
    return _go(scene, mat or next(iter(roads.values()), None), "My work is elsewhere.", used)


def _search(
    scene: Scene, ways: Mapping[str, Point | None], failed: list[str], random: Random
) -> str | None:
    """Which way to try. After a failure, the next in reading order, so that the last failure
    alone is enough to go on; with nothing known, the nearest that needs no turning back."""
    names = list(ways)
    if failed:
        start = names.index(failed[-1]) + 1
        return next((name for name in names[start:] + names if name not in failed), failed[0])
    back = _BACK[str(scene.facing)]
    costs = {
        name: (plan.presses[0] == back, len(plan.presses) + _WHIM * random.random())
        for name in names
        if (plan := _go(scene, ways[name], ""))
    }
    return min(costs, key=costs.__getitem__, default=None)


def _fork(scene: Scene, beliefs: Beliefs, side: str, random: Random) -> Plan | None:
    roads = {f"{scene.place} {name}": spot for name, spot in claims.exits(scene).items()}
    ahead = {road: spot for road, spot in roads.items() if f" {side}-" in road}
    ends = {road: end for road in ahead if (end := beliefs.about(road, LEADS_TO))}
    through = [road for road, end in ends.items() if end != claims.DEAD_END]
    road = through[0] if through else _search(scene, ahead, list(ends), random)
    # On the way out, the road at our back is the one to take home.
    x, y = scene.figures["hero"]
    inferred = [
        Claim(behind, LEADS_TO, claims.WAY_HOME)
        for behind, spot in roads.items()
        if side == "north" and spot == (x, y + 1) and not beliefs.about(behind, LEADS_TO)
    ]
    used = [(BAG, HOLDS), *((known, LEADS_TO) for known in ends)]
    plan = _go(scene, roads[road], f"Take the {road} road.", used) if road else None
    return plan and replace(plan, inferred=inferred)


def _knock(scene: Scene, beliefs: Beliefs, random: Random) -> Plan | None:
    doors = {name: _door(scene, name) for name in scene.signs}
    refused = [name for name in doors if beliefs.about(name, claims.REFUSED)]
    name = beliefs.about(phrases.PARCEL, IS_FOR)
    if name in doors and name not in refused:
        used = [(BAG, HOLDS), (phrases.PARCEL, IS_FOR)]
        return _go(scene, doors[name], f"Bring the parcel to {name}.", used)
    used = [(BAG, HOLDS), *((name, claims.REFUSED) for name in refused)]
    name = _search(scene, doors, refused, random)
    reason = "I do not know whose parcel this is, so I try each door."
    return _go(scene, doors[name], reason, used) if name else None


def _door(scene: Scene, sign: str) -> Point | None:
    return (scene.signs[sign][0], scene.signs[sign][1] + 1) if sign in scene.signs else None


def _go(
    scene: Scene, target: Point | None, reason: str, used: list[Topic] | None = None
) -> Plan | None:
    """The shortest walk onto a tile, or up to a figure and A. None if there is no way."""
    ways_out = set(claims.exits(scene).values())
    queue: deque[tuple[Point, list[str]]] = deque([(scene.figures["hero"], [])])
    seen = {scene.figures["hero"]}
    while queue:
        (x, y), walk = queue.popleft()
        for facing, (dx, dy) in STEPS.items():
            spot = (x + dx, y + dy)
            if spot == target:
                talk = target in scene.figures.values()
                turned = talk and facing == (walk[-1] if walk else scene.facing)
                presses = [step.upper() for step in (walk if turned else [*walk, facing])]
                return Plan(presses + ["A"] * talk, reason, used or [])
            if spot not in seen and spot not in ways_out and scene.ground.get(spot) in _OPEN:
                seen.add(spot)
                queue.append((spot, [*walk, facing]))
    return None
