"""What a study is likely to cost, between perfect play and the longest play that is likely.

A script plays the start of a trial under each memory. The estimate is the tokens of its calls,
times the calls of a whole trial, times the price. No cache discount is assumed: where a live check
has asked the same requests, the estimate is scaled to what they really cost.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from parcelrun.agent.parsing import offers_lookups
from parcelrun.budget import Cap, default_cap, uncapped, unpriced, users_cap
from parcelrun.evidence.events import CallFinished, Entry, Purpose, Usage, compact, sha256
from parcelrun.evidence.plan import Pair, Plan, PlannedCondition
from parcelrun.evidence.study import SetupLog, setup_logs
from parcelrun.evidence.trial import Trial
from parcelrun.games.registry import load_game, traits_of
from parcelrun.games.starts import boot_world
from parcelrun.manifest.study import AgentSettings, Environment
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
from parcelrun.reuse import saving
from parcelrun.study.dry_run import DryRun, Played, perfect_actions
from parcelrun.study.planning import BILLED_BY_HELPERS

COURIER_DECISIONS = 150  # enough for a store to reach its usual size
OTHER_DECISIONS = 40  # other games take longer to emulate, and helper calls to make
THINKING_TOKENS = 1_000  # the amount for which the bill says what thinking would add
PRESSES_AT_A_CHOICE = 3  # that give no answer, after which a choice that follows a night is missed
WHOLE_BUDGET = "every trial uses its whole budget"
OUTSIDE_COST = (
    "An outside agent chooses its own model calls, so only a pilot can tell its cost. A pause "
    "may mean playing its trial again, so set a cap that the study will not reach."
)
EVERY_TRY = f"every choice takes all {PRESSES_AT_A_CHOICE} of its presses"


@dataclass(frozen=True)
class Bill:
    """A study's likely cost, in US dollars. It leaves out calls to a model with no price."""

    paid: bool  # false if only scripted players answer, and no memory charges
    cap: Cap | None
    notes: list[str]  # what the figures assume, and what no cap counts
    calls: int | None = None  # at the top; null where not estimated
    low: float | None = None  # with perfect play; null if no dry run says how long that is
    expected: float | None = None  # null if nothing has a price
    high: float | None = None  # the top, likewise
    top_play: str = WHOLE_BUDGET  # what the top assumes
    conditions: Sequence[str] = ()  # the share of each, as a line
    may_reuse: bool = False  # replies are kept, which the figures leave out of account

    def __str__(self) -> str:
        title = "Likely bill if no reply is reused" if self.may_reuse else "Likely bill"
        lines = [f"{title}: {self._figures()}."]
        lines += [f"    {part}" for part in self.conditions if self.paid]
        lines += self.notes
        if self.cap and (self.paid or self.cap.set_by_user):  # a default one guards only a plug-in
            lines.append(str(self.cap))
        return "\n".join(lines)

    def _figures(self) -> str:
        if not self.paid:
            return "scripted players cost nothing; their costs are shown at example rates"
        if not self.calls:
            return "unknown"
        if self.high is None or self.expected is None:
            return f"unknown. There will be about {self.calls:,} calls if {self.top_play}"
        top_play = f"if {self.top_play} (about {self.calls:,} calls)"
        expected = f"{_money(self.expected)} expected"
        if self.low is None or _money(self.low) == _money(self.expected):
            return f"{expected}; the top is {_money(self.high)}, {top_play}"
        low = _money(self.low)
        return f"{expected}; from {low} with perfect play to {_money(self.high)} {top_play}"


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


def stand_in(plan: Plan) -> DryRun:
    """A study's requests with Courier's screens, for a game whose ROM is not at hand.

    A picture costs the same whatever it shows.
    """
    rom = load_game("courier").cartridge(Environment(), 0, None)
    inputs, frame = boot_world(load_game("courier"), rom)
    pair = Pair(
        number=1, seed=0, order=[], rom_sha256=sha256(rom), inputs=inputs, first_frame=frame
    )
    milestones = [each.model_copy(update={"when": None}) for each in plan.scenario.milestones]
    unscored = {
        "environment": plan.environment.model_copy(update={"game": "rom", "settle": "fixed"}),
        "scenario": plan.scenario.model_copy(update={"milestones": milestones, "ends_when": None}),
        "schedule": [pair],
        "traits": traits_of(plan).model_copy(update={"player": None}),
    }
    return DryRun(plan.model_copy(update=unscored), rom, None)


