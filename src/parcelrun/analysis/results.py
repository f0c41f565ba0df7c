"""Every trial's metrics, and which of them count."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, product
from pathlib import Path
from typing import TypeVar

from parcelrun.analysis.detectors import detect
from parcelrun.analysis.metrics import Judgement, Measured, Row, measure
from parcelrun.analysis.timeline import Finding, Timeline
from parcelrun.analysis.tracing import Traced, trace_targets
from parcelrun.evidence import plan as plans
from parcelrun.evidence.context import Steps
from parcelrun.evidence.events import Stop, sum_if_known
from parcelrun.evidence.plan import Contrast, GridCell, Plan, PlannedCondition, Slot
from parcelrun.evidence.study import PairStatus, Study
from parcelrun.evidence.trace import TRACE
from parcelrun.evidence.trial import Trial
from parcelrun.evidence.upgrade import FORMAT
from parcelrun.processes import cores, parallel_map

WORTH_WORKERS = 20_000_000  # bytes of trace; below this, starting them takes longer
Value = TypeVar("Value")


@dataclass(frozen=True)
class TrialResult:
    """One trial, measured. Its `name` and `condition` are the ones to show, blind or not."""

    slot: Slot
    name: str
    condition: str
    stop: Stop | None
    measured: Measured
    folder: Path
    served: frozenset[
        tuple[str, str]
    ]  # each model or helper: the name asked for, and the one served
    schema_dropped: bool
    hardware: str | None
    picks: int  # choices at which it picked one of the options
    last_press: int  # the actions spent up to and with its last press
    remembered: bool  # its memory stored or found something
    traced: Sequence[Traced] = ()

    @property
    def choices(self) -> list[Traced]:
        """What became of each choice that it reached."""
        return [found for found in self.traced if found.step is not None]

    def __getitem__(self, column: str) -> float | None:
        """A metric that is a number, by the name that a manifest or a table gives it."""
        value = self.measured.row[column]
        assert not isinstance(value, str), f"{column} is not a number"
        return value

    def actions_to(self, milestone: str, budget: int) -> int:
        """The actions that a milestone took, or the whole budget if it was never reached."""
        return next((m.actions for m in self.measured.marks if m.milestone == milestone), budget)


@dataclass(frozen=True)
class Results:
    """All the trials of a study that have begun."""

    plan: Plan
    shown_names: dict[str, str]  # the name to show for each condition's id; the baseline is first
    trials: list[TrialResult]
    study: Study | None = None  # null before the first run
    public: bool = False  # for a bundle, which may hold no picture of a commercial game

    @cached_property
    def _statuses(self) -> dict[int, PairStatus]:
        stops = {trial.slot.id: trial.stop for trial in self.trials}
        pairs = {trial.slot.pair.number: trial.slot.pair for trial in self.trials}
        return {n: PairStatus(self.plan, p, lambda s: stops.get(s.id)) for n, p in pairs.items()}

    @cached_property
    def complete(self) -> list[list[TrialResult]]:
        """The trials of each pair that counts, in the order of `names`."""
        pairs: dict[int, dict[str, TrialResult]] = defaultdict(dict)
        for trial in self.trials:
            if trial.name not in self.exclusions:
                pairs[trial.slot.pair.number][trial.condition] = trial
        return [[pair[name] for name in self.names] for pair in pairs.values()]

    @property
    def counted(self) -> list[TrialResult]:
        """The trials of all the complete pairs."""
        return list(chain.from_iterable(self.complete))

    @property
    def failed_pairs(self) -> int:
        """How many pairs can never count, because technical stops used up a trial's reruns."""
        return sum(status.failed for status in self._statuses.values())

    @cached_property
    def exclusions(self) -> dict[str, str]:
        """Why each trial that does not count is left out."""
        by_id = {trial.slot.id: trial for trial in self.trials}
        reasons = {}
        for trial in self.trials:
            status = self._statuses[trial.slot.pair.number]
            if status.counts(trial.slot):
                continue
            spoiler = status.spoiled_by(trial.slot)
            if spoiler is None:
                reasons[trial.name] = "the pair is not finished"
                continue
            ended = by_id[spoiler.id]
            assert ended.stop
            reasons[trial.name] = f"{ended.name} ended in {ended.stop.reason}"
            if not self.blind:  # it may name the model
                reasons[trial.name] += f": {ended.stop.detail}"
        return reasons

    @property
    def format(self) -> int:
        """The format in which its trials are stored."""
        return self.study.hashes.format if self.study else FORMAT

    @property
    def blind(self) -> bool:
        """Whether nothing may tell which condition is which."""
        return self.study is not None and self.study.blind

    @property
    def withheld(self) -> bool:
        """Whether no figure of any condition may be given, even under a letter."""
        return self.blind and self.plan.rules.blind_report == "withheld"

    @property
    def names(self) -> list[str]:
        """The conditions' names to show."""
        return list(self.shown_names.values())

    @property
    def conditions(self) -> list[PlannedCondition]:
        """The conditions in the order of `names`, each with its name to show as its id."""
        names = self.shown_names
        return [self.plan.condition(id).model_copy(update={"id": names[id]}) for id in names]

    @property
    def grid_cells(self) -> dict[str, GridCell]:
        """Each condition's row and column, by its name."""
        return plans.grid_cells(self.conditions)

    @property
    def contrasts(self) -> list[Contrast]:
        """The comparisons to make. None while withheld: they would show a grid's rows."""
        if self.withheld:
            return []
        return plans.planned_contrasts(self.plan.design, self.conditions)

    def by_condition(self) -> dict[str, list[TrialResult]]:
        """The trials that count, by the name of their condition."""
        trials = self.counted
        return {name: trials[index :: len(self.names)] for index, name in enumerate(self.names)}

    @property
    def waiting(self) -> list[str]:
        """The names of the planned trials that have not begun."""
        begun = {(trial.slot.pair.number, trial.condition) for trial in self.trials}
        planned = product(range(1, self.plan.trials.pairs + 1), self.names)
        return [f"p{number:02}-{name}" for number, name in planned if (number, name) not in begun]

    @property
    def findings(self) -> list[tuple[TrialResult, Finding]]:
        """The findings of all trials, the excluded too."""
        return [(trial, finding) for trial in self.trials for finding in trial.measured.findings]

    def pair_with_most(self, column: str) -> list[TrialResult]:
        """The first complete pair with the largest total of a metric."""
        return max(self.complete, key=lambda pair: total(pair, column) or 0)

    def rows(self) -> list[Row]:
        """The rows of trials.csv."""
        pairs = {trial.slot.pair.number: trial.slot.pair for trial in self.trials}
        worlds = {number: self.plan.world(pair) for number, pair in pairs.items()}
        rows: list[Row] = []
        for trial in self.trials:
            condition = trial.slot.condition
            row: Row = {
                "trial": trial.name,
                "pair": trial.slot.pair.number,
                "condition": trial.condition,
                "stop_reason": trial.stop.reason if trial.stop else None,
                "included": int(trial.name not in self.exclusions),
                "rerun": trial.slot.rerun,
                **trial.measured.row,
                "model": f"{condition.model.provider}:{condition.model.name}",
                "memory": condition.memory,
                "world": worlds[trial.slot.pair.number],
            }
            if self.blind:
                row |= {"model": None, "memory": None}
            rows.append(row)
        return rows


