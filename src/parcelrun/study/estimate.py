"""What a study is likely to cost, from perfect play to play that uses the whole budget.

A script plays the start of a trial under each memory. The estimate is the tokens of its calls,
times the calls of a whole trial, times the price. No cache discount is assumed: where a live check
has asked the same requests, the estimate is scaled to what they really cost.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from parcelrun.agent.parsing import offers_lookups
from parcelrun.budget import Cap, cap_sentences, default_cap, unpriced, users_cap
from parcelrun.evidence.events import CallFinished, Entry, Purpose, Usage, compact
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.study import SetupLog, setup_logs
from parcelrun.evidence.trial import Trial
from parcelrun.games.registry import traits_of
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.registry import BUILT_IN, memory_traits
from parcelrun.models.cost import (
    CHARS_PER_TOKEN,
    MILLION,
    cost_bound,
    derive,
    input_bound,
    likely_input_tokens,
)
from parcelrun.models.protocol import Request
from parcelrun.study.dry_run import DryRun, Played, perfect_actions
from parcelrun.study.planning import BILLED_BY_HELPERS

COURIER_DECISIONS = 150  # enough for a store to reach its usual size
OTHER_DECISIONS = 40  # other games take longer to emulate, and helper calls to make
THINKING_TOKENS = 1_000  # the amount for which the bill says what thinking would add


@dataclass(frozen=True)
class Bill:
    """A study's likely cost, in US dollars. It leaves out calls to a model with no price."""

    paid: bool  # false if only scripted players answer, and no memory charges
    calls: int | None  # if every trial uses its whole budget; null where not estimated
    low: float | None  # with perfect play; null if no dry run says how long that is
    high: float | None  # if every trial uses its whole budget; null if nothing has a price
    cap: Cap | None
    notes: list[str]  # what the figures assume, and what is capped

    def __str__(self) -> str:
        return "\n".join([f"Likely bill: {self._figures()}.", *self.notes])

    def _figures(self) -> str:
        if not self.paid:
            return "scripted players cost nothing; their costs are shown at example rates"
        whole_budget = f"if every trial uses its whole budget (about {self.calls:,} calls)"
        if self.high is None:
            return f"unknown, even {whole_budget}"
        if self.low is None:
            return f"{_money(self.high)} {whole_budget}, and less if trials finish sooner"
        if self.low >= self.high:
            return f"{_money(self.high)} {whole_budget}"
        return f"from {_money(self.low)} with perfect play to {_money(self.high)} {whole_budget}"


@dataclass(frozen=True)
class SampleCall:
    """One request, with the length of the script's reply to it."""

    step: int
    purpose: Purpose
    request: Request
    reply_tokens: int


class Sample:
    """The start of a trial under one memory, as a script played it."""

    def __init__(self, played: Played, agent: AgentSettings, grows_until: int) -> None:
        self.trial = played.trial
        self.steps = self.trial.all_calls[-1].started.step + 1
        self.grows_until = grows_until  # the step up to which each request is larger; 0 if none is
        self.helper_requests = played.helper_requests
        self.has_pictures = any(entry.screenshot for entry in entries_seen(self.trial))
        # The memory went on to use its own client, which a free check stops.
        self.ended_at_charge = played.cut_off and bool(self.trial.charges)
        self.calls: list[SampleCall] = []
        self.decision_calls: list[SampleCall] = []  # those that ask for a press
        self.most_calls: list[SampleCall] = []  # of a model that makes every lookup that it may
        for call, request in zip(self.trial.calls, played.requests, strict=True):
            started = call.started
            reply = call.answer.text if call.answer else None
            tokens = len(reply or "") // CHARS_PER_TOKEN
            sampled = SampleCall(started.step, started.purpose, request, tokens)
            self.calls.append(sampled)
            if started.purpose != "lookup":
                self.most_calls.append(sampled)
            if started.purpose == "decision":
                self.decision_calls.append(sampled)
                self.most_calls += self._lookups_after(sampled, agent)

    def _lookups_after(self, call: SampleCall, agent: AgentSettings) -> list[SampleCall]:
        """A call for each lookup that a decision may make, with results that fill the caps."""
        if not offers_lookups(call.request.schema):
            return []
        calls = []
        for made in range(1, agent.max_lookups + 1):
            share = made / agent.max_lookups
            text = call.request.text + " " * round(share * agent.memory_max_chars)
            images = call.request.images
            if self.has_pictures:
                images += images[-1:] * round(share * agent.memory_max_images)
            request = replace(call.request, text=text, images=images)
            calls.append(replace(call, purpose="lookup", request=request))
        return calls


