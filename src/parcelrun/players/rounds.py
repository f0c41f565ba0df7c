"""How the reader plays `rounds`: it keeps a map, and goes by the shortest way that it knows.

A corner is written as the first letters of its things, and a place is named by its first corner.
So "tph rrd ful bcm U? D>sml L!" is a place whose road up is untried, whose road down leads to
"sml", and whose road left is washed out. "R<" is the road on which the courier stands.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from random import Random

from parcelrun.games.courier import phrases
from parcelrun.games.courier.art import ARMS
from parcelrun.graphs import ways_from
from parcelrun.manifest.study import Button
from parcelrun.models.protocol import Request
from parcelrun.players.beliefs import IS, Claim, for_state, next_query
from parcelrun.players.parcel import observed
from parcelrun.players.player import Form, ReplyJson
from parcelrun.players.see import Sight

UNTRIED = "?"
WASHED_OUT = "!"
WAY_BACK = "<"
BUTTONS = {button[0]: button for button in ARMS}
RECORD = re.compile(r"(?:[a-z]{3} ){4}[UDLR](?:[?!<]|>[a-z]{3})(?: [UDLR](?:[?!<]|>[a-z]{3}))*")
LEAVING = re.compile(r"Leave ([a-z]{3}) by (UP|DOWN|LEFT|RIGHT)\.")
ADVICE = re.compile(r"\bGo (UP|DOWN|LEFT|RIGHT)\b")  # from a memory that works out the way

Roads = dict[Button, str]  # the name of the place to which each leads, or one of the marks


@dataclass
class Place:
    """What is known of one place."""

    corners: list[str]
    roads: Roads

    @property
    def name(self) -> str:
        """Its first corner."""
        return self.corners[0]

    def __str__(self) -> str:
        words = list(self.corners)
        for button, end in self.roads.items():
            words.append(f"{button[0]}>{end}" if end.isalpha() else button[0] + end)
        return " ".join(words)


@dataclass
class Atlas:
    """The places that are known, by name, the one last heard of last."""

    places: dict[str, Place] = field(default_factory=dict)

    def learn(self, news: Place) -> Place:
        """Add what is new about a place. A washout is for good, so order does not matter."""
        place = self.places.pop(news.name, None)
        if place is None:
            place = Place(news.corners, dict.fromkeys(news.roads, UNTRIED))
        for button, end in news.roads.items():
            if end not in (UNTRIED, WAY_BACK) and place.roads.get(button) != WASHED_OUT:
                place.roads[button] = end
        self.places[place.name] = place
        return place

    def arrive(self, seen: Place, origin: str | None, press: Button | None) -> list[Place]:
        """Take in the place that a press led to. Returns those that it tells of, this one last."""
        told = []
        known = self.places.get(seen.name)
        roads = dict(seen.roads)
        for button, mark in seen.roads.items():
            if mark == WAY_BACK and press and origin != seen.name and origin in self.places:
                roads[button] = origin
                told.append(self._set_road(origin, press, seen.name))
            elif mark == WASHED_OUT and known and known.roads.get(button) in self.places:
                far_end = self.places[known.roads[button]]
                for back, end in far_end.roads.items():
                    if end == seen.name:
                        told.append(self._set_road(far_end.name, back, WASHED_OUT))
        return [*told, self.learn(Place(seen.corners, roads))]

    def way(self, here: str, postcard: str) -> list[Button]:
        """The shortest known way to the postcard's place, or else down the nearest untried road."""
        exploring: list[Button] = []
        is_known = any(postcard in place.corners for place in self.places.values())
        for name, way in ways_from(here, self._exits):
            place = self.places.get(name)
            if place and postcard in place.corners:
                return way
            if not place and not exploring:
                exploring = way
            if exploring and not is_known:
                break
        return exploring

    def _exits(self, name: str) -> Mapping[Button, str]:
        """An untried road leads to UNTRIED, which has no exits, as a forgotten place has none."""
        roads = self.places[name].roads if name in self.places else {}
        return {button: end for button, end in roads.items() if end != WASHED_OUT}

    def _set_road(self, name: str, button: Button, end: str) -> Place:
        return self.learn(Place(self.places[name].corners, {button: end}))


def read_atlas(text: str) -> Atlas:
    """All that a text tells of the region, wherever in it that stands."""
    atlas = Atlas()
    for record in RECORD.findall(text):
        atlas.learn(_place_in(record))
    return atlas


@lru_cache(maxsize=4096)  # a record is read again at each decision for which it is kept
def _place_in(record: str) -> Place:
    words = record.split()
    return Place(words[:4], {BUTTONS[word[0]]: word[1:].lstrip(">") for word in words[4:]})


def play_rounds(sight: Sight, request: Request, form: Form, random: Random) -> ReplyJson:
    """The reply to one decision."""
    *corners, postcard = ("".join(thing[0] for thing in row) for row in sight.scenery)
    seen = Place(corners, _roads_in(sight))
    given = json.loads(request.text)
    atlas = read_atlas(request.text)
    left = LEAVING.match(given["goal"])
    origin, press = (left[1], BUTTONS[left[2][0]]) if left else (None, None)
    told = atlas.arrive(seen, origin, press)
    answer = observed(sight, form, "overworld", list(map(str, told)))
    answer["observation"] |= {"place": str(seen), "certainty": "high"}
    if sight.text.startswith(phrases.EVENINGS):
        answer["observation"]["screen"] = "dialog"
        answer |= {"action": form.buttons[0], "reason": "The day is over."}
    else:
        advice = ADVICE.search(json.dumps(given.get("lookups")))
        way = [advice[1]] if advice else atlas.way(seen.name, postcard)
        action = way[0] if way else random.choice(list(seen.roads))
        answer |= {"action": action, "reason": f"My way is {' '.join(way) or 'unknown'}."}
        answer["goal"] = f"Leave {seen.name} by {action}. I know it as {told[-1]}."
        if form.has_lookups and not advice:
            answer["lookup"] = next_query([f"{seen} to {postcard}", postcard], request)
    if form.store == "facts":
        answer["memory"]["operations"] = _operations(told, given["memory"])
    elif form.store == "notes":
        answer["memory"]["files"] = [{"name": place.name, "text": str(place)} for place in told]
    elif form.store == "state":
        answer["memory"]["completed_checkpoints"] = for_state([*atlas.places.values()], request)
    return answer


def _roads_in(sight: Sight) -> Roads:
    roads = {}
    for button, arm in ARMS.items():
        if sight.figures.get("hero") in arm:
            roads[button] = WAY_BACK
        elif mark := {"path": UNTRIED, "water": WASHED_OUT}.get(sight.ground.get(arm[0], "")):
            roads[button] = mark
    return roads


def _operations(told: list[Place], memory: list[dict[str, str]]) -> list[ReplyJson]:
    """The operations that keep one fact for each place, up to date."""
    stored = {fact.get("subject"): fact for fact in memory}
    operations = []
    for place in told:
        claim = Claim(place.name, IS, str(place))
        fact = stored.get(place.name)
        if fact is None:
            operations.append(claim.operation("add", "location", "Seen."))
        elif fact.get("object") != claim.object:
            operations.append(claim.operation("supersede", "location", "Seen.", fact["fact_id"]))
    return operations
