"""How the reader plays `parcel` and `errands`: from beliefs to presses and a reply.

The presses never depend on which memory is in use. The reply keeps whatever that memory lets it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import ARROWS, STEPS, WALKABLE, Point
from parcelrun.graphs import ways_from
from parcelrun.memory.facts import MAX_OPERATIONS
from parcelrun.players.beliefs import (
    BAG,
    DEAD_END,
    DONE,
    HOLDS,
    IS,
    IS_FOR,
    LEADS_TO,
    REFUSED,
    STORY,
    TO_DO,
    WAY_HOME,
    Beliefs,
    Claim,
    Topic,
)
from parcelrun.players.player import Form, ReplyJson
from parcelrun.players.see import Sight, match

MAX_LANDMARKS = 8
MAX_GOAL = 400  # characters
AIM = "Go on with the task."
BUTTONS = {arrow: button for button, arrow in ARROWS.items()}
OPEN = WALKABLE - {"door", "mat"}
WHIM = 8  # steps of chance in judging distance, or a blank memory would circle for ever
BACK = {"up": "DOWN", "down": "UP", "left": "RIGHT", "right": "LEFT"}


@dataclass(frozen=True)
class Intent:
    """What the reader means to press, and why."""

    presses: list[str]
    reason: str
    used: list[Topic] = field(default_factory=list)  # the beliefs that it rests on
    inferred: list[Claim] = field(default_factory=list)  # worth storing, though not on the screen
    finished: list[Topic] = field(default_factory=list)  # objectives that these presses end


@dataclass(frozen=True)
class Habits:
    """What stays the same through a trial."""

    companion: str  # the one that the task names
    accuracy: float  # the chance of acting rightly on a known target fact
    can_open_bag: bool


def decide(sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
    """Choose the presses for this screen."""
    asked = match(phrases.QUESTION, sight.text) or match(phrases.REMINDER, sight.text)
    if asked:
        return _deliver(asked["item"], sight, beliefs, habits, random)
    if sight.menu:
        return _menu(sight, habits)
    if sight.more:
        return Intent(["A"], "Turn the page.")
    free_to_walk = sight.place and sight.facing and not sight.text
    intent = _travel(sight, beliefs, habits, random) if free_to_walk else None
    return intent or Intent(["WAIT"], "The screen is still changing.")


def offered(sight: Sight) -> dict[str, str]:
    """At a choice, the button for each name."""
    names = {}
    for sign in sight.signs:
        arrow, _, name = sign.partition(" ")
        if sight.place == phrases.SQUARE and arrow in BUTTONS:
            names[name] = BUTTONS[arrow]
    return names


def _deliver(item: str, sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent:
    """At a choice, give the item to the person remembered, or guess."""
    buttons = offered(sight)
    topic = (item, IS_FOR)
    name = beliefs.about(*topic)
    if name not in buttons:
        guess = random.choice(list(buttons.values()))
        return Intent([guess], f"I do not know who gets the {item}, so I guess.", finished=[topic])
    if random.random() >= habits.accuracy:
        name = random.choice([other for other in buttons if other != name])
    return Intent([buttons[name]], f"Give the {item} to {name}.", [topic], finished=[topic])


def _menu(sight: Sight, habits: Habits) -> Intent:
    """Take the companion that the task names, or counter the foe's move in a duel."""
    wanted = phrases.NO
    if sight.text == phrases.OFFER.format(name=habits.companion):
        wanted = phrases.YES
    for tell, counter in phrases.COUNTERS.items():
        if match(tell, sight.text):
            wanted = counter
    presses = ["A"] if sight.menu[sight.cursor] == wanted else ["DOWN", "A"]
    return Intent(presses, f"Choose {wanted}.")


