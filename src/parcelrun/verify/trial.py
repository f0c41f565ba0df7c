"""Does a trial's trace obey the protocol, and does the game do what it says?

The audit of a trace needs no ROM and holds in every release, except that a memory is run again only
at the version that played. The replay presses every button again, and checks the pictures.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

from parcelrun.agent.layouts import layout_of, recorded_reply
from parcelrun.emulator import Frame
from parcelrun.evidence.context import AgentContext, Steps, StepView, WorkingWindow, entries_shown
from parcelrun.evidence.events import (
    Decision,
    DecisionLost,
    Entry,
    Paused,
    Reply,
    TrialStarted,
    dollars,
    sha256,
)
from parcelrun.evidence.plan import Plan, PlannedCondition, Slot
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import Call
from parcelrun.evidence.trial import Trial
from parcelrun.forks.records import fork_problems
from parcelrun.games.console import Console
from parcelrun.memory.protocol import shared_caps
from parcelrun.memory.registry import KNOWN, can_rerun, caps_for
from parcelrun.models.cost import cost_bound, input_bound
from parcelrun.models.protocol import Request
from parcelrun.plugins.load import is_stateful
from parcelrun.study.conformance import MemoryReplay
from parcelrun.study.progress import Progress
from parcelrun.verify.calls import Problem

RequestAfter = Callable[[int], Request]  # so many lookups
LARGEST_ADDITION = 32_000  # bytes that a repair or a summary can add to a request
# What differs in a replay, by the field of an action.
DIFFERENCES = {
    "reached": "milestones",
    "frame": "picture",
    "reading": "oracle reading",
    "frames": "timing",
}


class TraceAudit:
    """Goes through one trial's record, step by step."""

    def __init__(
        self, study: Study, slot: Slot, trial: Trial, started: TrialStarted, steps: Steps
    ) -> None:
        self.study = study
        self.plan = study.plan
        self.slot = slot
        self.trial = trial
        self.started = started
        self.steps = steps
        self.layout = layout_of(self.plan)
        self.caps = caps_for(slot.condition.memory, self.plan.agent)
        self.context = AgentContext(self.plan.agent, started.frame)
        self.progress = Progress(self.plan, started)
        self.rerun = rerun_memory(self.plan, slot.condition, trial, self.steps)
        self.unreached = {m.id for m in self.plan.scenario.milestones if m.when}

    def problems(self) -> Iterator[Problem]:
        """All that is wrong, up to the first step that is."""
        if self.started.trial != self.slot.id or self.started.study_sha256 != self.study.sha256:
            yield Problem(0, "the trace belongs to another trial, or the frozen study was changed")
        if self.started.frame != self.slot.pair.first_frame:
            yield Problem(0, "the first frame is not the pair's")
        for what in fork_problems(self.study, self.slot, self.trial):
            yield Problem(self.trial.first_step, what)
        yield from self._cap()
        for view in self.steps:
            calls = _StepCalls(self.plan, self.slot.condition, self.trial, view.step)
            found = [
                *self._rounds(calls),
                *self._request(view, calls),
                *self._presses(view.decision),
            ]
            if found:
                yield from (Problem(view.step, what) for what in found)
                return  # all that follows rests on this step
            self.context.follow(view.decision)
        calls = _StepCalls(self.plan, self.slot.condition, self.trial, self.trial.step)
        for what in (*self._rounds(calls), *self._last_prompts(calls), *self._ending()):
            yield Problem(self.trial.step, what)

    def _rounds(self, calls: "_StepCalls") -> Iterator[str]:
        """The step's calls must keep to the rules, and each lost decision must have had room."""
        yield from calls.round_problems()
        yield from calls.lookup_problems()
        for _ in self.trial.lost_at(calls.step):
            if reason := self.progress.stop_reason(ended=False):
                yield f"play went on after {reason}"
            self.progress.lose_decision()

    def _request(self, view: StepView, calls: "_StepCalls") -> Iterator[str]:
        """The request must be the one that the record gives, and the reply the model's own."""
        decision = view.decision
        if decision.frame_before != view.window.frames[-1]:
            yield "the frame before is not the one after the last action"
        if len(view.memory) != len(decision.reads):
            yield "memory was read that was never written"
            return
        yield from self._shown_memory(view.shown)
        request_after = calls.requests(view.window, view.memory)
        if request_after(len(view.lookups)).sha256 != decision.prompt_sha256:
            yield "the prompt rebuilt from the record is not the one that was sent"
        yield from calls.prompt_problems(request_after)
        if not calls.gave(decision.reply):
            yield "the recorded reply is not the one valid reply of its step"
        elif self.rerun:
            yield from self.rerun.problems(view)

    def _shown_memory(self, shown: Sequence[Entry]) -> Iterator[str]:
        if not self.caps.hold(shown):
            yield "more memory was read than the caps allow"
        if not self.context.has_seen(shown):
            yield "memory showed a screenshot that the agent had not seen"

    def _last_prompts(self, calls: "_StepCalls") -> Iterator[str]:
        """The calls after the last decision. Only the memory can say what their request held."""
        step = self.trial.step
        memory = self.rerun.memory(step) if self.rerun else []
        lookups = self.trial.lookups_at(step)
        yield from self._shown_memory(entries_shown(memory, lookups))
        if self.rerun:
            yield from calls.prompt_problems(calls.requests(self.context.window, memory))
            yield from self.rerun.lookup_problems(step, memory, lookups)

    def _presses(self, decision: Decision) -> Iterator[str]:
        pressed = [action.button for action in decision.actions]
        requested = decision.reply.buttons
        if pressed != requested[: len(pressed)]:
            yield "the presses are not the ones that the model asked for"
        too_many = len(requested) > self.plan.agent.max_actions_per_decision
        if too_many or not set(requested) <= set(self.plan.environment.buttons):
            yield "the study does not allow these presses"
        is_timed = decision.step > self.trial.first_step
        began = self.trial.decisions[decision.step - 1].elapsed if is_timed else 0
        if began >= self.plan.budget.max_wall_time_seconds:
            yield "play went on after the time ran out"
        for index, action in enumerate(decision.actions):
            if index and self.progress.drops_later_presses:
                yield "a list of presses went on past a screen that the agent had to see"
            if reason := self.progress.stop_reason(ended=False):
                yield f"play went on after {reason}"
            self.progress.count(action)
            for reached in action.reached:
                if reached.milestone not in self.unreached:
                    yield f"milestone {reached.milestone} is unknown, or scores twice"
                self.unreached.discard(reached.milestone)
        is_last = decision.step == self.trial.step - 1
        if len(pressed) < len(requested) and not (is_last or self.progress.drops_later_presses):
            yield "presses that the model asked for were left out"
        self.progress.decisions += 1

    def _cap(self) -> Iterator[Problem]:
        cap = self.plan.budget.max_cost
        if cap is None:
            return
        spent = 0.0
        for call in self.trial.all_calls:
            started = call.started
            if started.reserve is None or dollars(spent + started.reserve) > cap + 1e-9:
                yield Problem(started.step, f"call {started.call} did not fit under max_cost")
            spent += (started.reserve or 0) if call.cost is None else call.cost

    def _ending(self) -> Iterator[str]:
        stop = self.trial.stop
        if stop is None:
            return
        if self.trial.call_in_flight:
            yield "a call has no result"
        last_calls = self.trial.open_calls(stop.step)
        # The clock is read between decisions, so it binds only if it is the reason given.
        clock = stop.elapsed if stop.reason == "TIME_BUDGET_EXHAUSTED" else 0
        if due := self.progress.result_due(last_calls, stop.reason == "MISSION_ENDED", clock):
            follows = stop.reason == due
        elif stop.reason == "MODEL_API_FAILURE":
            faults = [call for call in self.trial.calls_at(stop.step) if not call.answer]
            follows = len(faults) > self.plan.agent.technical_retries
        elif stop.reason == "COST_BUDGET_EXHAUSTED":
            follows = self._near_the_cap()
        else:
            follows = stop.technical
        if not follows:
            yield f"the record does not lead to {stop.reason}"

    def _near_the_cap(self) -> bool:
        """The refused call is not on record, so this allows for the dearest that it could be."""
        condition = self.slot.condition
        cap = self.plan.budget.max_cost
        is_open_ended = condition.policy_version is None or bool(condition.helpers)
        if cap is None or condition.price is None or is_open_ended:
            return cap is not None  # a plug-in's charge or helper call can be any size
        window = self.steps.window_before(self.trial.step)
        store = self.steps.store_before(self.trial.step)
        lookups = self.trial.lookups_at(self.trial.step)
        request = self.layout.decision(condition, window, store.values(), lookups)
        done = [call.finished for call in self.trial.calls if call.finished]
        tokens = input_bound(request, condition.model, self.plan.environment.scale)
        tokens += LARGEST_ADDITION + max((call.usage.input or 0 for call in done), default=0)
        bound = cost_bound(tokens, condition.model, condition.price)
        dearest = max((call.cost.total or 0 for call in done), default=0)
        return (self.trial.spend().upper or 0) + max(bound, dearest) > cap