def gather(study: Study, rated: Mapping[str, Judgement]) -> Results:
    """Measure every trial. `rated` holds what raters said, by the trial's id."""
    trials = map_trials(study, list(study.slots()), partial(_read, study, rated))
    return Results(study.plan.scored(), study.shown_names, trials, study)


def _read(study: Study, rated: Mapping[str, Judgement], slot: Slot) -> TrialResult:
    with no_collection():
        return evaluate(study, slot, study.trial(slot), rated)


def evaluate(
    study: Study,
    slot: Slot,
    trial: Trial,
    rated: Mapping[str, Judgement],
    steps: Steps | None = None,
) -> TrialResult:
    """Measure one trial. Where raters have not judged it, the detectors do.

    A caller who has been through the trial's `steps` saves time by giving them.
    """
    timeline = Timeline(study.plan, trial, steps)
    judgement = rated.get(slot.id) or Judgement(detect(timeline, slot.condition.model.is_outside))
    measured = measure(timeline, slot.condition, judgement)
    presses = sum(len(decision.actions) for decision in trial.own_decisions)
    closed = set(study.plan.fork.moment.closed_choices if study.plan.fork else [])
    traced = trace_targets(timeline, slot.condition)
    return TrialResult(
        slot=slot,
        name=study.name(slot),
        condition=study.shown_names[slot.condition.id],
        stop=trial.stop,
        measured=measured,
        folder=trial.folder,
        served=frozenset(_served(slot.condition, trial)),
        schema_dropped=any(c.started.settings.get("enforce_schema") is False for c in trial.calls),
        hardware=trial.started.hardware if trial.started else None,
        picks=len(timeline.picks.keys() - closed),
        last_press=presses + sum(lost.step < trial.step for lost in trial.lost),
        remembered=slot.condition.has_store and _remembered(trial),
        traced=[found for found in traced if found.secret not in closed],
    )


def _served(condition: PlannedCondition, trial: Trial) -> Iterator[tuple[str, str]]:
    for call in trial.all_calls:
        if call.finished and call.finished.served_model:
            asked = condition.helpers.get(call.started.helper or "", condition)
            yield asked.model.name, call.finished.served_model


def _remembered(trial: Trial) -> bool:
    for decision in trial.decisions:
        is_stored = any(change.entry and not change.rejected for change in decision.changes)
        if is_stored or any(lookup.found for lookup in trial.lookups_at(decision.step)):
            return True
    return False


def total(trials: Sequence[TrialResult], column: str) -> float | None:
    """A metric's sum over trials. Null if any trial's value is unknown, or there is no trial."""
    return sum_if_known([trial[column] for trial in trials]) if trials else None


def map_trials(
    study: Study, slots: Sequence[Slot], work: Callable[[Slot], Value], weight: int = 1
) -> list[Value]:
    """Do some work for each trial, on all cores if the traces are large enough to repay it."""
    size = weight * sum((study.folder(slot) / TRACE).stat().st_size for slot in slots)
    if size > WORTH_WORKERS and min(cores(), len(slots)) > 1:
        return parallel_map(work, slots)
    return [work(slot) for slot in slots]


@contextmanager
def no_collection() -> Iterator[None]:
    """Pause the garbage collector: records hold no cycles, and it doubles the reading time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