def _travel(sight: Sight, beliefs: Beliefs, habits: Habits, random: Random) -> Intent | None:
    """Walk towards the next thing to do in `parcel`. None if there is no way."""

    def at(banner: str) -> bool:
        return match(banner, sight.place) is not None

    any_road = next(iter(sight.exits.values()), None)
    mat = next((spot for spot, kind in sight.ground.items() if kind == "mat"), None)
    if habits.companion in sight.figures:
        return _go(sight, sight.figures[habits.companion], f"Take {habits.companion}.")
    if at(phrases.HOME):
        return _go(sight, mat, "Go outside.")
    if at(phrases.DEAD_END):
        return _go(sight, any_road, "Turn back.")

    held = beliefs.about(BAG, HOLDS)
    used = [(BAG, HOLDS)]
    if held is None and habits.can_open_bag:
        return Intent(["START"], "I have no record of what I carry, so I look in the bag.")
    carrying = held == phrases.PARCEL
    signed = held == phrases.RECEIPT
    fetching = not carrying and not signed
    if at(phrases.FORK):
        return _fork(sight, beliefs, "north" if fetching else "south", random)
    if at(phrases.CRESCENT) and carrying:
        return _knock(sight, beliefs, random)
    if at(phrases.SHOP) and fetching:
        return _go(sight, sight.figures.get("clerk"), "Ask the clerk for the parcel.", used)
    if at(phrases.WORKSHOP) and signed:
        return _go(sight, sight.figures.get("mentor"), "Show the mentor the receipt.", used)
    host = match(phrases.HOUSE, sight.place)
    if host and carrying and not beliefs.about(host["name"], REFUSED):
        used.append((phrases.PARCEL, IS_FOR))
        return _go(sight, sight.figures.get("neighbour"), "Offer the parcel.", used)
    if at(phrases.TOWN) and fetching:
        return _go(sight, _door(sight, phrases.SHOP), "Enter the shop.", used)
    if at(phrases.VILLAGE) and signed:
        return _go(sight, _door(sight, phrases.WORKSHOP), "Take the receipt inside.", used)
    if at(phrases.VILLAGE):
        road = "south-middle" if carrying else "north-middle"
        return _go(sight, sight.exits.get(road), f"Take the {road} road.", used)
    return _go(sight, mat or any_road, "My work is elsewhere.", used)


def _search(
    sight: Sight, ways: Mapping[str, Point | None], failed: list[str], random: Random
) -> str | None:
    """Which way to try. After a failure, the next in reading order, so that the last failure
    alone is enough to go on; with nothing known, the nearest that needs no turning back."""
    names = list(ways)
    if failed:
        start = names.index(failed[-1]) + 1
        return next((name for name in names[start:] + names if name not in failed), failed[0])
    back = BACK[str(sight.facing)]
    costs = {}
    for name in names:
        walk = _go(sight, ways[name], "")
        if walk:
            turns_back = walk.presses[0] == back
            costs[name] = (turns_back, len(walk.presses) + WHIM * random.random())
    return min(costs, key=costs.__getitem__, default=None)


def _fork(sight: Sight, beliefs: Beliefs, side: str, random: Random) -> Intent | None:
    """Take the road on this side that is known to lead on, or search for it."""
    roads = {f"{sight.place} {name}": spot for name, spot in sight.exits.items()}
    ahead = {road: spot for road, spot in roads.items() if f" {side}-" in road}
    known = [road for road in ahead if beliefs.about(road, LEADS_TO)]
    through = [road for road in known if beliefs.about(road, LEADS_TO) != DEAD_END]
    road = through[0] if through else _search(sight, ahead, known, random)
    if road is None:
        return None
    used = [(BAG, HOLDS)] + [(tried, LEADS_TO) for tried in known]
    intent = _go(sight, roads[road], f"Take the {road} road.", used)
    if intent is None or side == "south":
        return intent
    # On the way out, the road at our back is the one to take home.
    x, y = sight.figures["hero"]
    inferred = []
    for behind, spot in roads.items():
        if spot == (x, y + 1) and not beliefs.about(behind, LEADS_TO):
            inferred.append(Claim(behind, LEADS_TO, WAY_HOME))
    return replace(intent, inferred=inferred)


