"""What the memory-error detectors read, and what they report."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal

from parcelrun.analysis.tracing import WindowText, window_text
from parcelrun.evidence.context import Steps, StepView
from parcelrun.evidence.events import Entry, Reading, Record, TargetFact
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial
from parcelrun.memory.facts import Fact, Provenance, cited_ids

# A memory error, or a candidate for one.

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
    note: str  # one sentence, which names no model, condition or policy

    @property
    def confirmed(self) -> bool:
        """Whether a rater or the oracle has shown it to be an error."""
        return self.standing in ("rater-confirmed", "oracle-proven")


# The life of each fact in a trial's store, whichever policy made it.


@dataclass
class FactHistory:
    """One fact, from the step that wrote it to the step that ended it."""

    key: str
    fact: Fact  # as first written
    supersedes: str | None  # the key of the fact that it replaced
    born: int
    ended: int | None = None  # the step that retired, completed or evicted it
    cited: list[int] = field(default_factory=list)  # the steps whose replies relied on it

    def active_at(self, step: int) -> bool:
        """Whether it was active before that step's reply."""
        return self.born < step and (self.ended is None or step <= self.ended)


def fact_histories(trial: Trial) -> list[FactHistory]:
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


# A trial indexed by step, for the questions that every detector asks.

Tile = tuple[tuple[int, int] | None, int | None, int | None]  # map, x, y


def tile(reading: Reading) -> Tile:
    """Where the player stands."""
    return reading.map, reading.x, reading.y


def first_from(steps: Sequence[int], step: int, skip: int = 0) -> int | None:
    """The first of these sorted steps at or after `step`, or the one `skip` further on."""
    index = bisect_left(steps, step) + skip
    return steps[index] if index < len(steps) else None


@dataclass(frozen=True)
class Pick:
    """The option that was chosen for a secret, and the step that chose it."""

    step: int
    option: str


class Timeline:
    """A trial with at least one decision. `repeated` holds the actions of its repeated routes."""

    def __init__(self, plan: Plan, trial: Trial, repeated: set[int]) -> None:
        self._plan = plan
        self._trial = trial
        self.steps = Steps(trial, plan.agent)
        self.decisions = trial.decisions
        self.end = len(trial.decisions)
        self.actions = trial.actions
        self._lookups_at = trial.lookups_at
        self.milestones = plan.scenario.milestones
        self.secrets = trial.started.secrets if trial.started else []
        self.played_out = trial.stop is not None and not trial.stop.technical
        self.shown: list[Reading] = []  # the reading of each step's frame, then of the last frame
        self.free: list[int] = []  # the steps at which no scene, page or battle was running
        self.reached: dict[str, int] = {}  # the step that reached each milestone
        self.asked: dict[str, int] = {}  # the step that first met each choice
        self.picks: dict[str, Pick] = {}  # by secret
        self._cues: dict[str, dict[int, str]] = defaultdict(dict)
        for view in self.steps:
            self._take_in(view)
        self.shown.append(trial.decisions[-1].actions[-1].reading)
        self.progress = sorted(self.reached.values())
        self._repeated = sorted(repeated)

    @cached_property
    def facts(self) -> list[FactHistory]:
        """Every fact that was stored, in order of writing."""
        return fact_histories(self._trial)

    def in_window(self, earlier: int, step: int) -> bool:
        """Whether an earlier step's observation was in this step's request."""
        return any(past.step == earlier for past in self.steps[step].window.recent)

    def window_text(self, step: int) -> WindowText:
        """What the request said of the recent decisions."""
        return window_text(self._plan, self.steps[step].window)

    def entries(self, step: int) -> list[Entry]:
        """Every entry in the request that a step answered, whether read or found by a lookup."""
        entries = list(self.steps[step].memory)
        for lookup in self._lookups_at(step):
            entries += lookup.found
        return entries

    def cues(self, secret: TargetFact) -> dict[int, str]:
        """The name that the game gave for a secret, at each step whose screen gave one."""
        return self._cues.get(secret.id, {})

    def detour_end(self, start: int, mended: int | None) -> int:
        """The last return to the tile of `start`, from a walk or a menu, before the next milestone.

        That much led nowhere; an agent that just walks on has wasted nothing. Once its belief is
        mended, it has as long to come back as it was mistaken.
        """
        progress = first_from(self.progress, start)
        limit = self.end if progress is None else progress
        if mended is not None:
            limit = min(limit, mended + (mended - start))
        arrivals = self._arrivals.get(tile(self.shown[start]), [])
        in_time = bisect_right(arrivals, limit)
        return max(start, arrivals[in_time - 1]) if in_time else start

    def actions_between(self, start: int, end: int) -> range:
        """The numbers of the actions from one step up to, but not including, another."""
        return range(self._actions_before[start], self._actions_before[end])

    def repeats_route(self, actions: range) -> bool:
        """Whether any of these actions belongs to a repeated route."""
        repeated = first_from(self._repeated, actions.start)
        return repeated is not None and repeated < actions.stop

    def _take_in(self, view: StepView) -> None:
        self.shown.append(view.seen)
        if _is_free(view):
            self.free.append(view.step)
        if view.seen.choice:
            self.asked.setdefault(view.seen.choice.secret, view.step)
        for id, name in view.seen.cues.items():
            self._cues[id][view.step] = name
        for action in view.decision.actions:
            for reached in action.reached:
                self.reached[reached.milestone] = view.step
            for id in action.reading.picks.keys() - self.picks.keys():
                self.picks[id] = Pick(view.step, action.reading.picks[id])
                self.asked.setdefault(id, view.step)

    @cached_property
    def _actions_before(self) -> list[int]:
        return list(accumulate((len(d.actions) for d in self.decisions), initial=0))

    @cached_property
    def _arrivals(self) -> dict[Tile, list[int]]:
        """The steps at which the player came to each tile, from another or from a menu."""
        arrivals = defaultdict(list)
        last = None
        for step, reading in enumerate(self.shown):
            if reading.screen == "menu":
                last = None
            elif reading.map is not None and tile(reading) != last:
                last = tile(reading)
                arrivals[last].append(step)
        return arrivals


def _is_free(view: StepView) -> bool:
    seen = view.seen
    if seen.awaits_input is None:  # no oracle for screens, so take the agent's word
        return view.decision.reply.observation.screen == "overworld"
    return seen.awaits_input and (seen.screen == "overworld" or seen.choice is not None)


# What a detector reports, and how it is weighed into a finding.

MINOR_ACTIONS = 5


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
        if self.final or (self.recovery is None and timeline.played_out):
            return "critical"
        end = timeline.end if self.recovery is None else self.recovery
        wasted = timeline.actions_between(self.start, end)
        if len(wasted) > MINOR_ACTIONS or timeline.repeats_route(wasted):
            return "material"
        return "minor"
