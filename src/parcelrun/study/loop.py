"""The loop of one trial: observe, ask, look up, validate, press, read the oracle, record."""

from collections import OrderedDict
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from parcelrun.agent.contract import make_contract
from parcelrun.agent.layouts import layout_of
from parcelrun.budget import Stopped
from parcelrun.emulator import Frame
from parcelrun.errors import CheckFailed, Halted
from parcelrun.evidence.context import AgentContext, Steps, apply_changes, entries_shown
from parcelrun.evidence.events import (
    Action,
    CallFinished,
    Decision,
    DecisionLost,
    Entry,
    Forked,
    LookedUp,
    Paused,
    Purpose,
    Stop,
    TrialStarted,
    derive_seed,
)
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.evidence.study import CODE, count_ended
from parcelrun.evidence.trace import FRAMES, LogWriter, frame_path
from parcelrun.evidence.trial import Trial, read_stop
from parcelrun.games.console import Console
from parcelrun.manifest.model import hardware_of
from parcelrun.manifest.study import Button
from parcelrun.memory.protocol import Lookup, Searchable, Turn, count_matches
from parcelrun.memory.registry import caps_for, make_memory
from parcelrun.models.caller import Caller, Excused, Signals, find_control
from parcelrun.models.errors import redact
from parcelrun.models.protocol import Model, Request, Screenshot
from parcelrun.plugins.load import UsesWorkspace, is_metered, offline
from parcelrun.plugins.trial import TrialPlugins
from parcelrun.study.conformance import MemoryReplay
from parcelrun.study.progress import Progress
from parcelrun.version import VERSION

if TYPE_CHECKING:  # the MCP library is slow to import
    from parcelrun.plugins.outside import OutsideAgent

MEMORY_QUESTION = -1  # in a seed, where a decision's call has its attempt
LONGEST_CAUSE = 2000  # characters of a pause's cause that are recorded
RECENT_FRAMES = 64  # kept beside those of the largest request


def play_trial(
    plan: Plan,
    study_sha256: str,
    slot: Slot,
    past: Trial,
    console: Console,
    model: Model,
    signals: Signals,
) -> Stop:
    """Play a trial to its stop. `console` is at the pair's first frame; `past` has no stop yet."""
    frame = console.machine.frame()
    if frame.sha256 != slot.pair.first_frame:
        raise Halted(f"Pair {slot.pair.number} no longer starts on its frozen first frame.")
    started = past.started or TrialStarted(
        step=0,
        trial=slot.id,
        study_sha256=study_sha256,
        frame=frame.sha256,
        reading=console.oracle.read(),
        secrets=console.oracle.secrets,
        region=console.oracle.region,
        version=VERSION,
        hardware=hardware_of(slot.condition.model),
    )
    with closing(LogWriter(past)) as writer:
        loop = _TrialLoop(plan, slot, started, past, console, model, writer, signals)
        return loop.play()


