"""One recorded trial, read from its trace."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from parcelrun.evidence.events import (
    Action,
    AnyEvent,
    CallFinished,
    CallStarted,
    Charge,
    Decision,
    DecisionLost,
    Forked,
    LookedUp,
    MemoryChange,
    Paused,
    Reading,
    Resumed,
    Stop,
    TrialStarted,
)
from parcelrun.evidence.trace import TRACE, Call, CallLog, frame_path, unchained

LONGEST_STOP = 16_384  # bytes


@dataclass(frozen=True)
class Round:
    """One try at a decision: its requests and the repairs of them, with every retry."""

    calls: list[Call]
    end: DecisionLost | Paused | None  # null for a step's last round


class Trial(CallLog):
    """One condition's play of one pair. A `lazy` one reads nothing until `read_until` asks.

    In a fork, the decisions and lookups begin with those that it inherits. Its lists of calls,
    charges, lost decisions and pauses hold only its own.
    """

    def __init__(self, folder: Path, lazy: bool = False) -> None:
        self.started: TrialStarted | None = None
        self.decisions: list[Decision] = []
        self.lost: list[DecisionLost] = []
        self.pauses: list[Paused] = []
        self.forks: list[Forked] = []  # several in a fork of a fork; the last is its own
        self.parent: TrialStarted | None = None  # the start of the trial that it continues
        self.inherited_calls: list[Call] = []  # of both kinds
        self.inherited_charges: list[Charge] = []
        self._inherited_by_step: dict[int, list[Call]] = {}
        self._lookups: dict[int, list[LookedUp]] = {}  # by step
        self._ended_rounds: dict[int, list[Round]] = {}  # by step
        super().__init__(folder, lazy)

    @property
    def stop(self) -> Stop | None:
        """How the trial ended. Null if it has not."""
        return self.end if isinstance(self.end, Stop) else None

    @property
    def step(self) -> int:
        """The first step that has no decision yet."""
        return len(self.decisions)

    @property
    def first_step(self) -> int:
        """The first step that it plays itself: 0, or the step at which it was forked."""
        return self.forks[-1].step if self.forks else 0

    @property
    def own_decisions(self) -> list[Decision]:
        """The decisions from `first_step` on."""
        return self.decisions[self.first_step :]

    @property
    def remembers_from(self) -> int:
        """The first step of which its memory may know: 0, or that of the last wipe."""
        return max((fork.step for fork in self.forks if fork.edit and fork.edit.wipe), default=0)

    @property
    def inherited_helper_calls(self) -> list[Call]:
        """The calls to helper models that were made before it was forked."""
        return [call for call in self.inherited_calls if call.started.helper]

    def edits_at(self, step: int) -> list[MemoryChange]:
        """The changes that forks made to the store just before a step."""
        changes = []
        for fork in self.forks:
            if fork.step == step and fork.edit:
                changes += fork.edit.changes
        return changes

    def calls_at(self, step: int) -> list[Call]:
        """The calls that were made for one step, whether it is inherited or not."""
        if step in self._inherited_by_step:
            return list(self._inherited_by_step[step])
        return super().calls_at(step)

    def read_until(self, step: int) -> bool:
        """Read on no further than this decision. Returns whether the trial has it."""
        if step >= len(self.decisions):
            for _ in self._read():
                if step < len(self.decisions):
                    break
        return step < len(self.decisions)

    def rounds_at(self, step: int) -> list[Round]:
        """The tries at one step, in order. All but the last were lost or excused."""
        return [*self._ended_rounds.get(step, []), Round(self.open_calls(step), end=None)]

    def open_calls(self, step: int) -> list[Call]:
        """The calls of a step's last round."""
        ended = sum(len(each.calls) for each in self._ended_rounds.get(step, []))
        return self.calls_at(step)[ended:]

    def lookups_at(self, step: int) -> list[LookedUp]:
        """The lookups of one step, in order."""
        return list(self._lookups.get(step, []))

    def lost_at(self, step: int) -> list[DecisionLost]:
        """The decisions that were lost in a row at one step."""
        ends = [each.end for each in self._ended_rounds.get(step, [])]
        return [end for end in ends if isinstance(end, DecisionLost)]

    def actions(self) -> Iterator[tuple[int, Reading, Action]]:
        """Each action with its step and the reading before it."""
        before = self.started.reading if self.started else Reading()
        for decision in self.decisions:
            for action in decision.actions:
                yield decision.step, before, action
                before = action.reading

    def picks(self) -> dict[str, str]:
        """The option that was picked at each choice, by its target fact's id."""
        picks: dict[str, str] = {}
        for _, _, action in self.actions():
            picks |= action.reading.picks
        return picks

    def frame_path(self, sha256: str) -> Path:
        """Where a screenshot of this trial is kept."""
        return frame_path(self.folder, sha256)

    def _take(self, event: AnyEvent) -> None:
        """The grammar of a trial: each record belongs to the step that is being decided."""
        in_step = event.step == len(self.decisions)
        match event:
            case CallStarted() | CallFinished() | Charge() | Resumed() if in_step:
                super()._take(event)
            case Decision() if in_step and self.started:
                self.decisions.append(event)
                self.elapsed = event.elapsed
            case LookedUp() if in_step and self.started:
                self._lookups.setdefault(event.step, []).append(event)
            case DecisionLost() if in_step and self.started:
                self._end_round(event)
                self.lost.append(event)
                self.elapsed = event.elapsed
            case Paused() if in_step:
                self.pauses.append(event)
                if event.excuses:
                    self._excuse(event)
            case TrialStarted() if self.last is None:
                self.started = event
            case Forked() if in_step and self._is_between_steps():
                self._fork(event)
            case Stop() if in_step:
                self.end = event
                self.elapsed = event.elapsed
            case _:
                raise self._disorder(event, f"this {event.event} record is out of order")

    def _is_between_steps(self) -> bool:
        """Whether the trial has started, and nothing of its next step is on record."""
        return isinstance(self.last, TrialStarted | Decision | Forked) and not self.call_in_flight

    def _fork(self, forked: Forked) -> None:
        """Set all that came before aside as inherited."""
        assert self.started
        for step in range(self.first_step, forked.step):
            self._inherited_by_step[step] = self.calls_at(step)
        self.inherited_calls += self.all_calls
        self.inherited_charges += self.charges
        self._open_accounts()
        self.lost = []
        self.pauses = []
        self.forks.append(forked)
        self.parent = self.started
        own = forked.model_dump(include={"trial", "study_sha256", "version", "hardware"})
        self.started = self.started.model_copy(update=own)

    def _end_round(self, end: DecisionLost | Paused) -> None:
        ended = Round(self.open_calls(end.step), end)
        self._ended_rounds.setdefault(end.step, []).append(ended)

    def _excuse(self, pause: Paused) -> None:
        """Neither the last bad replies nor their time count: a decision's, or a memory's one."""
        last = None
        for call in reversed(self.all_calls):
            if not call.is_control and not (call.within and call.within.finished):
                last = call  # to end: a plug-in model's call ends after those that it makes
                break
        if last and last.answer and (last.started.helper or not last.is_for_decision):
            last.excused = True
            return
        for call in self.open_calls(pause.step):
            call.excused = call.invalid
        self._end_round(pause)
        settled: list[Decision | DecisionLost] = [*self.own_decisions[-1:], *self.lost[-1:]]
        self.elapsed = max((each.elapsed for each in settled), default=0.0)


def read_stop(folder: Path) -> Stop | None:
    """How a trial ended, from its last line alone. Null if it has not."""
    try:
        with (folder / TRACE).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - LONGEST_STOP))
            line = file.read().splitlines(keepends=True)[-1]
        if line.endswith(b"\n"):
            return Stop.model_validate_json(unchained(line))
        return None
    except (FileNotFoundError, IndexError, ValidationError):
        return None