def likely_bill(root: Path, plan: Plan, samples: Samples, cap: Cap | None = None) -> Bill:
    """The bill of a plan that has its checks, under `cap`, or else the user's or the default."""
    bill = _full_bill(root, plan, samples, cap or users_cap(root))
    if note := saving(root, plan):
        return replace(bill, may_reuse=True, notes=[note, *bill.notes])
    return bill


def _full_bill(root: Path, plan: Plan, samples: Samples, cap: Cap | None) -> Bill:
    if not may_spend(plan):
        return Bill(False, cap, uncapped(plan))
    logs = setup_logs(root)
    trials = [_TrialEstimate(plan, each, samples.of(each), logs) for each in plan.conditions]
    pairs = plan.trials.pairs
    calls = round(pairs * sum(trial.calls for trial in trials))
    top_play = EVERY_TRY if _top_decisions(plan) < _budget(plan) else WHOLE_BUDGET
    charges = any(trial.charged for trial in trials)
    if all(each.model.is_outside for each in plan.conditions):
        if any(each.price for each in plan.conditions):
            cap = cap or default_cap(0, 0)
        return Bill(True, cap, [OUTSIDE_COST, *uncapped(plan)])
    if not charges and all(each.price is None for each in plan.conditions):
        return Bill(True, cap, uncapped(plan), calls, top_play=top_play)
    high = pairs * sum(trial.high for trial in trials)
    cap = cap or default_cap(high, max(trial.reserve for trial in trials))
    paid = has_paid_model(plan) or charges
    notes = [*_length_notes(plan), *_assumptions(plan, trials)] if paid else []
    if any(each.model.is_outside for each in plan.conditions):
        notes.append(OUTSIDE_COST)
    low = None
    if needed := perfect_actions(plan.checks):
        low = pairs * sum(trial.cost_of_actions(needed) for trial in trials)
    if plan.analysis.looks:
        *early, last = plan.analysis.looks
        tops = ", or ".join(f"{_money(high * size / last)} after {size} pairs" for size in early)
        notes.append(f"That is for all {last} pairs. An early stop lowers the top to {tops}.")
    return Bill(
        paid=paid,
        cap=cap,
        notes=notes + uncapped(plan),
        calls=calls,
        low=low,
        expected=pairs * sum(trial.expected for trial in trials),
        high=high,
        top_play=top_play,
        conditions=[trial.bill(pairs) for trial in trials],
    )


def pairs_for(dollars: float, plan: Plan, bill: Bill) -> str:
    """How many pairs a sum buys, in a sentence."""
    if names := unpriced(plan):
        return f"What {_money(dollars)} buys is unknown, since {names[0]} has no price."
    if any(each.model.is_outside for each in plan.conditions):
        return f"What {_money(dollars)} buys is unknown. {OUTSIDE_COST}"
    if not (bill.paid and bill.expected and bill.high):
        return f"{_money(dollars)} sets no limit on the pairs, since no cost is expected."
    pairs = plan.trials.pairs
    return (
        f"Pairs that {_money(dollars)} buys: {math.floor(dollars * pairs / bill.expected):,} at "
        f"the expected {_money(bill.expected / pairs)} a pair, or "
        f"{math.floor(dollars * pairs / bill.high):,} at the top. The manifest plans {pairs:,}. "
        "To make that sum the cap, give it to `parcelrun run --max-cost`."
    )


def _budget(plan: Plan) -> int:
    return min(plan.max_decisions, plan.max_actions)


def _set_length(plan: Plan) -> int | None:
    """The actions of a game that moves on whether a choice is right or wrong. Null for others."""
    choices = plan.scenario.choices
    is_set = choices and choices.after_night and plan.environment.milestones is None
    return perfect_actions(plan.checks) if is_set else None


def _top_decisions(plan: Plan) -> int:
    """The decisions of a trial at the top of the bill."""
    length = _set_length(plan)
    if length is None or plan.scenario.choices is None:
        return _budget(plan)
    return min(_budget(plan), length + (PRESSES_AT_A_CHOICE - 1) * plan.scenario.choices.count)


def _length_notes(plan: Plan) -> list[str]:
    """How long a trial is expected to be, and why."""
    needed = perfect_actions(plan.checks)
    if needed and needed > plan.max_actions:
        return [
            f"The dry run needed {needed:,} actions and a trial has {plan.max_actions:,}, so "
            "expect no trial to finish. To allow it, raise budget.max_actions."
        ]
    if length := _set_length(plan):
        return [
            f"A trial is expected to take {length:,} actions, with right answers or wrong. A model "
            "that gets stuck on a page can cost more than the top."
        ]
    return [f"A trial is expected to use its {_budget(plan):,} decisions. It may finish sooner."]


