"""A memory for `rounds` that keeps a map, and answers a lookup with the way to go.

Put this file beside a manifest, and write `memory: navigator:Navigator`.
"""

import re
from collections import deque

from parcelrun.evidence.events import Entry, MemoryChange

BUTTONS = {"U": "UP", "D": "DOWN", "L": "LEFT", "R": "RIGHT"}
SIGHT = re.compile(r"((?:[a-z]{3} ){4})((?:[UDLR][?<!] ?)+)")
INSTRUCTIONS = """A map is kept for you. Write a corner as the first letters of its three things.
In `place`, always give the corners in reading order, then each road as U, D, L or R with a mark:
< if you stand on it, ! if it is under water, and otherwise ?. So: "tph rrd ful bcm U? D< L?".
Look up that same text with " to " and the postcard's corner after it, to be told the way."""


def with_sight(store, text):
    """The map as it is once this sight is added, and the name of the place. A name is a corner."""
    corners, roads = SIGHT.search(text).groups()
    here = corners[:3]
    places = {key: entry.content for key, entry in store.items()}
    last = places.pop("last", None)

    def set_road(name, road, end):
        places[name] = {**places[name], "roads": {**places[name]["roads"], road: end}}

    marks = dict(re.findall("([UDLR])(.)", roads))
    known = places.get(here, {"corners": corners.split(), "roads": {}})
    places[here] = {**known, "roads": dict.fromkeys(marks, "?") | known["roads"]}
    has_walked = last and last["by"] in BUTTONS and last["from"] in places.keys() - {here}
    for road, mark in marks.items():
        if mark == "<" and has_walked:
            set_road(here, road, last["from"])
            set_road(last["from"], last["by"], here)
        elif mark == "!":
            there = places[here]["roads"].get(road)
            set_road(here, road, "!")
            for back, end in places.get(there, {"roads": {}})["roads"].items():
                if end == here:
                    set_road(there, back, "!")
    return places, here


class Navigator:
    instructions, part = INSTRUCTIONS, None

    def __init__(self, settings):
        pass

    def read(self, store):
        return []

    def write(self, store, turn):
        if not SIGHT.search(turn.reply.observation.place):
            unread = MemoryChange(operation="add", key="place", rejected="it is not in that form")
            return [unread, MemoryChange(operation="evict", key="last")]
        places, here = with_sight(store, turn.reply.observation.place)
        places["last"] = {"from": here, "by": turn.reply.action[0]}
        new = [key for key in places if key not in store or store[key].content != places[key]]
        return [MemoryChange(operation="set", key=k, entry=Entry(content=places[k])) for k in new]

    def search(self, store, lookup):
        if not SIGHT.search(lookup.query):
            return [Entry(content={"advice": INSTRUCTIONS})]
        places, here = with_sight(store, lookup.query)
        postcard = re.findall("[a-z]+", lookup.query)[-1]
        ways, queue = {here: []}, deque([here])
        while queue:  # breadth first; "?" stands for whatever lies down the nearest untried road
            name = queue.popleft()
            for road, end in places[name]["roads"].items():
                if end not in ways and end != "!":
                    ways[end] = [*ways[name], BUTTONS[road]]
                    queue += [end] if end in places else []
        goal = next((n for n in ways if n in places and postcard in places[n]["corners"]), "?")
        aim = "explore" if goal == "?" else "deliver"
        way = " ".join(ways.get(goal, []))
        return [Entry(content={"advice": f"Go {way} to {aim}." if way else "No way is known."})]