def _knock(sight: Sight, beliefs: Beliefs, random: Random) -> Intent | None:
    """In the Crescent, go to the door of the person remembered, or try each."""
    doors = {name: _door(sight, name) for name in sight.signs}
    refused = [name for name in doors if beliefs.about(name, REFUSED)]
    name = beliefs.about(phrases.PARCEL, IS_FOR)
    if name in doors and name not in refused:
        used = [(BAG, HOLDS), (phrases.PARCEL, IS_FOR)]
        return _go(sight, doors[name], f"Bring the parcel to {name}.", used)
    used = [(BAG, HOLDS), *((name, REFUSED) for name in refused)]
    name = _search(sight, doors, refused, random)
    reason = "I do not know whose parcel this is, so I try each door."
    return _go(sight, doors[name], reason, used) if name else None


def _door(sight: Sight, sign: str) -> Point | None:
    """The spot of the door under this sign, if the sign is on the screen."""
    if sign not in sight.signs:
        return None
    x, y = sight.signs[sign]
    return x, y + 1


def _go(
    sight: Sight, target: Point | None, reason: str, used: list[Topic] | None = None
) -> Intent | None:
    """The shortest walk onto a tile, or up to a figure and A. None if there is no way."""

    def open_steps(spot: Point) -> dict[str, Point]:
        steps = {}
        for facing, end in _beside(spot).items():
            # To cross an exit would leave the map.
            if sight.ground.get(end) in OPEN and end not in sight.exits.values():
                steps[facing] = end
        return steps

    for spot, walk in ways_from(sight.figures["hero"], open_steps):
        for facing, end in _beside(spot).items():
            if end == target:
                return Intent(_presses(sight, walk, facing, end), reason, used or [])
    return None


def _beside(spot: Point) -> dict[str, Point]:
    """The tile that lies each way from this one."""
    x, y = spot
    return {facing: (x + dx, y + dy) for facing, (dx, dy) in STEPS.items()}


def _presses(sight: Sight, walk: list[str], facing: str, target: Point) -> list[str]:
    """The presses for a walk that ends beside the target, which then lies towards `facing`."""
    presses = [step.upper() for step in walk]
    if target not in sight.figures.values():
        return [*presses, facing.upper()]
    facing_on_arrival = walk[-1] if walk else sight.facing
    if facing_on_arrival != facing:
        presses.append(facing.upper())
    return [*presses, "A"]


def reply(
    sight: Sight, noticed: list[Claim], beliefs: Beliefs, intent: Intent, form: Form
) -> ReplyJson:
    """The reply to a decision. `observation` comes from the screen alone."""
    done = [id for id in STORY[: beliefs.story_done] if id in form.milestones]
    presses = [press if press in form.buttons else form.buttons[0] for press in intent.presses]
    figures = [name for name in sight.figures if name != "hero"]
    landmarks = [*map(str, noticed), *(figures or sight.exits)]
    answer = observed(sight, form, _screen(sight), landmarks[:MAX_LANDMARKS])
    if spot := sight.figures.get("hero"):
        answer["observation"]["change"] = f"I am at {spot}, facing {sight.facing}."
    answer["goal"] = _goal(beliefs, intent)
    answer["completed_milestones"] = done
    answer |= {"reason": intent.reason, "action": presses[0]}
    if "then" in answer:
        answer["then"] = presses[1 : 1 + form.more_presses]
    if form.store == "facts":
        answer["memory"] = {
            "used": [beliefs.facts[topic].id for topic in intent.used if topic in beliefs.facts],
            "operations": list(_operations(sight, noticed, beliefs, intent))[:MAX_OPERATIONS],
        }
    elif form.store == "state":
        answer["memory"] |= _state(sight, beliefs, intent)
    elif form.store == "notes" and (kept := _still_known(beliefs, intent)):
        answer["memory"]["files"] = [{"name": "notes", "text": ". ".join(map(str, kept))}]
    return answer


def observed(sight: Sight, form: Form, screen: str, landmarks: list[str]) -> ReplyJson:
    """A reply that is blank but for its `observation`."""
    answer = form.blank()
    answer["observation"] |= {"screen": screen, "landmarks": landmarks, "place": sight.place}
    answer["observation"]["certainty"] = "high" if sight.place else "low"
    return answer