class _StepCalls:
    """The calls of one step: its requests, their repairs, and a memory's own questions."""

    def __init__(self, plan: Plan, condition: PlannedCondition, trial: Trial, step: int) -> None:
        self.step = step
        self._plan = plan
        self._condition = condition
        self._layout = layout_of(plan)
        self._max_lookups = shared_caps(plan.agent).lookups
        self._rounds = trial.rounds_at(step)
        self._calls = trial.calls_at(step)
        self._lookups = trial.lookups_at(step)
        self._is_decided = step < trial.step
        self._trial = trial

    def round_problems(self) -> Iterator[str]:
        """A decision is lost when, and only when, a reply and every repair of it were bad."""
        tries = self._plan.agent.invalid_output_retries + 1
        for each in self._rounds:
            replies = [call for call in each.calls if call.answer and call.is_for_decision]
            # Each request has its own repairs, and a lookup makes a new request.
            asked = Counter(map(self._lookups_before, replies))
            bad = Counter(self._lookups_before(call) for call in replies if call.invalid)
            if max(asked.values(), default=0) > tries:
                yield "a decision was asked for more often than the study allows"
            could_press = any(map(self._is_press, replies))
            if each.end and (could_press or self._plan.rules.bad_decision != "lost"):
                yield "a decision was set aside against the study's rules"
            for call in each.calls:
                if self._is_wrongly_invalid(call):
                    yield f"call {call.started.call} is marked as a bad reply, and is not one"
            is_used_up = bad[max(asked, default=0)] >= tries
            if isinstance(each.end, DecisionLost) and not is_used_up:
                yield "a decision was lost before its repairs were used up"
            if isinstance(each.end, Paused) and not self._may_be_excused(each.calls):
                yield "bad replies are excused, though their server had shown that it was sound"

    def _may_be_excused(self, calls: list[Call]) -> bool:
        """Once play has begun, only a decision's last try may be, unless a control call passed."""
        trial = self._trial
        if not calls or self.step < trial.first_step:  # the parent's record was verified
            return True
        later = trial.calls[calls[-1].started.call + 1 :]
        controls = list(takewhile(lambda call: call.is_control, later))
        if controls and controls[-1].finished and controls[-1].finished.problem is None:
            return False
        has_begun = self.step > trial.first_step
        return (
            not has_begun
            or sum(call.excused for call in calls) > self._plan.agent.invalid_output_retries
        )

    def lookup_problems(self) -> Iterator[str]:
        """The lookups on record must be those that the replies asked for."""
        asked: list[tuple[int, str, int]] = []
        for call in self._calls:
            if _is_valid(call) and (query := self._query(call)):
                left = self._max_lookups - len(asked) - 1
                asked.append((call.started.call, query, left))
        recorded = [(each.call, each.query, each.lookups_left) for each in self._lookups]
        was_cut_short = not self._is_decided and recorded == asked[:-1]
        if recorded != asked and not was_cut_short:
            yield "the lookups on record are not those that the model asked for"

    def requests(self, window: WorkingWindow, memory: Sequence[Entry]) -> RequestAfter:
        """Builds the step's requests as they are needed: a forged step may have any number."""

        @lru_cache(maxsize=1)
        def request_after(lookups: int) -> Request:
            return self._layout.decision(self._condition, window, memory, self._lookups[:lookups])

        return request_after

    def prompt_problems(self, request_after: RequestAfter) -> Iterator[str]:
        """Each call must have sent the step's request, a repair of it, or a memory's question."""
        for each in self._rounds:
            bad = None  # the reply that the next request must repair
            for call in each.calls:
                if call.started.purpose == "memory":
                    due = self._layout.question(call.started.prompt or "")
                else:
                    due = request_after(self._lookups_before(call))
                    if bad:
                        due = self._layout.repair(due, bad.text, bad.problem or "")
                if call.started.prompt_sha256 != due.sha256:
                    yield f"call {call.started.call} sent a prompt that the record does not explain"
                if call.is_for_decision and (call.invalid or call.excused):
                    bad = call.finished
                elif _is_valid(call):
                    bad = None

    def gave(self, reply: Reply) -> bool:
        """Whether this is what the model sent, in the step's one valid reply with a press."""
        presses = [call.answer for call in self._calls if call.answer and self._is_press(call)]
        if len(presses) != 1:
            return False
        sent = recorded_reply(self._plan, self._condition, presses[0].text)
        if sent and self._layout.strict and self._condition.policy_version is None:
            # A plug-in's part may have defaults that only its code knows.
            sent = sent.model_copy(update={"memory": reply.memory})
        return sent == reply

    def _lookups_before(self, call: Call) -> int:
        return sum(lookup.call < call.started.call for lookup in self._lookups)

    def _query(self, call: Call) -> str:
        """What a call's reply looks up. Empty if nothing, or if the lookups were used up."""
        if call.finished is None or self._lookups_before(call) >= self._max_lookups:
            return ""
        return self._layout.query(call.finished.text or "", self._condition.reply_schema)

    def _is_press(self, call: Call) -> bool:
        return _is_valid(call) and not self._query(call)

    def _is_wrongly_invalid(self, call: Call) -> bool:
        """A strict layout leaves this to the memory's code, so there it cannot be told."""
        done = call.finished
        if self._layout.strict or not call.is_for_decision or done is None:
            return False
        if done.outcome != "answered" or done.problem is None:
            return False
        return bool(self._query(call) or recorded_reply(self._plan, self._condition, done.text))


