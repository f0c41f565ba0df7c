"""What `view` shows of one trial: each step with its calls, and the timeline."""

import asyncio
import json
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, product, zip_longest
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.results import evaluate
from parcelrun.analysis.timeline import Finding
from parcelrun.analysis.tracing import Break, Traced
from parcelrun.errors import BadInput
from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import (
    CallFinished,
    Entry,
    Forked,
    Json,
    LookedUp,
    Reading,
    compact,
    sha256,
)
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import RAW, Call, RawLines
from parcelrun.evidence.trial import Trial
from parcelrun.labelling.frozen import ratings
from parcelrun.labelling.packet import Scene, ShownStep, ShownTrial
from parcelrun.manifest.load import Settings
from parcelrun.manifest.study import Button
from parcelrun.models.cost import system_sent
from parcelrun.models.protocol import Request
from parcelrun.report.tables import money
from parcelrun.verify.trial import rerun_memory

# What became of a decision, by the event that set it aside.
SEQUELS = {
    "decision_lost": "No reply could be used, so this decision was lost. It cost one action.",
    "paused": "The study paused here. The bad replies before this do not count.",
}
STEPS_PER_TURN = 8  # read between two chances for another request
TRIAL_CHARS = 32  # of a trial's id in the name of a fork, which must be short enough for an id
Place = tuple[str, int | None, int | None, bool]  # map, x, y, and whether it woke there
Span = tuple[int, int]  # the first step and the last


@dataclass(frozen=True)
class ShownRequest:
    """All that one call sent."""

    system: str | None  # null for a helper call, whose whole body is the text
    text: str
    pictures: list[tuple[str, str | None]]  # each frame, and the words that were sent before it


@dataclass
class ShownCall:
    """One call, with what it sent and what came back."""

    purpose: str
    helper: str | None
    cost: str
    result: CallFinished | None  # null while it is in flight, or after a kill
    request: ShownRequest | None = None  # null if the record cannot give it
    lookup: LookedUp | None = None  # that its reply asked for
    sequel: str | None = None  # what became of the decision, if it was set aside here


class FullStep(ShownStep):
    """A decision with its calls, and what the oracle could tell."""

    calls: list[ShownCall]
    charges: list[tuple[str, str]]  # what a memory system paid for by itself, and the amount
    entries: list[tuple[str, str]]  # the key and JSON of each stored entry that it was shown
    reading: Json  # of the screen that was sent
    is_outside: bool  # an outside agent says nothing, and its entries are files that it could read
    outcome: Json  # after the last press, but for what the next screen tells or asks


class WantedFork(Settings):
    """The fork that the page asks the command for."""

    step: NonNegativeInt
    edit: Literal["wipe", "forget", "set"]
    key: str = ""
    content: str = ""  # the JSON that `set` gives the entry

    @property
    def options(self) -> list[str]:
        """The edit, as the command takes it."""
        values = {"wipe": [], "forget": [self.key], "set": [self.key, self.content]}
        return [f"--{self.edit}", *values[self.edit]]