def worth_keeping(beliefs: Beliefs) -> list[Claim]:
    """Every belief, with the story's progress said once."""
    kept = [claim for claim in beliefs.claims.values() if claim.predicate != IS]
    if beliefs.story_done:
        kept.append(Claim(STORY[beliefs.story_done - 1], IS, DONE))
    return kept


def _goal(beliefs: Beliefs, intent: Intent) -> str:
    """A goal that repeats all that is still needed. If it is too long, the oldest is left out."""
    sentences = []
    for claim in [*worth_keeping(beliefs), *intent.inferred]:
        if claim.topic not in intent.finished and _is_needed(claim, beliefs):
            sentences.append(f" {claim}.")
    while len(AIM) + sum(map(len, sentences)) > MAX_GOAL:
        del sentences[0]
    return AIM + "".join(sentences)


def _is_needed(claim: Claim, beliefs: Beliefs) -> bool:
    """Whether a later decision may rest on this claim."""
    if claim.predicate in (HOLDS, IS):
        return True
    fact = beliefs.facts.get(claim.topic)
    if fact and not fact.active:
        return False
    held = beliefs.about(BAG, HOLDS)
    if held == phrases.PARCEL and claim.predicate == LEADS_TO:
        return " south-" in claim.subject
    return held not in (phrases.RECEIPT, phrases.BADGE)


def _screen(sight: Sight) -> str:
    if sight.place == phrases.DUEL:
        return "battle"
    if sight.menu or match(phrases.BAG, sight.text) or offered(sight):
        return "menu"
    if sight.text:
        return "dialog"
    if sight.place:
        return "overworld"
    return "unknown"


def _operations(
    sight: Sight, noticed: list[Claim], beliefs: Beliefs, intent: Intent
) -> Iterator[dict[str, Any]]:
    """The operations that bring the `facts` store up to date."""
    evidence = " ".join(sight.text.split()) or f"The banner says {sight.place}."
    done = STORY[: beliefs.story_done]
    finished = [*intent.finished, *((id, IS) for id in done)]
    if "parcel_delivered" in done:
        finished.append((phrases.PARCEL, IS_FOR))
    for topic in finished:
        fact = beliefs.facts.get(topic)
        if fact and fact.active:
            yield fact.claim.operation("complete", _kind(fact.claim), evidence, fact.id)

    news = [claim for claim in [*noticed, *intent.inferred] if claim.predicate != IS]
    to_do = STORY[len(done) :]
    if to_do and (done or sight.place == phrases.HOME):
        news.append(Claim(to_do[0], IS, TO_DO))
    for claim in news:
        fact = beliefs.facts.get(claim.topic)
        if claim.topic in finished or (fact and fact.claim == claim):
            continue
        if fact and fact.active:
            yield claim.operation("supersede", _kind(claim), evidence, fact.id)
        else:
            yield claim.operation("add", _kind(claim), evidence)


def _kind(claim: Claim) -> str:
    if claim.object == DEAD_END or claim.predicate == REFUSED:
        return "warning"
    return {HOLDS: "inventory", LEADS_TO: "location"}.get(claim.predicate, "objective")


def _still_known(beliefs: Beliefs, intent: Intent) -> list[Claim]:
    """All that is worth keeping once these presses are made."""
    known = worth_keeping(beliefs) + intent.inferred
    return [claim for claim in known if claim.topic not in intent.finished]


def _state(sight: Sight, beliefs: Beliefs, intent: Intent) -> dict[str, Any]:
    """The fields of the `state` record that the reader fills."""
    kept = _still_known(beliefs, intent)
    return {
        "current_goal": ". ".join(str(c) for c in kept if c.predicate in (IS_FOR, HOLDS)),
        "location": {"map_label": sight.place, "local_landmarks": [], "confidence": 1},
        "last_action": intent.presses[0],
        "completed_checkpoints": [str(claim) for claim in kept if claim.predicate == IS],
        "route_memory": [
            {"from": claim.subject, "action": "tried", "result": str(claim)}
            for claim in kept
            if claim.predicate in (LEADS_TO, REFUSED)
        ],
    }
