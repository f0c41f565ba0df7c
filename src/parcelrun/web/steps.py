"""What `view` shows of a trial: its timeline, and the calls of each step."""

import json
from bisect import bisect_left
from dataclasses import dataclass
from itertools import product, zip_longest

from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.results import evaluate
from parcelrun.analysis.timeline import Finding
from parcelrun.evidence.events import Entry, Forked, LookedUp, Reading, Usage, compact
from parcelrun.evidence.trace import RAW, Call, RawLines
from parcelrun.evidence.trial import Trial
from parcelrun.labelling.frozen import ratings
from parcelrun.labelling.packet import ShownTrial
from parcelrun.manifest.model import ModelSettings
from parcelrun.models.cost import system_sent
from parcelrun.models.protocol import Request
from parcelrun.report.tables import money
from parcelrun.verify.trial import rerun_memory

# The calls of a step as `view` shows them: what each request held, and what came back.
#
# A request is shown only if it has the hash that was recorded before it was sent.

LOST = "No reply could be used, so this decision was lost. It cost one action."
EXCUSED = "The study paused here. The bad replies before this do not count."


@dataclass(frozen=True)
class Picture:
    """A screenshot in a request."""

    frame: str
    label: str | None  # the words that were sent before it


@dataclass(frozen=True)
class ShownRequest:
    """All that one call sent."""

    system: str | None  # null for a helper call, whose whole body is the text
    text: str
    pictures: list[Picture]


@dataclass
class ShownCall:
    """One call. Its result is null while it is in flight, or after a kill."""

    purpose: str
    helper: str | None
    request: ShownRequest | None  # null if the record cannot give it
    cost: str
    outcome: str | None = None
    text: str | None = None
    problem: str | None = None
    usage: Usage | None = None
    latency: float | None = None
    lookup: LookedUp | None = None  # that its reply asked for
    sequel: str | None = None  # what became of the decision, if it was set aside here


class ShownCalls:
    """The calls of one trial."""

    def __init__(self, shown: ShownTrial) -> None:
        self._shown = shown
        self._layout = layout_of(shown.study.plan)
        self._helper_lines = RawLines(shown.trial.folder)

    def at(self, step: int) -> list[ShownCall]:
        """Every call of a step, in order. The step may be the one that has no decision yet."""
        trial = self._shown.trial
        recorded = trial.inherited_calls if step < trial.first_step else trial.all_calls
        first = bisect_left(recorded, step, key=_step_of)
        end = bisect_left(recorded, step + 1, key=_step_of)
        calls = recorded[first:end]
        if not calls:
            return []
        requests = self._requests(step)
        if step and any(call.is_control for call in calls):  # it repeats an earlier request
            requests |= self._requests(step - 1)
        lookups = {lookup.call: lookup for lookup in trial.lookups_at(step)}
        sequels = {}
        for each in trial.rounds_at(step):
            if each.end and each.calls:
                is_lost = each.end.event == "decision_lost"
                sequels[each.calls[-1].started.call] = LOST if is_lost else EXCUSED
        model = self._shown.slot.condition.model
        listed = []
        for call in calls:
            if call.started.helper:
                listed.append(self._helper_call(call))
                continue
            request = requests.get(call.started.prompt_sha256)
            shown = _show_call(call, _show_request(request, call, model) if request else None)
            shown.lookup = lookups.get(call.started.call)
            shown.sequel = sequels.get(call.started.call)
            listed.append(shown)
        return listed

    def _requests(self, step: int) -> dict[str, Request]:
        """Every request that the record of a step could have led to, by its hash."""
        trial = self._shown.trial
        condition = self._shown.slot.condition
        calls = trial.calls_at(step)
        window = self._shown.steps.window_before(step)
        lookups = trial.lookups_at(step)
        bad_replies = [call.finished for call in calls if call.invalid or call.excused]
        requests = []
        for memory, count in product(self._possible_reads(step), range(len(lookups) + 1)):
            request = self._layout.decision(condition, window, memory, lookups[:count])
            requests.append(request)
            for bad in filter(None, bad_replies):
                requests.append(self._layout.repair(request, bad.text, bad.problem or ""))
        for call in calls:
            if call.started.prompt is not None:
                requests.append(self._layout.question(call.started.prompt))
        return {request.sha256: request for request in requests}

    def _possible_reads(self, step: int) -> list[list[Entry]]:
        """What a step may have read. Only a decision records it, and no plug-in is ever run."""
        shown = self._shown
        if step < shown.trial.step:
            return [list(shown.steps[step].memory)]
        policy = rerun_memory(shown.study.plan, shown.slot.condition, shown.trial, shown.steps)
        if policy:
            return [policy.memory(step)]
        return [[], list(shown.steps.store_before(step).values())]

    def _helper_call(self, call: Call) -> ShownCall:
        shown = _show_call(call, request=None)
        raw = f"{self._shown.trial.folder.relative_to(self._shown.study.root)}/{RAW}"
        if call.finished and call.finished.raw_sha256 and self._shown.study.holds(raw):
            line = self._helper_lines.find(call.finished.raw_sha256)
            if line:
                shown.request = ShownRequest(None, compact(json.loads(line)["request"]), [])
        return shown