class ViewedTrial(ShownTrial):
    """A trial with its calls, unless it is blind.

    A request is shown only if it has the hash that was recorded before it was sent.
    """

    def __init__(self, study: Study, slot: Slot, blind: bool) -> None:
        super().__init__(study, slot, blind)
        self._raw_lines = RawLines(self.trial.folder)
        self._reading = asyncio.Lock()  # the trial must not grow while a thread works on it

    async def timeline(self) -> "BlindTimeline":
        """The course of the whole trial. Its steps can be shown while that is worked out."""
        await self._read_until(sys.maxsize)
        async with self._reading:
            return await asyncio.to_thread(timeline_of, self, self.blind)

    async def page_step(self, step: int) -> Scene:
        """All that the page may show of a decision. Raises BadInput if there is no such step."""
        await self._read_until(step)
        if self.blind:
            return self.scene(step)
        seen_by_raters = self.step(step)
        view = self.steps[step]
        entries = dict(zip(view.decision.reads, view.memory, strict=False))
        if view.lookups:  # they record what was found, and not its key
            store = self.steps.store_before(step)
            found = {entry.text for entry in view.shown}
            entries |= {key: entry for key, entry in store.items() if entry.text in found}
        after = view.decision.actions[-1].reading
        return FullStep(
            **dict(seen_by_raters),
            calls=self._calls_at(step),
            charges=[(c.label, money(c.cost)) for c in self.trial.charges if c.step == step],
            entries=[(key, entry.text) for key, entry in entries.items()],
            reading=view.seen.model_dump(mode="json", exclude_defaults=True, exclude={"picks"}),
            is_outside=self.slot.condition.model.is_outside,
            outcome=after.model_dump(
                mode="json", exclude_defaults=True, exclude={"cues", "choice"}
            ),
        )

    def undecided_calls(self) -> list[ShownCall]:
        """The calls that have led to no decision, as far as the trace has been read."""
        return [] if self.blind else self._calls_at(self.trial.step)

    async def fork_command(self, path: Path, wanted: WantedFork) -> list[str]:
        """The words of a command that `fork` accepts. Raises BadInput with what it would say."""
        from parcelrun.forks.create import WantedEdit, make_edit, refusal  # slow to import

        step = wanted.step
        await self._read_until(step)
        self.scene(step)
        is_wipe = wanted.edit == "wipe"
        if refused := refusal(self.study, self.slot, step, is_wipe, wanted.key, self.trial):
            raise BadInput(refused)
        if wanted.edit == "set":
            try:
                edit = WantedEdit(False, [], {wanted.key: json.loads(wanted.content)})
            except (ValueError, RecursionError):
                raise BadInput("The entry's content must be one JSON object.") from None
            make_edit(edit, self.slot.condition, self.steps.store_at(step))
        trial = self.slot.id
        digest = sha256(repr([path.name, trial, wanted.options]).encode())
        name = f"fork-{trial[:TRIAL_CHARS]}-{step}-{wanted.edit}-{digest[:6]}"
        folders = (path.with_name(f"{name}-{number}") for number in count(1))
        out = next(folder for folder in folders if not folder.exists())
        place = [str(path), trial, "--step", str(step), "--out", str(out)]
        return ["parcelrun", "fork", *place, *wanted.options]

    async def _read_until(self, step: int) -> None:
        """Read the trace to a step or to its end, in turns with other requests."""
        trial = self.trial
        has_more = True
        while has_more and trial.step <= step:
            await asyncio.sleep(0)
            async with self._reading:
                has_more = trial.read_until(min(step, trial.step + STEPS_PER_TURN))
                if trial.decisions:
                    self.steps[trial.step - 1]  # now, so that a jump to the end need not wait

    def _calls_at(self, step: int) -> list[ShownCall]:
        trial = self.trial
        recorded = trial.inherited_calls if step < trial.first_step else trial.all_calls
        first = bisect_left(recorded, step, key=lambda call: call.started.step)
        end = bisect_left(recorded, step + 1, key=lambda call: call.started.step)
        calls = recorded[first:end]
        if not calls:
            return []
        requests = self._possible_requests(step)
        if step and any(call.is_control for call in calls):  # it repeats an earlier request
            requests |= self._possible_requests(step - 1)
            requests |= self._possible_requests(trial.first_step)
        lookups = {lookup.call: lookup for lookup in trial.lookups_at(step)}
        sequels = {}
        for each in trial.rounds_at(step):
            if each.end and each.calls:
                sequels[each.calls[-1].started.call] = SEQUELS[each.end.event]
        listed = []
        for call in calls:
            started = call.started
            shown = ShownCall(started.purpose, started.helper, _cost_in_words(call), call.finished)
            listed.append(shown)
            if started.helper:
                shown.request = self._helper_request(call)
                continue
            shown.lookup = lookups.get(started.call)
            shown.sequel = sequels.get(started.call)
            if request := requests.get(started.prompt_sha256):
                enforced = bool(started.settings.get("enforce_schema"))
                system = system_sent(request, self.slot.condition.model, enforced)
                labelled = zip_longest(request.images, request.labels)
                pictures = [(image.sha256, label) for image, label in labelled]
                shown.request = ShownRequest(system, request.text, pictures)
        return listed

    def _possible_requests(self, step: int) -> dict[str, Request]:
        """Every request that the record of a step could have led to, by its hash."""
        layout = layout_of(self.study.plan)
        calls = self.trial.calls_at(step)
        window = self.steps.window_before(step)
        lookups = self.trial.lookups_at(step)
        requests = []
        for memory, made in product(self._possible_reads(step), range(len(lookups) + 1)):
            request = layout.decision(self.slot.condition, window, memory, lookups[:made])
            requests.append(request)
            for call in calls:
                if (bad := call.finished) and (call.invalid or call.excused):
                    requests.append(layout.repair(request, bad.text, bad.problem or ""))
        for call in calls:
            if call.started.prompt is not None:
                requests.append(layout.question(call.started.prompt))
        return {request.sha256: request for request in requests}

    def _possible_reads(self, step: int) -> list[list[Entry]]:
        """What a step may have read. Only a decision records it, and no plug-in is ever run."""
        if step < self.trial.step:
            return [list(self.steps[step].memory)]
        if rerun := rerun_memory(self.study.plan, self.slot.condition, self.trial, self.steps):
            return [rerun.memory(step)]
        return [[], list(self.steps.store_before(step).values())]

    def _helper_request(self, call: Call) -> ShownRequest | None:
        raw = f"{self.trial.folder.relative_to(self.study.root)}/{RAW}"
        if not (call.finished and call.finished.raw_sha256 and self.study.holds(raw)):
            return None
        if line := self._raw_lines.find(call.finished.raw_sha256):
            return ShownRequest(None, compact(json.loads(line)["request"]), [])
        return None