def _is_valid(call: Call) -> bool:
    """Whether a call asked what to press, and got a reply that could be used."""
    return call.is_for_decision and call.answer is not None and not call.invalid


def rerun_memory(
    plan: Plan, condition: PlannedCondition, trial: Trial, steps: Steps
) -> MemoryReplay | None:
    """The rerun of a trial's memory, or null if this release does not have that version of it."""
    if can_rerun(condition):
        return MemoryReplay(plan, condition, trial, steps)
    return None


def memory_problems(plan: Plan) -> Iterator[str]:
    """Memories that no release up to this one had. Naming one must not excuse it from its rerun."""
    for condition in plan.conditions:
        if not _is_known(condition):
            yield (
                "frozen/manifest.json: no release up to this one has the memory "
                f"{condition.memory} as it is described there. Either it was edited, or a later "
                "release wrote it: then upgrade Parcelrun"
            )


def _is_known(condition: PlannedCondition) -> bool:
    if condition.policy_version is None:
        return ":" in condition.memory  # a plug-in
    built_in = KNOWN.get(condition.memory)
    if built_in is None or condition.stateful != is_stateful(built_in):
        return False
    return 1 <= condition.policy_version <= built_in.version


def memory_note(condition: PlannedCondition) -> str | None:
    """What to tell the reader about a memory that was not run again."""
    if can_rerun(condition):
        return None
    given = "its logged reads and changes were taken as given"
    if condition.policy_version is None:
        return f"The plug-in {condition.memory} was not run: {given}."
    if condition.model.is_outside:
        return "No outside agent was run: its logged files were taken as given."
    name = f"{condition.memory}@{condition.policy_version}"
    if condition.services:
        return f"The memory {name} was not run, since it needs its server: {given}."
    if condition.stateful:
        return f"The memory {name} was not run, since it needs its library: {given}."
    return f"The memory {name} was not rechecked, since this release does not have it: {given}."