class _TrialEstimate:
    """The calls and the cost of one condition's trial."""

    def __init__(
        self, plan: Plan, condition: PlannedCondition, sample: Sample, logs: list[SetupLog]
    ) -> None:
        self.condition = condition
        self.sample = sample
        self._picture_scale = plan.environment.scale
        self._more_output = 0.0  # tokens a call beyond the script's, thinking included
        self._cost_ratio = 1.0  # for all else: another tokenizer, a cache, a reported cost
        self.is_measured = self._scale_to_live_checks(logs)
        decisions = _top_decisions(plan)
        counts = [0.0] * sample.steps
        for call in sample.most_calls:
            counts[call.step] += 1
        for helped in sample.trial.helper_calls:
            counts[helped.started.step] += 1
        self.calls = _extended(counts, decisions, sample)
        own_cap = plan.budget.max_cost or math.inf
        # With no script for the game, nothing was written in a memory that the model writes.
        is_unwritten = memory_traits(condition.memory).part and not traits_of(plan).player
        self.unseen_chars = plan.agent.memory_max_chars if is_unwritten else 0
        self.high = min(own_cap, self._cost(sample.most_calls, decisions, self.unseen_chars))
        self.expected = min(self.high, self._cost(sample.calls, decisions, self.unseen_chars // 2))
        if length := _set_length(plan):
            self.expected = self.cost_of_actions(length)
        self.charged = sum(charge.cost for charge in sample.trial.charges)  # in the sample
        self.reserve = dearest_reserve(plan, condition, sample)
        rate = condition.price.output if condition.price else 0
        self.thinking = min(own_cap - self.high, self.calls * THINKING_TOKENS * rate / MILLION)

    def bill(self, pairs: int) -> str:
        """The cost of so many such trials."""
        if self.condition.price is None or self.condition.model.is_outside:
            return f"{self.condition.id}: unknown"
        expected = _money(pairs * self.expected)
        return f"{self.condition.id}: {expected} expected, {_money(pairs * self.high)} at the top"

    def cost_of_actions(self, actions: int) -> float:
        """The cost of a trial that plays as the script does, and ends after so many actions."""
        played = self.sample.trial
        per_decision = max(1, len(list(played.actions()))) / max(1, len(played.decisions))
        return min(self.high, self._cost(self.sample.calls, math.ceil(actions / per_decision)))

    def _cost(self, calls: list[SampleCall], decisions: int, more_chars: int = 0) -> float:
        """The cost of so many decisions, from these calls and the memory's own spend."""
        costs = [0.0] * self.sample.steps
        for call in calls:
            costs[call.step] += self._call_cost(call, more_chars)
        for charge in self.sample.trial.charges:
            costs[charge.step] += charge.cost
        for name, helper in self.condition.helpers.items():
            for helped in self.sample.trial.calls_to(name):
                if answer := helped.answer:
                    costs[answer.step] += derive(answer.usage, helper.price).total or 0
        return _extended(costs, decisions, self.sample)

    def _call_cost(self, call: SampleCall, more_chars: int = 0) -> float:
        tokens = likely_input_tokens(call.request, self.condition.model, self._picture_scale)
        usage = Usage(
            input=tokens + more_chars // CHARS_PER_TOKEN,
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
                prompt = call.started.prompt_sha256
                # Only the first answer counts, since a cache may hold the whole of a repeat.
                if prompt in by_prompt and call.answer and call.cost is not None:
                    measured.append((by_prompt.pop(prompt), call.answer))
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
            f"of thinking a call would add {_money(thinking)} to the top."
        )
        if plan.schedule:  # it has none without its ROM
            notes[-1] += " `parcelrun check --live` measures a real decision."
    if flex := [each.id for each in plan.conditions if each.model.service_tier and each.price]:
        notes.append(f"For {', '.join(flex)}, it uses the price of the flex tier.")
    if looking := [each.id for each in plan.conditions if offers_lookups(each.reply_schema)]:
        notes.append(
            f"For {', '.join(looking)}, the top figure assumes that every decision makes all the "
            f"lookups that it may ({plan.agent.max_lookups}), and that their results fill the caps."
        )
    if unseen := [trial.condition.id for trial in trials if trial.unseen_chars]:
        notes.append(
            f"For {', '.join(unseen)}, it expects a memory that is half full, and full at the top."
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