class Samples:
    """A sample for each memory of a study, played when it is first needed."""

    def __init__(self, dry_run: DryRun) -> None:
        self.plan = dry_run.plan
        self._dry_run = dry_run
        self._played: dict[str, Sample] = {}

    def of(self, condition: PlannedCondition) -> Sample:
        """The sample under this condition's memory."""
        key = memory_key(condition)
        if key not in self._played:
            self._played[key] = self._play(condition)
        return self._played[key]

    def _play(self, condition: PlannedCondition) -> Sample:
        plan = self.plan
        script = traits_of(plan).player
        enough = COURIER_DECISIONS if script and not condition.helpers else OTHER_DECISIONS
        enough = max(enough, 2 * plan.agent.summary_interval)
        decisions = min(enough, plan.max_decisions, plan.max_actions)
        own_cap = memory_traits(condition.memory).own_cap
        grows_until = getattr(plan.agent, own_cap) if own_cap else 0
        return Sample(
            self._dry_run.play(script or "random", condition, decisions), plan.agent, grows_until
        )


def likely_bill(root: Path, plan: Plan, samples: Samples, cap: Cap | None = None) -> Bill:
    """The bill of a plan that has its checks, under `cap`, or else the user's or the default."""
    cap = cap or users_cap(root)
    if not may_spend(plan):
        return Bill(False, None, None, None, cap, cap_sentences(plan, cap))
    logs = setup_logs(root)
    trials = [_TrialEstimate(plan, each, samples.of(each), logs) for each in plan.conditions]
    pairs = plan.trials.pairs
    calls = round(pairs * sum(trial.calls for trial in trials))
    charges = any(trial.charged for trial in trials)
    if not charges and all(each.price is None for each in plan.conditions):
        return Bill(True, calls, None, None, cap, cap_sentences(plan, cap))
    high = pairs * sum(trial.high for trial in trials)
    cap = cap or default_cap(high, max(trial.reserve for trial in trials))
    paid = has_paid_model(plan) or charges
    notes = _assumptions(plan, trials) if paid else []
    low = None
    if needed := perfect_actions(plan.checks):
        low = pairs * sum(trial.cost_of_actions(needed) for trial in trials)
        if paid and needed > plan.max_actions:
            notes.append(
                f"The dry run needed {needed:,} actions and a trial has {plan.max_actions:,}, so "
                "expect no trial to finish. To allow it, raise budget.max_actions."
            )
    if plan.analysis.looks:
        *early, last = plan.analysis.looks
        tops = ", or ".join(f"{_money(high * size / last)} after {size} pairs" for size in early)
        notes.append(f"That is for all {last} pairs. An early stop lowers the top to {tops}.")
    return Bill(paid, calls, low, high, cap, notes + cap_sentences(plan, cap))