def _step_of(call: Call) -> int:
    return call.started.step


def _show_request(request: Request, call: Call, model: ModelSettings) -> ShownRequest:
    system = system_sent(request, model, bool(call.started.settings.get("enforce_schema")))
    labelled = zip_longest(request.images, request.labels)
    pictures = [Picture(image.sha256, label) for image, label in labelled]
    return ShownRequest(system, request.text, pictures)


def _show_call(call: Call, request: ShownRequest | None) -> ShownCall:
    started = call.started
    cost = money(call.cost)
    if call.cost is None:
        bound = "" if started.reserve is None else f", at most {money(started.reserve)}"
        cost = f"cost unknown{bound}"
    shown = ShownCall(started.purpose, started.helper, request, cost)
    if result := call.finished:
        shown.outcome = result.outcome
        shown.text = result.text
        shown.problem = result.problem
        shown.usage = result.usage
        shown.latency = result.latency
    return shown


# What `view` shows of a whole trial.

Place = tuple[str, int | None, int | None]  # map, x, y
Span = tuple[int, int]  # the first step and the last


@dataclass(frozen=True)
class Told:
    """A moment at which the game tells a secret."""

    step: int
    secret: str
    text: str
    sent: bool  # false: it came and went between two presses of this step


@dataclass(frozen=True)
class LinkedFinding:
    """A finding, with the step at which the secret that it is about was last told."""

    finding: Finding
    told_step: int | None


@dataclass(frozen=True)
class ForkPoint:
    """A step at which a fork took the trial up."""

    step: int
    edit: str


@dataclass(frozen=True)
class BlindTimeline:
    """The course of a trial, as far as a rater may know it."""

    steps: int
    reached: dict[str, int]  # the step of each milestone


@dataclass(frozen=True)
class FullTimeline(BlindTimeline):
    """The course of a trial in a study that is not blind."""

    loops: list[Span]  # the repeated routes
    route: list[Place | None]  # after each step
    told: list[Told]
    memory_changes: list[Span]
    findings: list[LinkedFinding]
    actions: int
    calls: int  # of every kind
    forks: list[ForkPoint]


def timeline_of(shown: ShownTrial, blind: bool) -> BlindTimeline:
    """The timeline of a trial, as far as it has been read."""
    trial = shown.trial
    measured = evaluate(shown.study, shown.slot, trial, ratings(shown.study)).measured
    reached = {mark.milestone: mark.step for mark in measured.marks}
    if blind:
        return BlindTimeline(trial.step, reached)
    step_of_action = [step for step, _, _ in trial.actions()]
    told = _told(trial)
    standing = [finding for finding in measured.findings if finding.standing != "rejected"]
    return FullTimeline(
        steps=trial.step,
        reached=reached,
        loops=[(step_of_action[loop.start], step_of_action[loop.end]) for loop in measured.repeats],
        route=[_place(decision.actions[-1].reading) for decision in trial.decisions],
        told=told,
        memory_changes=_memory_changes(trial),
        findings=[LinkedFinding(each, _told_step(shown, told, each)) for each in standing],
        actions=measured.metrics.counts.actions,
        calls=len(trial.all_calls),
        forks=[ForkPoint(fork.step, _edited(fork)) for fork in trial.forks],
    )


def _edited(fork: Forked) -> str:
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
        for secret, text in on_screen.items():
            if before.get(secret) != text:
                told.append(Told(decision.step, secret, text, sent=True))
        after = decision.actions[-1].reading
        between: dict[str, str] = {}
        for action in decision.actions[:-1]:
            between |= action.reading.cues
        for secret, text in between.items():
            if text not in (on_screen.get(secret), after.cues.get(secret)):
                told.append(Told(decision.step, secret, text, sent=False))
        before = on_screen if after.map == seen.map else {}  # a new page may say the same again
        seen = after
    return told


def _told_step(shown: ShownTrial, told: list[Told], finding: Finding) -> int | None:
    """Where the secret that was due at a finding's decision had last been told."""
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


def _place(reading: Reading) -> Place | None:
    if reading.map is None:
        return None
    group, number = reading.map
    return f"{group}.{number}", reading.x, reading.y