@lru_cache(maxsize=2048)
def _accepted(frame: str, scale: int) -> set[str]:
    """The hashes of the PNGs known to show this frame. The trials of a pair share many."""
    return set()


class Pictures:
    """Checks each of a trial's PNG files once."""

    def __init__(self, trial: Trial, scale: int, optional: bool) -> None:
        """`optional`: a bundle of a commercial game has none, and a replay redraws them."""
        self._trial = trial
        self._scale = scale
        self._optional = optional
        # A fork draws its inherited frames as it catches up, which it does before any call.
        self._is_undrawn = bool(trial.forks) and not trial.calls
        self._seen: set[str] = set()

    def problems(self, step: int, name: str, replayed: Frame | None = None) -> Iterator[Problem]:
        """Whether a frame's file is missing or shows something else."""
        if name in self._seen:
            return
        self._seen.add(name)
        path = self._trial.frame_path(name)
        try:
            png = path.read_bytes()
        except FileNotFoundError:
            if self._is_undrawn:
                return
            if not self._optional:
                yield Problem(step, f"frames/{path.name} is missing")
            elif replayed:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(replayed.png(self._scale))
            return
        accepted = _accepted(name, self._scale)
        digest = sha256(png)
        # Encoding is much quicker than decoding, and settles it unless the encoder has changed.
        if (
            digest in accepted
            or (replayed and replayed.png(self._scale) == png)
            or self._shows(png) == name
        ):
            accepted.add(digest)
        else:
            yield Problem(step, f"frames/{path.name} is not the picture that its name stands for")

    def _shows(self, png: bytes) -> str | None:
        try:
            return Frame.from_png(png, self._scale).sha256
        except ValueError:
            return None


def replay(
    trial: Trial, started: TrialStarted, pictures: Pictures, console: Console
) -> Iterator[Problem]:
    """Press a trial's buttons again from its first frame, until the game and the trace part."""
    machine = console.machine
    if (
        machine.frame().sha256 != started.frame
        or console.oracle.read() != started.reading
        or console.oracle.secrets != started.secrets
        or console.oracle.region != started.region
    ):
        yield Problem(0, "the replay starts differently")
        return
    yield from pictures.problems(0, started.frame, machine.frame())
    for step, _, recorded in trial.actions():
        if console.ended:
            yield Problem(step, "play went on after the mission ended")
            return
        if (action := console.press(recorded.button)) != recorded:
            words = []
            for field, word in DIFFERENCES.items():
                if getattr(action, field) != getattr(recorded, field):
                    words.append(word)
            yield Problem(step, f"the replay differs in its {' and '.join(words)}")
            return
        yield from pictures.problems(step, action.frame, machine.frame())
    if trial.stop and trial.stop.reason == "MISSION_ENDED" and not console.ended:
        yield Problem(trial.stop.step, "the mission had not ended")