class _TrialEstimate:
    """The calls and the cost of one condition's trial that uses its whole budget."""

    def __init__(
        self, plan: Plan, condition: PlannedCondition, sample: Sample, logs: list[SetupLog]
    ) -> None:
        self.condition = condition
        self.sample = sample
        self._picture_scale = plan.environment.scale
        self._more_output = 0.0  # tokens a call beyond the script's, thinking included
        self._cost_ratio = 1.0  # for all else: another tokenizer, a cache, a reported cost
        self.is_measured = self._scale_to_live_checks(logs)
        decisions = min(plan.max_decisions, plan.max_actions)
        counts = [0.0] * sample.steps
        for call in sample.most_calls:
            counts[call.step] += 1
        for helped in sample.trial.helper_calls:
            counts[helped.started.step] += 1
        self.calls = _extended(counts, decisions, sample)
        own_cap = plan.budget.max_cost or math.inf
        self.high = min(own_cap, self._cost(sample.most_calls, decisions))
        self.charged = sum(charge.cost for charge in sample.trial.charges)  # in the sample
        self.reserve = dearest_reserve(plan, condition, sample)
        rate = condition.price.output if condition.price else 0
        self.thinking = min(own_cap - self.high, self.calls * THINKING_TOKENS * rate / MILLION)

    def cost_of_actions(self, actions: int) -> float:
        """The cost of a trial that plays as the script does, and ends after so many actions."""
        played = self.sample.trial
        per_decision = max(1, len(list(played.actions()))) / max(1, len(played.decisions))
        return min(self.high, self._cost(self.sample.calls, math.ceil(actions / per_decision)))

    def _cost(self, calls: list[SampleCall], decisions: int) -> float:
        """The cost of so many decisions, from these calls and the memory's own spend."""
        costs = [0.0] * self.sample.steps
        for call in calls:
            costs[call.step] += self._call_cost(call)
        for charge in self.sample.trial.charges:
            costs[charge.step] += charge.cost
        for name, helper in self.condition.helpers.items():
            for helped in self.sample.trial.calls_to(name):
                if answer := helped.answer:
                    costs[answer.step] += derive(answer.usage, helper.price).total or 0
        return _extended(costs, decisions, self.sample)

    def _call_cost(self, call: SampleCall) -> float:
        usage = Usage(
            input=likely_input_tokens(call.request, self.condition.model, self._picture_scale),
            output=max(0, round(call.reply_tokens + self._more_output)),
        )
        return (derive(usage, self.condition.price).total or 0) * self._cost_ratio

    def _scale_to_live_checks(self, logs: list[SetupLog]) -> bool:
        """Match what the sample's requests cost with this very model. Returns whether any did."""
        by_prompt = {call.request.sha256: call for call in self.sample.decision_calls}
        measured: list[tuple[SampleCall, CallFinished]] = []
        ours = (self.condition.model, self.condition.price)
        for found in logs:
            if not found.is_live_check or (found.condition.model, found.condition.price) != ours:
                continue
            for call in found.log.calls:
                asked = by_prompt.get(call.started.prompt_sha256)
                if asked and call.answer and call.cost is not None:
                    measured.append((asked, call.answer))
        # Thinking is added, not multiplied, since it does not grow with the prompt.
        for asked, answer in measured:
            if answer.usage.output is not None:
                self._more_output += (answer.usage.output - asked.reply_tokens) / len(measured)
        if expected := sum(self._call_cost(asked) for asked, _ in measured):
            self._cost_ratio = sum(answer.cost.total or 0 for _, answer in measured) / expected
        return bool(measured)


