"""Repeated routes: a run of transitions that recurs with no progress in between.

It works one action at a time, in constant time each, so the live loop stop uses it too.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from parcelrun.evidence.events import Action, Reading
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.study import Button

DIRECTIONS: tuple[Button, ...] = ("UP", "DOWN", "LEFT", "RIGHT")
LOOP_COUNT = 3


@dataclass
class Repeat:
    """A stretch of presses that walks an earlier route again."""

    start: int  # the first and last repeated action, counted from 0
    end: int
    length: int  # transitions in the segment that recurs
    count: int  # times it was walked, the first included
    certain: bool  # false if found by equal frames, with no coordinates
    exit_action: Button | None = None  # the next press; null if the trial ended here


@dataclass(slots=True)
class _Segment:
    """A run of transitions that has been walked."""

    last: int  # position of the last transition of its latest walk
    count: int = 1


class RouteWatcher:
    """Finds the repeats in a trial, as it is fed each press."""

    def __init__(self, threshold: int, reading: Reading, frame: str) -> None:
        self.repeats: list[Repeat] = []
        self.repeated: set[int] = set()  # actions
        self.looping = False  # one segment was walked three times
        self._threshold = threshold
        self._reading = reading
        self._frame = frame
        self._bag = reading.bag
        self._actions = 0
        self._position = 0  # transitions so far
        self._run = 0  # transitions in the latest repeat
        self._tail: deque[tuple[int, Hashable]] = deque(maxlen=threshold)
        self._segments: dict[tuple[Hashable, ...], _Segment] = {}

    def feed(self, action: Action) -> None:
        """Take in the next press."""
        index = self._actions
        after = action.reading
        if self._progressed(action):
            self._tail.clear()
            self._segments.clear()
        elif (transition := self._transition(action)) is not None:
            self._tail.append((index, transition))
            self._position += 1
            if len(self._tail) == self._threshold:
                self._match(certain=after.map is not None)
        if self.repeats and self.repeats[-1].end == index - 1:
            self.repeats[-1].exit_action = action.button
        self._actions += 1
        self._reading = after
        self._frame = action.frame
        if after.bag is not None:
            self._bag = after.bag

    def count_from_here(self) -> None:
        """Drop the repeats so far. A route that was walked before can still be repeated."""
        self.repeats.clear()
        self.repeated.clear()
        self._tail.clear()

    def _progressed(self, action: Action) -> bool:
        before = self._reading
        after = action.reading
        return bool(
            action.reached
            or (after.bag is not None and after.bag != self._bag)
            or after.battles != before.battles
            or after.boundary == "night"  # the game sets the same walk again
        )

    def _transition(self, action: Action) -> Hashable | None:
        """None for dialog, menus, battles and scenes, which neither extend nor break a route."""
        before = self._reading
        after = action.reading
        if before.awaits_input is None:
            return self._frame, action.button, action.frame
        if before.screen != "overworld" or not before.awaits_input or after.map is None:
            return None
        origin = (before.map, before.x, before.y)
        target = (after.map, after.x, after.y)
        if origin == target and after.screen != "overworld":
            return None
        if action.button in DIRECTIONS:
            return origin, action.button, target
        return origin, (action.button, before.facing), target

    def _match(self, certain: bool) -> None:
        key = tuple(transition for _, transition in self._tail)
        segment = self._segments.get(key)
        if segment is None:
            self._segments[key] = _Segment(self._position)
            return
        gap = self._position - segment.last
        if gap >= self._threshold:  # a walk that overlaps the last is not another one
            segment.last = self._position
            segment.count += 1
        if segment.count == 1:
            return
        self.looping |= segment.count >= LOOP_COUNT
        indices = [index for index, _ in self._tail]
        fresh = [index for index in indices if index not in self.repeated]
        if len(fresh) == len(indices):
            self.repeats.append(Repeat(fresh[0], fresh[-1], len(fresh), segment.count, certain))
            self._run = 0
        self._run += len(fresh)
        self.repeated.update(fresh)
        repeat = self.repeats[-1]
        repeat.end = fresh[-1]
        repeat.exit_action = None
        repeat.count = max(repeat.count, segment.count)
        repeat.length = max(repeat.length, min(self._run, gap))


def watch_routes(trial: Trial, threshold: int) -> RouteWatcher:
    """The repeats of a recorded trial."""
    if trial.started is None:
        return RouteWatcher(threshold, Reading(), "")
    first_step = trial.first_step
    watcher = RouteWatcher(threshold, trial.started.reading, trial.started.frame)
    for step, _, action in trial.actions():
        watcher.feed(action)
        if step < first_step:
            watcher.count_from_here()
    return watcher
