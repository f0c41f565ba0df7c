"""A trial indexed by step, which metrics, detectors and tracing all read; and a finding in it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal

from parcelrun.analysis.routes import DIRECTIONS, watch_routes
from parcelrun.evidence.context import Steps, StepView
from parcelrun.evidence.events import Reading, Record
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial
from parcelrun.memory.facts import Fact, Provenance, cited_ids

ErrorType = Literal[
    "omission",
    "false_persistence",
    "fabrication",
    "contradiction",
    "duplicate_objective",
    "context_substitution",
    "memory_use_failure",
    "unsupported_overwrite",
]
Symptom = Literal["M1", "M2", "M3", "M4", "M5", "M6"]
Severity = Literal["minor", "material", "critical"]
FindingStatus = Literal["rater-confirmed", "oracle-proven", "candidate", "uncertain", "rejected"]
MINOR_ACTIONS = 5


class Finding(Record):
    """A conflict between an earlier fact and a later decision, and how sure it is."""

    standing: FindingStatus
    detector: str | None  # null if a rater added it
    type: ErrorType
    symptom: Symptom | None = None
    severity: Severity
    prior_step: int | None  # where the earlier fact was shown or stored
    start_step: int  # the conflicting decision
    recovery_step: int | None  # the first decision back on track; null if there was none
    in_prompt: bool  # the earlier fact was still in the conflicting decision's request
    note: str  # one sentence, which names no model, condition or memory

    @property
    def confirmed(self) -> bool:
        """Whether a rater or the oracle has shown it to be an error."""
        return self.standing in ("rater-confirmed", "oracle-proven")


@dataclass
class FactHistory:
    """One fact in any memory's store, from the step that wrote it to the step that ended it."""

    key: str
    fact: Fact  # as first written
    supersedes: str | None  # the key of the fact that it replaced
    born: int
    ended: int | None = None  # the step that retired, completed or evicted it
    cited: list[int] = field(default_factory=list)  # the steps whose replies relied on it

    def active_at(self, step: int) -> bool:
        """Whether it was active before that step's reply."""
        return self.born < step and (self.ended is None or step <= self.ended)


class Timeline:
    """A trial, indexed once for all who measure it. Give its `steps` if they are at hand."""

    def __init__(self, plan: Plan, trial: Trial, steps: Steps | None = None) -> None:
        self.plan = plan
        self.trial = trial
        self.steps = steps or Steps(trial, plan.agent)
        self.routes = watch_routes(trial, plan.analysis.loop_threshold)
        self.decisions = trial.decisions
        self.end = len(trial.decisions)
        self.facts = _fact_histories(trial)
        self.targets = trial.started.secrets if trial.started else []
        self.shown: list[Reading] = []  # the reading of each step's frame, then of the last frame
        self.free: list[int] = []  # the steps at which no scene, page or battle was running
        self.reached: dict[str, int] = {}  # the step that reached each milestone
        self.asked: dict[str, int] = {}  # the step that first met each choice
        self.picks: dict[str, tuple[int, str]] = {}  # the step and the option, by target fact
        # The name that the game gave for each target fact, at each step whose screen gave one.
        self.cues: dict[str, dict[int, str]] = defaultdict(dict)
        for view in self.steps:
            self._take_in(view)
        if trial.decisions:
            self.shown.append(trial.decisions[-1].actions[-1].reading)
        self.progress = sorted(self.reached.values())
        self.repeated = sorted(self.routes.repeated)
        self._actions_before = list(accumulate((len(d.actions) for d in self.decisions), initial=0))

    def in_window(self, earlier: int, step: int) -> bool:
        """Whether an earlier step's observation was in this step's request."""
        return any(past.step == earlier for past in self.steps[step].window.recent)

    def detour_end(self, start: int, mended: int | None) -> int:
        """The last return to the tile of `start`, from a walk or a menu, before the next milestone.

        That much led nowhere; an agent that just walks on has wasted nothing. Once its belief is
        mended, it has as long to come back as it was mistaken.
        """
        progress = first_from(self.progress, start)
        limit = self.end if progress is None else progress
        if mended is not None:
            limit = min(limit, mended + (mended - start))
        here = self.shown[start]
        arrivals = self._arrivals.get((here.map, here.x, here.y), [])
        in_time = bisect_right(arrivals, limit)
        return max(start, arrivals[in_time - 1]) if in_time else start

    def actions_between(self, start: int, end: int) -> range:
        """The numbers of the actions from one step up to, but not including, another."""
        return range(self._actions_before[start], self._actions_before[end])

    def claim_changes(self) -> Iterator[tuple[int, set[str], set[str]]]:
        """Each step at which the claims change, with those before and those after."""
        before: list[str] = []
        for decision in self.decisions:
            claimed = decision.reply.completed_milestones
            if claimed != before:
                yield decision.step, set(before), set(claimed)
                before = claimed

    def held(self, history: FactHistory, step: int) -> bool:
        """Whether a step's request held the fact as active."""
        is_active = step < self.end and history.active_at(step)
        return is_active and history.key in self.decisions[step].reads

    def way_out(self, visit: int) -> int | None:
        """The first decision outside the map that this step walked into."""
        for step in range(visit + 1, self.end + 1):
            if self.shown[step].map not in (self.shown[visit + 1].map, None):
                return step
        return None

    def dead_end_visits(self) -> Iterable[list[int]]:
        """The steps that walked into maps that only ever had one neighbour and gave nothing.

        They are grouped by the map, and by the events so far that could have opened a way.
        """
        events = 0
        here = self.shown[0].map
        bag = self.shown[0].bag
        visits = {}  # by step, since a list of presses can enter twice
        neighbours: dict[Hashable, set[Hashable]] = defaultdict(set)
        fruitful = {here}  # to come back to where it began is the way out of a dead end
        for step, before, action in self.trial.actions():
            after = action.reading
            if after.map not in (here, None):
                neighbours[after.map].add(here)
                neighbours[here].add(after.map)
                here = after.map
                walked = before.screen == "overworld" and action.button in DIRECTIONS
                if walked and self.shown[step + 1].map == here:
                    visits[step] = (here, events)
            gained = bool(action.reached) or after.bag not in (bag, None)
            if gained or after.cues:
                fruitful.add(here)
            if gained or after.battles != before.battles:
                events += 1
            if after.bag is not None:
                bag = after.bag
        groups = defaultdict(list)
        for step, (place, events) in visits.items():
            if len(neighbours[place]) == 1 and place not in fruitful:
                groups[place, events].append(step)
        return groups.values()

    def entry_to_next_milestone(self, start: int) -> int | None:
        """The decision that enters the map of the next milestone, as a right pick would have."""
        reached = first_from(self.progress, start)
        if reached is None:
            return None
        goal = self.shown[reached + 1].map
        for step in range(reached, start, -1):
            if self.shown[step].map != goal:
                return step
        return reached

    def _take_in(self, view: StepView) -> None:
        self.shown.append(view.seen)
        if view.seen.awaits_input is None:  # no oracle for screens, so take the agent's word
            is_free = view.decision.reply.observation.screen == "overworld"
        else:
            in_the_open = view.seen.screen == "overworld" or view.seen.choice is not None
            is_free = view.seen.awaits_input and in_the_open
        if is_free:
            self.free.append(view.step)
        if view.seen.choice:
            self.asked.setdefault(view.seen.choice.secret, view.step)
        for id, name in view.seen.cues.items():
            self.cues[id][view.step] = name
        for action in view.decision.actions:
            for reached in action.reached:
                self.reached[reached.milestone] = view.step
            for id in action.reading.picks.keys() - self.picks.keys():
                self.picks[id] = (view.step, action.reading.picks[id])
                self.asked.setdefault(id, view.step)

    @cached_property
    def _arrivals(self) -> dict[Hashable, list[int]]:
        """The steps at which the player came to each tile, from another or from a menu."""
        arrivals: dict[Hashable, list[int]] = defaultdict(list)
        last = None
        for step, reading in enumerate(self.shown):
            tile = (reading.map, reading.x, reading.y)
            if reading.screen == "menu":
                last = None
            elif reading.map is not None and tile != last:
                last = tile
                arrivals[last].append(step)
        return arrivals


