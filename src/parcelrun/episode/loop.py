"""One episode: observe, ask, validate, press, read the oracle, record."""

from functools import partial

from parcelrun.agent.contract import Answer, parse
from parcelrun.agent.mind import question, repair
from parcelrun.agent.prompt import make_contract
from parcelrun.agent.recall import first_mind
from parcelrun.episode.calls import Caller, Stopped, Terms
from parcelrun.episode.journal import Journal
from parcelrun.episode.progress import Progress
from parcelrun.episode.signals import Signals
from parcelrun.errors import Halted
from parcelrun.evidence.events import Action, Decision, Purpose, Reply, Stop, TrialStarted
from parcelrun.evidence.plan import Plan, Slot
from parcelrun.games.console import Console
from parcelrun.manifest.environment import Button
from parcelrun.memory.protocol import MemoryPolicy, Turn, fits
from parcelrun.models.protocol import Model, Request
from parcelrun.seeds import derive_seed


class Episode:
    def __init__(
        self,
        plan: Plan,
        slot: Slot,
        started: TrialStarted,
        console: Console,
        model: Model,
        policy: MemoryPolicy,
        journal: Journal,
        signals: Signals,
    ) -> None:
        manifest, id = plan.manifest, slot.condition.id
        self.slot, self.console, self.policy, self.journal = slot, console, policy, journal
        self.settings = manifest.agent
        self.contract = make_contract(manifest, plan.scenario, policy)
        self.mind = first_mind(plan, id, started.frame)
        self.progress = Progress(plan, started)
        self._nights = self._steps_since_night = 0
        self._faithful = all(map(self._replay, journal.past.decisions))
        terms = Terms(
            slot.condition.model,
            plan.price(id),
            manifest.budget.max_cost,
            manifest.agent.technical_retries,
            manifest.environment.scale,
            slot.rerun > 0,
        )
        self.caller = Caller(model, terms, journal, signals, len(journal.past.decisions))

    def play(self) -> Stop:
        """To the end. Raises Halted if the study must pause; the trial then resumes."""
        step = len(self.journal.past.decisions)
        try:
            if not self._faithful:
                raise Stopped("EMULATOR_FAILURE", "the replay on resuming differs from the trace")
            while not (
                reason := self.progress.stop_reason(self.console.ended, self.caller.elapsed)
            ):
                self._decide(step)
                step += 1
            raise Stopped(reason)
        except Stopped as end:
            stop = Stop(
                step=step, reason=end.reason, detail=end.detail, elapsed=self.caller.elapsed
            )
        self.journal.finish(stop)
        return stop

    def _decide(self, step: int) -> None:
        store, frame = self.mind.store, self.mind.frames[-1]
        reads = self.policy.read(store)
        memory = [store[key] for key in reads]
        if not fits(memory, self.settings):
            raise Halted("The memory policy read more than the study's caps allow.")
        request = self.mind.request(memory, self.journal.png)
        reply = self._ask(step, request)
        ask, charge = partial(self._ask_for_policy, step), partial(self.caller.charge, step)
        changes = self.policy.write(store, Turn(step, frame, reply, ask, charge))
        actions: list[Action] = []
        for button in reply.buttons:
            actions.append(self._press(button))
            if actions[-1].reading.boundary or self.progress.stop_reason(self.console.ended):
                break
        decision = Decision(
            step=step,
            frame_before=frame,
            prompt_sha256=request.sha256,
            reads=reads,
            reply=reply,
            changes=changes,
            actions=actions,
            elapsed=self.caller.elapsed,
        )
        self.journal.append(decision)
        self._absorb(decision)

    def _ask(self, step: int, request: Request) -> Reply:
        asked = request
        for attempt in range(self.settings.invalid_output_retries + 1):
            purpose: Purpose = "repair" if attempt else "decision"
            call = self.caller.ask(step, purpose, asked, self._seed(attempt), self.contract.parse)
            if call.problem is None:
                return self.contract.parse(call.text or "")
            asked = repair(request, call.text, call.problem)
        raise Stopped("INVALID_MODEL_OUTPUT", call.problem or "")

    def _ask_for_policy(self, step: int, text: str) -> str | None:
        validate = partial(parse, shape=Answer)
        call = self.caller.ask(step, "memory", question(text), self._seed(-1), validate)
        return None if call.problem else validate(call.text or "").answer

    def _seed(self, attempt: int) -> int:
        # Counted from the last night, or a player could store a secret in its number of steps.
        moment = (self._nights, self._steps_since_night, attempt)
        return derive_seed(self.slot.pair.seed, self.slot.condition.id, *moment)

    def _press(self, button: Button) -> Action:
        action = self.console.press(button)
        self.journal.save_frame(self.console.machine.frame())
        self.progress.count(action)
        return action

    def _absorb(self, decision: Decision) -> None:
        self.mind.follow(decision)
        self.progress.decisions += 1
        self._steps_since_night += 1
        if decision.ends_in_night:
            self._nights, self._steps_since_night = self._nights + 1, 0

    def _replay(self, decision: Decision) -> bool:
        """Play a recorded decision again. Returns whether the game did the same."""
        same = all(self._press(action.button) == action for action in decision.actions)
        if same:
            self._absorb(decision)
        return same