def _extended(each_step: list[float], decisions: int, sample: Sample) -> float:
    """The sum over so many decisions, of which a sample has the first."""
    total = sum(each_step[:decisions])
    later_steps = range(len(each_step), decisions)
    if sample.grows_until:  # in a straight line, until memory is full
        last = len(each_step) - 1
        slope = (each_step[last] - each_step[0]) / max(1, last)
        for step in later_steps:
            total += each_step[last] + slope * max(0, min(step, sample.grows_until) - last)
        return total
    settled = each_step if sample.ended_at_charge else each_step[len(each_step) // 2 :]
    return total + len(later_steps) * fmean(settled)


def _assumptions(plan: Plan, trials: list[_TrialEstimate]) -> list[str]:
    """What the figures rest on, in sentences."""
    measured = []
    assumed = []
    replies = []
    thinking = 0.0
    for trial in trials:
        condition = trial.condition
        has_own_price = condition.price and condition.pricing != BILLED_BY_HELPERS
        if trial.is_measured:
            measured.append(condition.id)
        elif has_own_price and condition.model.provider != "scripted":
            assumed.append(condition.id)
            replies += [call.reply_tokens for call in trial.sample.decision_calls]
            thinking += plan.trials.pairs * trial.thinking
    notes = []
    if measured:
        notes.append(f"For {', '.join(measured)}, it uses the costs that a live check measured.")
    if assumed:
        subject = f"For {', '.join(assumed)}, it" if measured else "It"
        notes.append(
            f"{subject} assumes replies of about {fmean(replies):.0f} tokens, as a script writes "
            f"them, and no thinking, retries or cache discount. Every {THINKING_TOKENS:,} tokens "
            f"of thinking a call would add {_money(thinking)} to the top. "
            "`parcelrun check --live` measures a real decision."
        )
    if flex := [each.id for each in plan.conditions if each.model.service_tier and each.price]:
        notes.append(f"For {', '.join(flex)}, it uses the price of the flex tier.")
    if looking := [each.id for each in plan.conditions if offers_lookups(each.reply_schema)]:
        notes.append(
            f"For {', '.join(looking)}, the top figure assumes that every decision makes all the "
            f"lookups that it may ({plan.agent.max_lookups}), and that their results fill the caps."
        )
    for trial in trials:
        id = trial.condition.id
        if trial.sample.trial.helper_calls:
            notes.append(
                f"The helper calls of {id} are priced as a mock answered them, with a few words "
                "and no thinking. Real replies, and the prompts that quote them, are longer."
            )
        if trial.condition.pricing == BILLED_BY_HELPERS:
            notes.append(
                f"It leaves out the helper calls that the model of {id} makes, since the free "
                "checks do not run it. The cap counts them."
            )
        if trial.sample.ended_at_charge:
            notes.append(
                f"A free check stops where a memory uses its own client, so {id} is assumed to "
                f"charge ${trial.charged:g} again and again, at the interval at which it first did."
            )
    if any(condition.model.provider == "scripted" for condition in plan.conditions):
        notes.append("Scripted players cost nothing, but count here at example rates.")
    if names := unpriced(plan):
        notes.append(f"It leaves out the calls to {', '.join(names)}.")
    return notes


def dearest_reserve(plan: Plan, condition: PlannedCondition, sample: Sample) -> float:
    """The most that any call of a sample could cost with this condition's model."""
    if condition.price is None:
        return 0
    tokens = 0
    for call in sample.most_calls:
        tokens = max(tokens, input_bound(call.request, condition.model, plan.environment.scale))
    return cost_bound(tokens, condition.model, condition.price)


def has_paid_model(plan: Plan) -> bool:
    """Whether any model, or helper model, is more than a scripted player."""
    return any(model.provider != "scripted" for model in plan.models())


def may_spend(plan: Plan) -> bool:
    """Whether a model or a plug-in memory could spend real money."""
    has_plugin = any(condition.memory not in BUILT_IN for condition in plan.conditions)
    return has_plugin or has_paid_model(plan)


def memory_key(condition: PlannedCondition) -> str:
    """A text that is equal for conditions with the same memory and options."""
    return compact([condition.memory, condition.memory_options])


def entries_seen(trial: Trial) -> list[Entry]:
    """Each entry that a trial's memory wrote, or that a lookup found."""
    entries = []
    for decision in trial.decisions:
        entries += [change.entry for change in decision.changes if change.entry]
        for lookup in trial.lookups_at(decision.step):
            entries += lookup.found
    return entries


def _money(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"