def _cost_in_words(call: Call) -> str:
    if call.cost is not None:
        return money(call.cost) + (", reused" if call.started.reused else "")
    if call.started.reserve is None:
        return "cost unknown"
    return f"cost unknown, at most {money(call.started.reserve)}"


@dataclass(frozen=True)
class Told:
    """A moment at which the game tells a target fact."""

    step: int
    secret: str  # the fact's id
    text: str
    sent: bool  # false: it came and went between two presses of this step


@dataclass(frozen=True)
class ShownQuestion:
    """A choice that a trial met. Its pages are the tellings that have its id."""

    id: str
    step: int  # the first that had it on the screen
    last_step: int
    text: str
    options: dict[Button, str]  # empty if a pick takes a walk
    answer: str
    pick: str | None
    right: bool
    broken: Break | None  # the first link between its pages and the pick that did not hold
    queries: list[tuple[int, str, int]]  # the step and words of each lookup, and how much it found


@dataclass(frozen=True)
class ShownFork:
    """A step at which a trial was forked."""

    step: int
    edit: str  # in words
    entries: list[tuple[str, str, str | None]]  # each key, what it held, and what it then holds


@dataclass(frozen=True)
class ShownDetour:
    """A walk for which the agent had been shown a shorter way."""

    steps: Span
    walked: list[Button]
    shorter: list[Button]


@dataclass(frozen=True)
class BlindTimeline:
    """The course of a trial, as far as a rater may know it."""

    steps: int
    reached: dict[str, int]  # the step of each milestone


@dataclass(frozen=True)
class FullTimeline(BlindTimeline):
    """The course of a trial in a study that is not blind."""

    loops: list[Span]  # the repeated routes
    detours: list[ShownDetour]
    route: list[Place | None]  # after each step
    told: list[Told]
    questions: list[ShownQuestion]
    memory_changes: list[Span]
    findings: list[tuple[Finding, int | None]]  # each with the step that last told its target fact
    actions: int
    calls: int  # of every kind
    forks: list[ShownFork]


def timeline_of(shown: ShownTrial, blind: bool) -> BlindTimeline:
    """The timeline of a trial, as far as it has been read."""
    trial = shown.trial
    result = evaluate(shown.study, shown.slot, trial, ratings(shown.study))
    measured = result.measured
    reached = {mark.milestone: mark.step for mark in measured.marks}
    if blind:
        return BlindTimeline(trial.step, reached)
    step_of_action = [step for step, _, _ in trial.actions()]
    told = _told(trial)
    findings = []
    for finding in measured.findings:
        if finding.standing != "rejected":
            findings.append((finding, _told_step(shown, told, finding)))
    detours = []
    for detour in measured.detours:
        steps = detour.walked[0].step, detour.walked[-1].step
        detours.append(ShownDetour(steps, [move.button for move in detour.walked], detour.shorter))
    is_region = bool(trial.started and trial.started.region)
    return FullTimeline(
        steps=trial.step,
        reached=reached,
        loops=[(step_of_action[loop.start], step_of_action[loop.end]) for loop in measured.repeats],
        detours=detours,
        route=[_place(decision.actions[-1].reading, is_region) for decision in trial.decisions],
        told=told,
        questions=_questions(shown, result.traced),
        memory_changes=_memory_changes(trial),
        findings=findings,
        actions=int(measured.row["actions"] or 0),
        calls=len(trial.all_calls),
        forks=_forks(trial),
    )


