"""Every trial's metrics, and which of them count."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from parcelrun.analysis.metrics import Measured, Row, measure, number
from parcelrun.analysis.routes import watch_routes
from parcelrun.analysis.tracing import Traced, trace_secrets
from parcelrun.annotation.frozen import judge
from parcelrun.evidence.events import TECHNICAL_STOPS, Stop
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import Study
from parcelrun.evidence.trial import TRACE, Trial
from parcelrun.processes import cores, parallel_map
from parcelrun.report.tables import Table

WORTH_WORKERS = 20_000_000  # bytes of trace; below this, starting them takes longer
# trials.csv has these even before any run.
FIRST_COLUMNS = (
    *("trial", "pair", "condition", "stop_reason", "milestones", "progress", "weighted_progress"),
    *("actions", "decisions", "calls", "invalid_outputs", "input_tokens", "output_tokens"),
    *("total_cost", "cost_per_milestone"),
)
Value = TypeVar("Value")


@dataclass(frozen=True)
class Result:
    slot: Slot
    name: str
    arm: str
    stop: Stop | None
    measured: Measured
    folder: Path
    served: frozenset[str]  # model ids
    schema_dropped: bool
    hardware: str | None
    traced: Sequence[Traced] = ()

    def __getitem__(self, metric: str) -> float | None:
        return number(self.measured.row[metric])


@dataclass(frozen=True)
class Results:
    plan: Plan
    arms: dict[str, str]  # condition id: the name to show; A, then B
    trials: list[Result]
    study: Study | None = None  # null before the first run
    public: bool = False  # for a bundle, which may hold no picture of a commercial game

    @cached_property
    def _attempts(self) -> list[list[Result]]:
        attempts = defaultdict(list)
        for trial in self.trials:
            attempts[trial.slot.pair.number, trial.slot.rerun].append(trial)
        return list(attempts.values())

    @cached_property
    def complete(self) -> list[list[Result]]:
        """The pairs in which each arm ended with the model's own result."""
        return [pair for pair in self._attempts if self._exclusion(pair) is None]

    @cached_property
    def distinct(self) -> list[list[Result]]:
        """The complete pairs, those with the same frames and presses counted once."""
        firsts: dict[tuple[str, ...], list[Result]] = {}
        for pair in self.complete:
            firsts.setdefault(tuple(trial.measured.trajectory for trial in pair), pair)
        return list(firsts.values())

    @cached_property
    def exclusions(self) -> dict[str, str]:
        """Why each trial that does not count is left out."""
        reasons = ((pair, self._exclusion(pair)) for pair in self._attempts)
        return {trial.name: reason for pair, reason in reasons if reason for trial in pair}

    @property
    def blind(self) -> bool:
        return self.study is not None and self.study.blind

    @property
    def names(self) -> list[str]:
        return list(self.arms.values())

    def arm(self, index: int) -> list[Result]:
        return [pair[index] for pair in self.complete]

    def rows(self) -> list[Row]:
        return [
            {
                "trial": trial.name,
                "pair": trial.slot.pair.number,
                "condition": trial.arm,
                "stop_reason": trial.stop.reason if trial.stop else None,
                "included": int(trial.name not in self.exclusions),
                "rerun": trial.slot.rerun,
                **trial.measured.row,
            }
            for trial in self.trials
        ]

    def table(self) -> Table:
        """trials.csv."""
        rows = self.rows()
        columns = list(dict.fromkeys([*FIRST_COLUMNS, *(rows[0] if rows else [])]))
        return Table("trials", "Trials", columns, [[row[name] for name in columns] for row in rows])

    def _exclusion(self, pair: list[Result]) -> str | None:
        for trial in pair:
            if trial.stop and trial.stop.reason in TECHNICAL_STOPS:
                detail = "" if self.blind else f": {trial.stop.detail}"  # it may name the model
                return f"{trial.name} ended in {trial.stop.reason}{detail}"
        finished = len(pair) == len(self.arms) and all(trial.stop for trial in pair)
        return None if finished else "the pair is not finished"


def gather(study: Study) -> Results:
    trials = map_trials(study, list(study.slots()), partial(_read, study))
    return Results(study.plan, study.arms, trials, study)


def map_trials(
    study: Study, slots: Sequence[Slot], work: Callable[[Slot], Value], weight: int = 1
) -> list[Value]:
    size = weight * sum((study.folder(slot) / TRACE).stat().st_size for slot in slots)
    return (
        parallel_map(work, slots)
        if size > WORTH_WORKERS and cores() > 1
        else list(map(work, slots))
    )


@contextmanager
def no_collection() -> Iterator[None]:
    """Records hold no cycles, and scanning them as they pile up would double the reading time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _read(study: Study, slot: Slot) -> Result:
    with no_collection():
        return evaluate(study, slot, study.trial(slot))


def evaluate(study: Study, slot: Slot, trial: Trial) -> Result:
    finished = [call.finished for call in trial.calls if call.finished]
    routes = watch_routes(trial, study.plan.manifest.analysis.loop_threshold)
    return Result(
        slot=slot,
        name=study.name(slot),
        arm=study.arms[slot.condition.id],
        stop=trial.stop,
        measured=measure(study.plan, trial, routes, judge(study, slot, trial, routes.repeated)),
        folder=trial.folder,
        served=frozenset(call.served_model for call in finished if call.served_model),
        schema_dropped=any(c.started.settings.get("enforce_schema") is False for c in trial.calls),
        hardware=trial.started.hardware if trial.started else None,
        traced=trace_secrets(study.plan, slot.condition, trial),
    )