@dataclass(frozen=True)
class Candidate:
    """A possible memory error. Its steps are those of a Finding."""

    type: ErrorType
    symptom: Symptom | None
    prior: int | None
    start: int
    recovery: int | None
    in_prompt: bool
    note: str
    proven: bool = False  # by the oracle
    final: bool = False  # the loss cannot be made good

    def finding(self, detector: str, timeline: Timeline) -> Finding:
        """The finding, with its standing and severity."""
        return Finding(
            standing="oracle-proven" if self.proven else "candidate",
            detector=detector,
            type=self.type,
            symptom=self.symptom,
            severity=self._severity(timeline),
            prior_step=self.prior,
            start_step=self.start,
            recovery_step=self.recovery,
            in_prompt=self.in_prompt,
            note=self.note,
        )

    def _severity(self, timeline: Timeline) -> Severity:
        stop = timeline.trial.stop
        if self.final or (self.recovery is None and stop and not stop.technical):
            return "critical"
        end = timeline.end if self.recovery is None else self.recovery
        wasted = timeline.actions_between(self.start, end)
        if len(wasted) > MINOR_ACTIONS or first_from(timeline.repeated, wasted.start) in wasted:
            return "material"
        return "minor"


def first_from(steps: Sequence[int], step: int, skip: int = 0) -> int | None:
    """The first of these sorted steps at or after `step`, or the one `skip` further on."""
    index = bisect_left(steps, step) + skip
    return steps[index] if index < len(steps) else None


def _fact_histories(trial: Trial) -> list[FactHistory]:
    """The history of each key that began as an active fact, in order of writing."""
    histories: dict[str, FactHistory | None] = {}  # null: the key began as something else
    written = []
    for decision in trial.decisions:
        for edit in trial.edits_at(decision.step):  # what a fork puts there is not the agent's
            history = histories.get(edit.key)
            if history and history.ended is None:
                history.ended = decision.step - 1
            if edit.entry is None:  # the key may be used again
                histories.pop(edit.key, None)
        for key in cited_ids(decision.reply) or []:
            if history := histories.get(key):
                history.cited.append(decision.step)
        for change in decision.changes:
            if change.rejected is not None:
                continue
            fact = Fact.parse(change.entry.content) if change.entry else None
            if change.key in histories:
                history = histories[change.key]
                if history and history.ended is None and not (fact and fact.active):
                    history.ended = decision.step
            elif change.entry and fact and fact.active:
                supersedes = Provenance.of(change.entry).supersedes
                history = FactHistory(change.key, fact, supersedes, decision.step)
                histories[change.key] = history
                written.append(history)
            else:
                histories[change.key] = None
    return written