class _TrialLoop:
    """A trial in play. It first replays what `past` has recorded, and so catches up with it."""

    def __init__(
        self,
        plan: Plan,
        slot: Slot,
        started: TrialStarted,
        past: Trial,
        console: Console,
        model: Model,
        writer: LogWriter,
        signals: Signals,
    ) -> None:
        self.plan = plan
        self.slot = slot
        self.console = console
        self.writer = writer
        self.frames = _FrameFiles(past.folder, plan.environment.scale)
        self.frames.save(console.machine.frame())
        if past.last is None:
            writer.append(started)
        elif not isinstance(past.last, Forked):
            writer.note_resume(past.step)
        self.layout = layout_of(plan)
        self.memory = make_memory(slot.condition, plan.agent)
        self.caps = caps_for(slot.condition.memory, plan.agent)
        self.contract = make_contract(plan, self.memory)
        # A reply is read to validate it, and then again to act on it.
        self._parse = lru_cache(maxsize=1)(self.contract.parse)
        self._query = lru_cache(maxsize=1)(self.layout.query)
        self.context = AgentContext(plan.agent, started.frame)
        self.progress = Progress(plan, started)
        self._nights = 0
        self._steps_since_night = 0
        self._past = past
        self._step = past.step
        self._lookups = past.lookups_at(past.step)  # of this step; a lost decision keeps them
        self._bad_reply: CallFinished | None = None  # the last, until a valid one follows
        self._reads: list[str] | None = None  # of this step; a lost decision keeps them
        self._plugins = None
        is_built_in = slot.condition.policy_version is not None and not is_metered(self.memory)
        self._outside = cast("OutsideAgent", model) if slot.condition.model.is_outside else None
        if is_built_in and not (self._outside or isinstance(model, UsesWorkspace)):
            self.caller = Caller(plan, slot.condition, model, writer, signals, plan.budget.max_cost)
        else:
            self._plugins = TrialPlugins(
                plan, slot, started, past, self.memory, model, writer, signals
            )
            self.caller = self._plugins.caller
            self.memory = self._plugins.memory
        if self._plugins and self._outside:
            code = past.folder.parent.parent / CODE
            store = self.context.store
            self._outside.join(plan, slot.condition, store, code, self._plugins.meter, signals)

    def play(self) -> Stop:
        """Play to the end. Raises Halted if the study must pause; the trial then resumes."""
        try:
            self._catch_up()
            while True:
                if reason := self.progress.stop_reason(self.console.ended, self.caller.elapsed):
                    raise Stopped(reason, self._problem if reason == "INVALID_MODEL_OUTPUT" else "")
                self._decide(self._step)
        except Stopped as end:
            trials = self._past.folder.parent
            stop = Stop(
                step=self._step,
                reason=end.reason,
                detail=end.detail,
                elapsed=self.caller.elapsed,
                ended_before=count_ended(
                    self.plan, self.slot.pair, lambda slot: read_stop(trials / slot.id)
                ),
            )
            self.writer.finish(stop)
            if self._plugins:  # only now, since it may delete what a resume would need
                self._plugins.memory.end()
            return stop
        except Halted as pause:
            self._note_pause(pause)
            raise
        except CheckFailed as error:
            if not (self._plugins and self._plugins.last_reply_was_bad):
                raise
            # Served from the record, that reply would make the plug-in fail at every resume.
            excused = Excused(f"{error}\nIts helper model had just given an unusable reply.")
            self._note_pause(excused)
            raise excused from None
        finally:
            if self._outside:
                self._outside.close()
            if self._plugins:
                self._plugins.close()

    def _decide(self, step: int) -> None:
        """One decision: read the memory, ask until a button is named, press, write, record."""
        store = self.context.store
        if self._reads is None:
            self._reads = self.memory.read(store)
        shown = [store[key] for key in self._reads]
        while True:
            request = self._request(shown)
            call = self._ask(step, request)
            if call is None:
                self._lose(step)
                return
            query = self._query_in(call.text or "")
            if not query:
                break
            self._look_up(call, query, shown)
        reply = self._parse(call.text or "")
        actions = self._press_all(reply.buttons)
        ask = partial(self._ask_for_memory, step)
        charge = partial(self.caller.charge, step)
        turn = Turn(step, self._frame, reply, ask, charge, self.frames.png(self._frame))
        if self.slot.condition.services:  # so that a resume can only repeat the very same write
            self._past.trace.sync()
        changes = self.contract.write(self.memory, store, turn, len(actions))
        if self._outside:
            is_over = self.progress.stop_reason(self.console.ended) is not None
            changes = self._outside.follow(step, actions[-1].reading.is_night, is_over)
        if self._plugins:
            self._plugins.finish_step()
        decision = Decision(
            step=step,
            frame_before=self._frame,
            prompt_sha256=request.sha256,
            reads=self._reads,
            reply=reply,
            changes=changes,
            actions=actions,
            elapsed=self.caller.elapsed,
        )
        self.writer.append(decision)
        self._follow(decision)
        self._lookups = []
        self._reads = None
        self._step += 1

    @property
    def _frame(self) -> str:
        """The hash of the frame that is being decided on."""
        return self.context.window.frames[-1]

    def _request(self, memory: list[Entry]) -> Request:
        """The request for this step, with the results of its lookups so far."""
        if not self.caps.hold(entries_shown(memory, self._lookups)):
            raise self._broken_rule("read more than the study's caps allow")
        self._require_seen(memory)
        window = self.context.window
        request = self.layout.decision(self.slot.condition, window, memory, self._lookups)
        return self.frames.load(request)

    def _require_seen(self, entries: list[Entry]) -> None:
        if not self.context.has_seen(entries):
            raise self._broken_rule(
                "gave a screenshot that the agent has not been shown. "
                "An entry's `screenshot` must be the `frame_sha256` of a turn"
            )

    def _broken_rule(self, how: str) -> Halted:
        return Halted(f"At step {self._step}, the memory {self.slot.condition.memory} {how}.")

    def _query_in(self, text: str) -> str:
        """What a reply looks up. Once the lookups are used up, its button is pressed instead."""
        if len(self._lookups) >= self.caps.lookups:
            return ""
        return self._query(text, self.contract.schema)

    def _look_up(self, call: CallFinished, query: str, memory: list[Entry]) -> None:
        """Answer the lookup that a call asked for, with as much as the caps leave room for."""
        assert isinstance(self.memory, Searchable), "only such a memory's replies have a query"
        results = self.memory.search(
            self.context.store, Lookup(query, self.frames.png(self._frame))
        )
        found = self.caps.fitting(results, entries_shown(memory, self._lookups))
        self._require_seen(found)
        lookup = LookedUp(
            step=call.step,
            call=call.call,
            query=query,
            found=found,
            left_out=count_matches(results) - len(found),
            lookups_left=self.caps.lookups - len(self._lookups) - 1,
        )
        self.writer.append(lookup)
        self._lookups.append(lookup)

    def _ask(self, step: int, request: Request) -> CallFinished | None:
        """A call with a valid reply, or null after as many repairs as the study allows."""
        tries = self.plan.agent.invalid_output_retries + 1
        asked = request
        purpose: Purpose = "lookup" if self._lookups else "decision"
        for attempt in range(tries):
            seed = self._seed(self.progress.lost_in_a_row * tries + attempt)
            call = self.caller.ask(step, purpose, asked, seed, self._validate)
            if call.problem is None:
                self._bad_reply = None
                return call
            self._bad_reply = call
            asked = self.layout.repair(request, call.text, call.problem)
            purpose = "repair"
        return None

    def _validate(self, text: str) -> None:
        """Raise InvalidReply unless a reply asks for a lookup or a press."""
        if not self._query_in(text):
            self._parse(text)

    def _lose(self, step: int) -> None:
        """Pay for a decision that got no valid reply."""
        assert self._bad_reply
        if self.plan.rules.bad_decision == "ends_trial":
            raise Stopped("INVALID_MODEL_OUTPUT", self._problem)
        self._require_own_fault(self._bad_reply)
        self.writer.append(DecisionLost(step=step, elapsed=self.caller.elapsed))
        self.progress.lose_decision()

    @property
    def _problem(self) -> str:
        """What was wrong with the last bad reply."""
        bad = self._bad_reply
        if bad and bad.outcome == "truncated":
            return (
                f"{bad.problem} (max_output_tokens: {self.slot.condition.model.max_output_tokens})"
            )
        return (bad and bad.problem) or ""

    def _require_own_fault(self, bad: CallFinished) -> None:
        """Raise Excused unless a bad reply is the model's fault, and not that of the set-up."""
        control = find_control(self.plan, self.slot.condition, self._past.folder)
        self.caller.require_sound(bad, control)

    def _note_pause(self, pause: Halted) -> None:
        """Record why play pauses. Bad replies from a model that has given no other are excused."""
        cause = redact(str(pause), None)[:LONGEST_CAUSE]
        with suppress(OSError):  # a full disk may be the very cause
            excuses = isinstance(pause, Excused)
            if self._bad_reply and not excuses and self.plan.rules.bad_decision == "lost":
                excuses = not find_control(self.plan, self.slot.condition, self._past.folder)
            self.writer.append(Paused(step=self._step, cause=cause, excuses=excuses))

    def _ask_for_memory(self, step: int, text: str) -> str | None:
        request = self.layout.question(text)
        parse = self.contract.parse_answer
        call = self.caller.ask(step, "memory", request, self._seed(MEMORY_QUESTION), parse)
        if call.problem is None:
            return parse(call.text or "")
        self._require_own_fault(call)
        return None

    def _seed(self, attempt: int) -> int:
        # Counted from the last night, or a player could store a secret in its number of steps.
        moment = [self._nights, self._steps_since_night, attempt]
        if self._lookups:
            moment.append(len(self._lookups))
        return derive_seed(self.slot.pair.seed, self.slot.condition.id, *moment)

    def _press_all(self, buttons: list[Button]) -> list[Action]:
        """Press each in turn, until the game needs a new look or the trial is over."""
        actions = []
        for button in buttons:
            action = self._press(button)
            actions.append(action)
            if self.progress.drops_later_presses or self.progress.stop_reason(self.console.ended):
                break
        return actions

    def _press(self, button: Button) -> Action:
        action = self.console.press(button)
        self.frames.save(self.console.machine.frame())
        self.progress.count(action)
        return action

    def _follow(self, decision: Decision) -> None:
        self.context.follow(decision)
        self.progress.decisions += 1
        self._steps_since_night += 1
        if decision.ends_in_night:
            self._nights += 1
            self._steps_since_night = 0

    def _catch_up(self) -> None:
        """Go through all that is recorded. Raises Stopped if the game does not do the same."""
        past = self._past
        for step in range(past.step + 1):
            apply_changes(self.context.store, past.edits_at(step))
            for _ in past.lost_at(step):
                self.progress.lose_decision()
            if step == past.step:
                break
            decision = past.decisions[step]
            if any(self._press(action.button) != action for action in decision.actions):
                self.caller.set_clock(past.elapsed)
                raise Stopped("EMULATOR_FAILURE", "the replay on resuming differs from the trace")
            self._follow(decision)
        if self._plugins:
            self._replay_plugins(self._plugins)
        for call in past.calls_at(past.step):
            if call.invalid:
                self._bad_reply = call.answer
            elif call.answer and call.is_for_decision:
                self._bad_reply = None
        self.caller.set_clock(past.elapsed)  # neither starting nor replaying is play

    def _replay_plugins(self, plugins: TrialPlugins) -> None:
        """Have the memory repeat all that it did, which brings back any state that it keeps."""
        past = self._past
        plugins.start()
        is_metered = plugins.memory.is_metered
        # A memory that uses a server of its own cannot repeat itself, and goes on from its store.
        has_paid = not is_metered and (past.charges or past.inherited_charges)
        plugins.may_buy = False
        if self._outside:
            self._replay_day(plugins, self._outside)
        elif not (has_paid or self.slot.condition.services):
            with nullcontext() if is_metered else offline():
                self._replay_memory(plugins)
        plugins.step = past.step
        plugins.may_buy = True

    def _replay_day(self, plugins: TrialPlugins, agent: "OutsideAgent") -> None:
        """Have an outside agent repeat its day so far, which brings back its conversation."""
        past = self._past
        if not past.calls or self.progress.stop_reason(self.console.ended):
            return
        steps = Steps(past, self.plan.agent)
        morning = max(past.first_step, past.step - self._steps_since_night)
        agent.wake(steps.store_at(morning))
        for step in range(morning, past.step + 1):
            plugins.step = step
            request = self.layout.decision(self.slot.condition, steps.window_before(step), ())
            for call in past.calls_at(step):
                if call.answer and agent.ask(self.frames.load(request), 0).text != call.answer.text:
                    raise plugins.diverged("it did not press what is on record")

    def _replay_memory(self, plugins: TrialPlugins) -> None:
        past = self._past
        steps = Steps(past, self.plan.agent)
        replay = MemoryReplay(self.plan, self.slot.condition, past, steps, self.memory)
        plugins.step = past.remembers_from
        for view in islice(steps, past.remembers_from, None):
            if problem := next(replay.problems(view), None):
                raise plugins.diverged(problem)
            plugins.finish_step()
        if self._lookups:
            self._reads = self.memory.read(self.context.store)
            shown = [self.context.store[key] for key in self._reads]
            if problem := next(replay.lookup_problems(past.step, shown, self._lookups), None):
                raise plugins.diverged(problem)


