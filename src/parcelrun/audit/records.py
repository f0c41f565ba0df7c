"""Does a trace obey the protocol? This needs no ROM, and runs none of a study's own code."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial

from pydantic import ValidationError

from parcelrun.agent.contract import Answer, InvalidReply, parse, unfenced
from parcelrun.agent.mind import Mind, question, repair
from parcelrun.agent.prompt import make_contract
from parcelrun.agent.recall import first_mind
from parcelrun.audit.calls import Problem
from parcelrun.episode.progress import Progress, result_due
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    Decision,
    Reply,
    TrialStarted,
    dollars,
)
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import Study
from parcelrun.evidence.trial import Call, Trial
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import BUILT_IN, make_policy
from parcelrun.models.money import cost_bound, input_bound
from parcelrun.models.protocol import Request

LARGEST_ADDITION = 32_000  # bytes that a repair or a summary can add to a request


class Audit:
    def __init__(self, study: Study, slot: Slot, trial: Trial, started: TrialStarted) -> None:
        self.study, self.plan, self.slot, self.trial = study, study.plan, slot, trial
        self.started, self.progress = started, Progress(study.plan, started)
        manifest, condition = self.plan.manifest, slot.condition
        self.policy = (
            make_policy(condition, manifest.agent) if condition.memory in BUILT_IN else None
        )
        self.contract = self.policy and make_contract(manifest, self.plan.scenario, self.policy)
        self.unreached = {m.id for m in self.plan.scenario.milestones if m.when}
        self.calls: dict[int, list[Call]] = defaultdict(list)
        for call in trial.calls:
            self.calls[call.started.step].append(call)

    def problems(self) -> Iterator[Problem]:
        started = self.started
        if (started.trial, started.study_sha256) != (self.slot.id, self.study.sha256):
            yield 0, "the trace belongs to another trial, or the frozen study was changed"
        if started.frame != self.slot.pair.first_frame:
            yield 0, "the first frame is not the pair's"
        yield from self._cap()
        mind = first_mind(self.plan, self.slot.condition.id, started.frame)
        for decision in self.trial.decisions:
            if problems := [*self._thinking(decision, mind), *self._pressing(decision)]:
                yield from ((decision.step, problem) for problem in problems)
                return  # all that follows rests on this step
            mind.follow(decision)
        step = len(self.trial.decisions)
        if self.policy:
            request = _request(mind, self.policy.read(mind.store))
            yield from ((step, problem) for problem in self._prompts(step, request))
        if any(called > step for called in self.calls):
            yield step, "a call belongs to no step"
        yield from ((step, problem) for problem in self._ending(mind))

    def _thinking(self, decision: Decision, mind: Mind) -> Iterator[str]:
        if decision.frame_before != mind.frames[-1]:
            yield "the frame before is not the one after the last action"
        if not mind.store.keys() >= set(decision.reads):
            yield "memory was read that was never written"
            return
        request = _request(mind, decision.reads)
        if request.sha256 != decision.prompt_sha256:
            yield "the prompt rebuilt from the record is not the one that was sent"
        yield from self._prompts(decision.step, request)
        valid = {"decision": deque[str](), "memory": deque[str]()}
        for call in self.calls[decision.step]:
            if done := call.answer:
                kind = call.started.purpose.replace("repair", "decision")
                if kind == "memory" or done.problem is None:
                    valid[kind].append("" if done.problem else done.text or "")
        if len(valid["decision"]) != 1 or not self._says(valid["decision"][0], decision.reply):
            yield "the recorded reply is not the one valid reply of its step"
        elif self.policy:
            ask = partial(_recorded_answer, valid["memory"])
            turn = Turn(decision.step, decision.frame_before, decision.reply, ask, lambda *_: None)
            if self.policy.read(mind.store) != decision.reads:
                yield "the memory read is not the policy's"
            if self.policy.write(mind.store, turn) != decision.changes:
                yield "the memory changes do not follow from the reply"

    def _says(self, text: str, reply: Reply) -> bool:
        try:
            if self.contract:
                return self.contract.parse(text) == reply
            # A plug-in's part may have defaults that only its code knows.
            sent = Reply.model_validate_json(unfenced(text))
            return sent.model_copy(update={"memory": reply.memory}) == reply
        except (InvalidReply, ValidationError):
            return False

    def _prompts(self, step: int, request: Request) -> Iterator[str]:
        asked = request
        for call in self.calls.get(step, []):
            own = call.started.purpose == "memory"
            expected = question(call.started.prompt or "") if own else asked
            if call.started.prompt_sha256 != expected.sha256:
                yield f"call {call.started.call} sent a prompt that the record does not explain"
            if call.invalid and call.finished and not own:
                asked = repair(request, call.finished.text, call.finished.problem or "")

    def _pressing(self, decision: Decision) -> Iterator[str]:
        progress, actions, requested = self.progress, decision.actions, decision.reply.buttons
        if [action.button for action in actions] != requested[: len(actions)]:
            yield "the presses are not the ones that the model asked for"
        earlier = self.trial.decisions[decision.step - 1].elapsed if decision.step else 0
        if earlier >= self.plan.manifest.budget.max_wall_time_seconds:
            yield "play went on after the time ran out"
        for action in actions:
            if reason := progress.stop_reason(ended=False):
                yield f"play went on after {reason}"
            progress.count(action)
            for reached in action.reached:
                if reached.milestone not in self.unreached:
                    yield f"milestone {reached.milestone} is unknown, or scores twice"
                self.unreached.discard(reached.milestone)
        last = decision.step == len(self.trial.decisions) - 1
        if len(actions) < len(requested) and not (last or actions[-1].reading.boundary):
            yield "presses that the model asked for were left out"
        progress.decisions += 1

    def _cap(self) -> Iterator[Problem]:
        cap, spent = self.plan.manifest.budget.max_cost, 0.0
        for call in self.trial.calls:
            reserve = call.started.reserve
            if cap is not None and (reserve is None or dollars(spent + reserve) > cap + 1e-9):
                yield call.started.step, f"call {call.started.call} did not fit under max_cost"
            spent += (reserve or 0) if call.cost is None else call.cost

    def _ending(self, mind: Mind) -> Iterator[str]:
        stop, calls = self.trial.stop, self.trial.calls
        if stop is None:
            return
        if calls and calls[-1].finished is None:
            yield "a call has no result"
        # The clock is read between decisions, so it binds only if it is the reason given.
        clock = stop.elapsed if stop.reason == "TIME_BUDGET_EXHAUSTED" else 0
        due = result_due(self.plan, self.trial, stop.reason == "MISSION_ENDED", clock)
        last = [call.finished for call in self.calls.get(stop.step, []) if call.finished]
        faults = sum(call.outcome not in MODEL_OUTCOMES for call in last)
        possible = {
            "MODEL_API_FAILURE": faults > self.plan.manifest.agent.technical_retries,
            "COST_BUDGET_EXHAUSTED": self._near_the_cap(mind),
            "EMULATOR_FAILURE": True,
            "MANUAL_ABORT": True,
        }
        if not (stop.reason == due if due else possible.get(stop.reason)):
            yield f"the record does not lead to {stop.reason}"

    def _near_the_cap(self, mind: Mind) -> bool:
        """The refused call is not on record, so this allows for the dearest that it could be."""
        manifest, model = self.plan.manifest, self.slot.condition.model
        cap, price = manifest.budget.max_cost, self.plan.price(self.slot.condition.id)
        if cap is None or price is None or self.policy is None:
            return cap is not None  # a plug-in's charge can be any size
        done = [call.finished for call in self.trial.calls if call.finished]
        tokens = input_bound(_request(mind, list(mind.store)), model, manifest.environment.scale)
        tokens += LARGEST_ADDITION + max((call.usage.input or 0 for call in done), default=0)
        dearest = max((call.cost.total or 0 for call in done), default=0)
        reserve = max(dearest, cost_bound(tokens, model.max_output_tokens, price))
        return (self.trial.spend().upper or 0) + reserve > cap


def _request(mind: Mind, reads: list[str]) -> Request:
    return mind.request([mind.store[key] for key in reads])


def _recorded_answer(texts: deque[str], _question: str) -> str | None:
    try:
        return parse(texts.popleft(), Answer).answer
    except (IndexError, InvalidReply):
        return None