def _questions(shown: ShownTrial, traced: Sequence[Traced]) -> list[ShownQuestion]:
    trial = shown.trial
    if not (traced and trial.started):
        return []
    steps = defaultdict(list)
    choices = {}
    for step, seen, _ in trial.actions():
        if seen.choice:
            steps[seen.choice.secret].append(step)
            choices[seen.choice.secret] = seen.choice
    questions = []
    for each in traced:
        if each.step is None or each.story is None:
            continue
        id = each.secret
        choice = choices.get(id)
        last_step = max(steps[id], default=each.step)
        queries = []
        for step in range(each.step, last_step + 1):
            queries += [(step, made.query, len(made.found)) for made in trial.lookups_at(step)]
        question = ShownQuestion(
            id=id,
            step=each.step,
            last_step=last_step,
            text=each.story.question,
            options=choice.options if choice else {},
            answer=each.story.answer,
            pick=each.story.pick,
            right=each.right,
            broken=each.broken,
            queries=queries,
        )
        questions.append(question)
    return questions


def _forks(trial: Trial) -> list[ShownFork]:
    forks = []
    store: dict[str, Entry] = {}
    step = 0
    for fork in trial.forks:
        for decision in trial.decisions[step : fork.step]:
            apply_changes(store, decision.changes)
        step = fork.step
        entries = []
        for change in fork.edit.changes if fork.edit else []:
            if held := store.get(change.key):
                entries.append((change.key, held.text, change.entry.text if change.entry else None))
            apply_changes(store, [change])
        forks.append(ShownFork(step, _edit_in_words(fork), entries))
    return forks


def _edit_in_words(fork: Forked) -> str:
    if fork.edit is None:
        return "memory unchanged"
    if fork.edit.wipe:
        return "memory wiped"
    return ", ".join(f"{change.operation} {change.key}" for change in fork.edit.changes)


def _told(trial: Trial) -> list[Told]:
    """Each telling, at the first step that had it on its screen."""
    told = []
    before: dict[str, str] = {}
    seen = trial.started.reading if trial.started else Reading()
    for decision in trial.decisions:
        on_screen = seen.cues
        for fact, text in on_screen.items():
            if before.get(fact) != text:
                told.append(Told(decision.step, fact, text, sent=True))
        after = decision.actions[-1].reading
        between: dict[str, str] = {}
        for action in decision.actions[:-1]:
            between |= action.reading.cues
        for fact, text in between.items():
            if text not in (on_screen.get(fact), after.cues.get(fact)):
                told.append(Told(decision.step, fact, text, sent=False))
        before = on_screen if after.map == seen.map else {}  # a new page may say the same again
        seen = after
    return told


def _told_step(shown: ShownTrial, told: list[Told], finding: Finding) -> int | None:
    """Where the target fact that was due at a finding's decision had last been told."""
    if finding.start_step >= shown.trial.step:
        return None
    view = shown.steps[finding.start_step]
    due = view.decision.actions[-1].reading.picks.keys() - view.seen.picks.keys()
    if view.seen.choice:
        due.add(view.seen.choice.secret)
    steps = [each.step for each in told if each.secret in due and each.step <= view.step]
    return max(steps, default=None)


def _memory_changes(trial: Trial) -> list[Span]:
    """The runs of steps that changed the store."""
    spans: list[Span] = []
    for decision in trial.decisions:
        if all(change.rejected is not None for change in decision.changes):
            continue
        first = decision.step
        if spans and spans[-1][1] == decision.step - 1:
            first, _ = spans.pop()
        spans.append((first, decision.step))
    return spans


def _place(reading: Reading, is_region: bool) -> Place | None:
    if reading.map is None:
        return None
    group, number = reading.map
    if is_region:  # each place is one tile of its map
        return "region", group, number, reading.boundary == "night"
    return f"{group}.{number}", reading.x, reading.y, False