class _FrameFiles:
    """The frames/ folder of a trial that is being played."""

    def __init__(self, folder: Path, scale: int) -> None:
        self._folder = folder
        self._scale = scale
        self._saved: set[str] = set()
        self._recent: OrderedDict[str, Screenshot] = OrderedDict()  # the last used is last
        self._most_in_a_request = 0
        (folder / FRAMES).mkdir(parents=True, exist_ok=True)

    def save(self, frame: Frame) -> None:
        """Write a frame's PNG, unless it has been written."""
        if frame.sha256 in self._saved:
            return
        path = frame_path(self._folder, frame.sha256)
        png = frame.png(self._scale)
        try:
            with path.open("xb") as file:
                file.write(png)
        except FileExistsError:  # from before a resume, and perhaps torn
            if path.read_bytes() != png:
                write_whole(path, png)
        self._saved.add(frame.sha256)
        self._keep(Screenshot(frame.sha256, png))

    def png(self, sha256: str) -> bytes:
        """The PNG of a saved frame."""
        return self._screenshot(sha256).png

    def load(self, request: Request) -> Request:
        """The request with its pictures. One that stays in the requests is read only once."""
        self._most_in_a_request = max(self._most_in_a_request, len(request.images))
        images = tuple(self._screenshot(image.sha256) for image in request.images)
        return replace(request, images=images)

    def _screenshot(self, sha256: str) -> Screenshot:
        screenshot = self._recent.pop(sha256, None)
        if screenshot is None:
            screenshot = Screenshot(sha256, frame_path(self._folder, sha256).read_bytes())
        self._keep(screenshot)
        return screenshot

    def _keep(self, screenshot: Screenshot) -> None:
        self._recent[screenshot.sha256] = screenshot
        if len(self._recent) > RECENT_FRAMES + self._most_in_a_request:
            self._recent.popitem(last=False)
