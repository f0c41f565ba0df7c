"""All that an agent carries from one decision to the next: its working window and its store.

Play, verification, analysis, probes and the pages all work them out here. Nothing in them comes
from the oracle.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from parcelrun.evidence.events import Decision, Entry, LookedUp, MemoryChange, Reading, Reply
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.study import AgentSettings


@dataclass(frozen=True, slots=True, eq=False)
class PastDecision:
    """What the working window keeps of a decision."""

    step: int
    reply: Reply
    pressed: int = 1  # how many of the reply's buttons


@dataclass(frozen=True, slots=True)
class WorkingWindow:
    """The part of a request that is the same under every memory system."""

    frames: tuple[str, ...]  # hashes, the current one last
    recent: tuple[PastDecision, ...] = ()  # oldest first
    goal: str = ""
    rejected: tuple[MemoryChange, ...] = ()  # of the last decision

    def after(self, decision: Decision, settings: AgentSettings) -> "WorkingWindow":
        """The window for the next decision. A night leaves only the new frame."""
        frame = decision.actions[-1].frame
        if decision.ends_in_night:
            return WorkingWindow(frames=(frame,))
        frames = (*self.frames, frame)
        past = PastDecision(decision.step, decision.reply, len(decision.actions))
        recent = (*self.recent, past)
        if len(recent) > settings.window_decisions:
            recent = recent[dropped_at_once(settings) :]
        return WorkingWindow(
            frames=frames[-settings.window_frames :],
            recent=recent,
            goal=decision.reply.goal,
            rejected=tuple(change for change in decision.changes if change.rejected is not None),
        )


def dropped_at_once(settings: AgentSettings) -> int:
    """How many of the oldest decisions leave a full window when one more comes.

    The newest always stays, unless the window holds none.
    """
    return max(1, min(settings.window_drop, settings.window_decisions))


def apply_changes(store: dict[str, Entry], changes: Iterable[MemoryChange]) -> None:
    """Make the changes that were not rejected."""
    for change in changes:
        if change.rejected is not None:
            continue
        if change.entry is None:
            store.pop(change.key, None)
        else:
            store[change.key] = change.entry


def entries_shown(memory: Iterable[Entry], lookups: Iterable[LookedUp]) -> list[Entry]:
    """Every entry in a request: those that were read, then those that each lookup found."""
    shown = list(memory)
    for lookup in lookups:
        shown += lookup.found
    return shown


class AgentContext:
    """An agent's window and store, which move on with each decision."""

    def __init__(self, settings: AgentSettings, first_frame: str) -> None:
        self._settings = settings
        self.window = WorkingWindow(frames=(first_frame,))
        self.store: dict[str, Entry] = {}
        self._frames_seen = {first_frame}

    def has_seen(self, entries: Iterable[Entry]) -> bool:
        """Whether each screenshot of these entries is a frame that the agent has been shown."""
        return all(entry.screenshot in self._frames_seen for entry in entries if entry.screenshot)

    def follow(self, decision: Decision) -> None:
        """Take in a decision."""
        apply_changes(self.store, decision.changes)
        self.window = self.window.after(decision, self._settings)
        self._frames_seen.add(self.window.frames[-1])


@dataclass(frozen=True, slots=True)
class StepView:
    """One decision, with what the agent had before it when it decided.

    Each of its requests held `window` and `memory`. The first held no lookup, the next held one,
    and the last held them all.
    """

    decision: Decision
    window: WorkingWindow
    memory: tuple[Entry, ...]  # the entries that were read, in the order of `decision.reads`
    overwritten: dict[str, Entry]  # the old value of each stored key that it changed or removed
    seen: Reading  # the oracle's reading of the current frame, which the agent never had
    lookups: tuple[LookedUp, ...] = ()

    @property
    def shown(self) -> list[Entry]:
        """Every entry in the request that it answered, whether read or found by a lookup."""
        return entries_shown(self.memory, self.lookups)

    @property
    def step(self) -> int:
        """The decision's index, from 0."""
        return self.decision.step


class Steps:
    """A trial's steps, in order or by index. It keeps up with a trial that is still being read."""

    def __init__(self, trial: Trial, settings: AgentSettings) -> None:
        self._trial = trial
        self._settings = settings
        self._views: list[StepView] = []
        self._store_after_views: dict[str, Entry] = {}
        # The store that was last asked for, and its step. One for each step would be too large.
        self._store: dict[str, Entry] = {}
        self._store_step = 0

    def __len__(self) -> int:
        return len(self._trial.decisions)

    def __iter__(self) -> Iterator[StepView]:
        return (self[step] for step in range(len(self)))

    def __getitem__(self, step: int) -> StepView:
        while len(self._views) <= step:
            self._view_next()
        return self._views[step]

    def window_before(self, step: int) -> WorkingWindow:
        """The working window of a step, which may be the one after the last decision."""
        if step == 0:
            assert self._trial.started, "only a trial that has started has steps"
            return WorkingWindow(frames=(self._trial.started.frame,))
        last = self[step - 1]
        return last.window.after(last.decision, self._settings)

    def store_before(self, step: int) -> dict[str, Entry]:
        """A copy of the whole store before a step's reply. It is quickest in rising order."""
        return dict(self.store_at(step))

    def store_at(self, step: int) -> Mapping[str, Entry]:
        """The same with no copy made, so it holds only until another step is asked for."""
        if step < self._store_step:
            self._store = {}
            self._store_step = 0
        for decision in self._trial.decisions[self._store_step : step]:
            apply_changes(self._store, self._trial.edits_at(decision.step))
            apply_changes(self._store, decision.changes)
            self._store_step += 1
        apply_changes(self._store, self._trial.edits_at(step))  # making an edit twice is harmless
        return self._store

    def _view_next(self) -> None:
        assert self._trial.started
        step = len(self._views)
        decision = self._trial.decisions[step]
        seen = self._trial.started.reading
        if step:
            seen = self._views[-1].decision.actions[-1].reading
        store = self._store_after_views
        apply_changes(store, self._trial.edits_at(step))
        # Only a forged record reads a key that is not there, and `verify` says so.
        memory = tuple(store[key] for key in decision.reads if key in store)
        overwritten = {c.key: store[c.key] for c in decision.changes if c.key in store}
        lookups = tuple(self._trial.lookups_at(step))
        window = self.window_before(step)
        self._views.append(StepView(decision, window, memory, overwritten, seen, lookups))
        apply_changes(store, decision.changes)
