"""A wall or a dead end that the agent noted, and then tried again."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from parcelrun.analysis.detectors.course import Course, Lapse, tile
from parcelrun.analysis.detectors.words import statements
from parcelrun.analysis.routes import DIRECTIONS
from parcelrun.evidence.readings import Reading

BLOCKED = re.compile(
    r"(?<!not )\b(block(ed|s|ing)|dead.?end|impassable|locked|obstruct|refused|bump|no way"
    r"|(can.?t|cannot|could.?n.t|could not|unable to) (go|move|pass|walk|enter|get))",
    re.IGNORECASE,
)
RECHECK = re.compile(
    r"re.?check|double.?check|verify|confirm|make sure|in case|(see|check|test) (if|whether|again)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Try:
    path: Hashable  # with the count of events so far that could have opened it
    step: int
    wall: bool  # otherwise a map with no other way out


@dataclass
class _Record:
    """What the agent wrote about one path."""

    unread: list[int] = field(default_factory=list)  # steps just after a try
    blocks: dict[str, int] = field(default_factory=dict)  # statement: its step


def retried_paths(course: Course) -> Iterator[Lapse]:
    """Pressing on against one wall is one event; each entry into a dead end is another."""
    tries = _tries(course)
    bumped = {attempt.step + 1 for attempt in tries if attempt.wall}
    records: dict[Hashable, _Record] = defaultdict(_Record)
    busy_until = 0
    for attempt in tries:
        step, record = attempt.step, records[attempt.path]
        for past in (past for past in record.unread if past < step):
            record.blocks |= dict.fromkeys(filter(BLOCKED.search, course.written(past)), past)
        record.unread = [past for past in record.unread if past >= step]
        if record.blocks and step >= busy_until and (lapse := _retry(course, attempt, record)):
            busy_until = max(step + 1, course.end if lapse.recovery is None else lapse.recovery)
            yield lapse
        if attempt.wall:
            record.unread.append(step + 1)
        else:  # in there, a block noted after a bump is about that wall
            inside = range(step + 1, (_back(course, attempt) or step) + 1)
            record.unread += [past for past in inside if past not in bumped]


def _retry(course: Course, attempt: _Try, record: _Record) -> Lapse | None:
    reply = course.decisions[attempt.step].reply
    if RECHECK.search(f"{reply.reason} {reply.goal}"):
        return None
    held = [
        record.blocks[s] for s in statements(course.request(attempt.step)) if s in record.blocks
    ]
    if attempt.wall and not held:  # nobody is expected to keep every wall
        return None
    what = "Walks into a wall" if attempt.wall else "Enters a dead end"
    state = "with the note in its request" if held else "the note being gone from its request"
    return Lapse(
        type="memory_use_failure" if held else "omission",
        symptom="M3" if held else None,
        prior=min(held) if held else next(iter(record.blocks.values())),
        start=attempt.step,
        recovery=_back(course, attempt),
        in_prompt=bool(held),
        note=f"{what} that it had noted, {state}; it may instead have misread where it stood.",
    )


def _back(course: Course, attempt: _Try) -> int | None:
    """The decision that moves off the wall, or the first one outside the dead end."""
    later, shown = range(attempt.step + 1, course.end + 1), course.shown
    if attempt.wall:
        stuck = tile(shown[later.start])
        return next((step - 1 for step in later if tile(shown[step]) != stuck), None)
    inside = shown[later.start].map
    return next((step for step in later if shown[step].map not in (inside, None)), None)


def _tries(course: Course) -> list[_Try]:
    events, here, bag = 0, course.shown[0].map, course.shown[0].bag
    tries: list[_Try] = []
    neighbours: dict[Hashable, set[Hashable]] = defaultdict(set)
    for step, before, action in course.actions():
        after = action.reading
        if action.reached or after.battles != before.battles or after.bag not in (bag, None):
            events, bag = events + 1, after.bag
        if after.map not in (here, None):
            neighbours[after.map].add(here)
            neighbours[here].add(after.map)
            if course.shown[step + 1].map == after.map:  # or the agent never saw the place
                tries.append(_Try((events, here, after.map), step, wall=False))
            here = after.map
        elif tile(after) == tile(before) and action.button in DIRECTIONS and _walking(before):
            tries.append(_Try((events, tile(before), action.button), step, wall=True))
    return [t for t in tries if t.wall or len(neighbours[course.shown[t.step + 1].map]) == 1]


def _walking(reading: Reading) -> bool:
    return reading.screen == "overworld" and bool(reading.awaits_input and reading.map)
