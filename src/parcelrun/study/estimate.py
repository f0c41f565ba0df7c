"""What a study is likely to cost, from the requests that a script sends under each memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from parcelrun.agent.parsing import offers_lookups
from parcelrun.budget import Cap, cap_sentences, default_cap, unpriced, users_cap
from parcelrun.evidence.events import CallFinished, Purpose, Usage, compact
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.study import SetupLog, setup_logs
from parcelrun.evidence.trial import Trial
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import has_own_cap
from parcelrun.memory.registry import BUILT_IN
from parcelrun.models.cost import (
    CHARS_PER_TOKEN,
    MILLION,
    Markers,
    cost_bound,
    derive,
    input_bound,
    likely_input_tokens,
    maker_of_model,
    minimum_cached,
    takes_markers,
)
from parcelrun.models.protocol import HelperRequest, Part, Request
from parcelrun.study.dry_run import DryRun, Played, perfect_actions
from parcelrun.study.planning import BILLED_BY_HELPERS

# How much of each request a provider's cache would read and write, for the likely bill.


@dataclass(frozen=True)
class CacheUse:
    """The shares of one request's input that are read from the cache and written to it."""

    read: float = 0
    written: float = 0


def has_known_cache(model: ModelSettings) -> bool:
    """Whether a model's cache can be counted on. Gemini's promises nothing."""
    return maker_of_model(model) in ("openai", "anthropic")


def likely_cache_use(
    requests: Sequence[Request], model: ModelSettings, scale: int
) -> Iterator[CacheUse]:
    """The use of the cache by each of one trial's requests in turn, if nothing in it expires."""
    minimum = minimum_cached(model)
    if minimum is None or not has_known_cache(model):
        yield from [CacheUse()] * len(requests)
        return
    markers = Markers()
    kept: set[int] = set()  # the hash of each start in the cache
    for request in requests:
        starts = _starts(request, model, scale)
        whole = starts[-1].tokens
        if takes_markers(model):
            marked = [starts[position + 1] for position in sorted(markers.place(request))]
            starts = [starts[0], *marked]
        starts = [start for start in starts if start.tokens >= minimum]
        read = max((start.tokens for start in starts if start.key in kept), default=0)
        written = starts[-1].tokens - read if starts and takes_markers(model) else 0
        kept.update(start.key for start in starts)
        yield CacheUse(read / whole, written / whole)


@dataclass(frozen=True)
class _Start:
    """A request as far as the end of one of its parts."""

    key: int
    tokens: float


def _starts(request: Request, model: ModelSettings, scale: int) -> list[_Start]:
    """The system prompt with the schema, and then that with each further part."""
    fixed = replace(request, text="", images=(), labels=())
    fixed_tokens = likely_input_tokens(fixed, model, scale)
    with_a_picture = replace(fixed, images=request.images[:1])
    picture_tokens = likely_input_tokens(with_a_picture, model, scale) - fixed_tokens

    def tokens(part: Part) -> float:
        return len(part) / CHARS_PER_TOKEN if isinstance(part, str) else picture_tokens

    starts = [_Start(hash(request.system), fixed_tokens)]
    for part in request.parts:
        last = starts[-1]
        starts.append(_Start(hash((last.key, part)), last.tokens + tokens(part)))
    return starts


# The requests that a study will send, measured by letting a script play under each policy.

COURIER_DECISIONS = 150  # enough for a store to reach its usual size
OTHER_DECISIONS = 40  # other games take longer to emulate, and helper calls to make


@dataclass(frozen=True)
class SampleCall:
    """One request, with the length of the script's reply to it."""

    step: int
    purpose: Purpose
    request: Request
    reply_tokens: int


@dataclass(frozen=True)
class Sample:
    """The start of a trial under one policy."""

    calls: list[SampleCall]
    helper_calls: list[CallFinished]  # the policy's, as a stand-in answered them
    helper_requests: dict[str, HelperRequest]  # its first to each helper model, by name
    charges: list[float]  # US dollars, for each step
    actions_per_decision: float
    ended_at_charge: bool  # the policy went on to use its own client, which a free check stops
    has_pictures: bool  # its store holds screenshots
    grows_until: int  # the step up to which each request is larger than the last; 0 if none is

    @property
    def decision_calls(self) -> list[SampleCall]:
        """The calls that ask for a press."""
        return [call for call in self.calls if call.purpose == "decision"]

    def with_every_lookup(self, agent: AgentSettings) -> list[SampleCall]:
        """The calls of a model that makes every lookup that it may, and fills the caps by them."""
        calls = []
        for call in self.calls:
            if call.purpose != "lookup":
                calls.append(call)
            if call.purpose == "decision" and offers_lookups(call.request.schema):
                for made in range(1, agent.max_lookups + 1):
                    calls.append(self._after_lookups(call, made / agent.max_lookups, agent))
        return calls

    def _after_lookups(self, call: SampleCall, share: float, agent: AgentSettings) -> SampleCall:
        """A stand-in for a decision's request, with results that take this share of the caps."""
        request = call.request
        text = request.text + " " * round(share * agent.memory_max_chars)
        pictures = round(share * agent.memory_max_images) if self.has_pictures else 0
        images = request.images + request.images[-1:] * pictures
        return replace(call, purpose="lookup", request=replace(request, text=text, images=images))


class Samples:
    """A sample for each policy of a study, played when it is first needed."""

    def __init__(self, dry_run: DryRun) -> None:
        self.plan = dry_run.plan
        self._dry_run = dry_run
        self._played: dict[str, Sample] = {}

    def of(self, condition: PlannedCondition) -> Sample:
        """The sample under this condition's policy."""
        key = memory_key(condition)
        if key not in self._played:
            self._played[key] = self._play(condition)
        return self._played[key]

    def _play(self, condition: PlannedCondition) -> Sample:
        plan = self.plan
        player = "reader" if plan.built_in else "random"
        enough = COURIER_DECISIONS if plan.built_in and not condition.helpers else OTHER_DECISIONS
        enough = max(enough, 2 * plan.agent.summary_interval)
        decisions = min(enough, plan.max_decisions, plan.max_actions)
        grows_until = plan.agent.context_decisions if has_own_cap(condition.memory) else 0
        return _sample(self._dry_run.play(player, condition, decisions), grows_until)


def memory_key(condition: PlannedCondition) -> str:
    """A text that is equal for conditions with the same policy and options."""
    return compact([condition.memory, condition.memory_options])


def _sample(played: Played, grows_until: int) -> Sample:
    trial = played.trial
    calls = []
    for call, request in zip(trial.calls, played.requests, strict=True):
        reply = call.answer.text if call.answer else None
        reply_tokens = len(reply or "") // CHARS_PER_TOKEN
        calls.append(SampleCall(call.started.step, call.started.purpose, request, reply_tokens))
    helper_calls = [call.answer for call in trial.helper_calls if call.answer]
    charges = [0.0] * (trial.all_calls[-1].started.step + 1)
    for charge in trial.charges:
        charges[charge.step] += charge.cost
    actions = sum(len(decision.actions) for decision in trial.decisions)
    actions_per_decision = max(1, actions) / max(1, len(trial.decisions))
    ended_at_charge = played.cut_off and bool(trial.charges)
    return Sample(
        calls,
        helper_calls,
        played.helper_requests,
        charges,
        actions_per_decision,
        ended_at_charge,
        _has_pictures(trial),
        grows_until,
    )


def _has_pictures(trial: Trial) -> bool:
    entries = []
    for decision in trial.decisions:
        entries += [change.entry for change in decision.changes if change.entry]
        for lookup in trial.lookups_at(decision.step):
            entries += lookup.found
    return any(entry.screenshot for entry in entries)


# What a study is likely to cost: from perfect play to play that uses the whole budget.

THINKING_TOKENS = 1_000  # the amount for which the bill says what thinking would add


@dataclass(frozen=True)
class Bill:
    """A study's likely cost, in US dollars. It leaves out calls to a model with no price."""

    paid: bool  # false if only scripted players answer, and no policy charges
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
class _Correction:
    """How a model's real calls differed from our estimate of the same requests."""

    input_ratio: float = 1
    more_output: float = 0  # tokens a call, thinking included
    cost_ratio: float = 1  # what is left after those two: caching, or a provider's own figure


@dataclass(frozen=True)
class _TrialEstimate:
    """One trial of one condition."""

    calls: float  # with its whole budget used, as are all but `low`
    low: float | None
    high: float
    uncached: float  # `high`, if no call used a cache
    thinking: float  # what THINKING_TOKENS more in each call would add
    reserve: float  # of its dearest call
    measured: bool  # by a live check


def has_paid_model(plan: Plan) -> bool:
    """Whether any model, or helper model, is more than a scripted player."""
    return any(model.provider != "scripted" for model in plan.models())


def may_spend(plan: Plan) -> bool:
    """Whether a model or a plug-in policy could spend real money."""
    has_plugin = any(condition.memory not in BUILT_IN for condition in plan.conditions)
    return has_plugin or has_paid_model(plan)


def likely_bill(root: Path, plan: Plan, samples: Samples, cap: Cap | None = None) -> Bill:
    """The bill of a plan that has its checks, under `cap`, or else the user's or the default."""
    cap = cap or users_cap(root)
    if not may_spend(plan):
        return Bill(False, None, None, None, cap, cap_sentences(plan, cap))
    live = [found for found in setup_logs(root) if found.is_live_check]
    trials = [_estimate(plan, each, samples.of(each), live) for each in plan.conditions]
    pairs = plan.trials.pairs
    calls = round(pairs * sum(trial.calls for trial in trials))
    charging = [each for each in plan.conditions if any(samples.of(each).charges)]
    if not charging and all(each.price is None for each in plan.conditions):
        return Bill(True, calls, None, None, cap, cap_sentences(plan, cap))
    high = pairs * sum(trial.high for trial in trials)
    lows = [trial.low for trial in trials if trial.low is not None]
    low = pairs * sum(lows) if lows else None
    cap = cap or default_cap(high, max(trial.reserve for trial in trials))
    paid = has_paid_model(plan) or bool(charging)
    notes = _assumptions(plan, samples, trials) if paid else []
    needed = perfect_actions(plan.checks)
    if paid and needed and needed > plan.max_actions:
        notes.append(
            f"The dry run needed {needed:,} actions and a trial has {plan.max_actions:,}, so "
            "expect no trial to finish. To allow it, raise budget.max_actions."
        )
    if plan.analysis.looks:
        notes.append(_early_stops(plan, high))
    return Bill(paid, calls, low, high, cap, notes + cap_sentences(plan, cap))


def dearest_reserve(plan: Plan, condition: PlannedCondition, sample: Sample) -> float:
    """The most that any call of a sample could cost with this condition's model."""
    if condition.price is None:
        return 0
    calls = sample.with_every_lookup(plan.agent)
    scale = plan.environment.scale
    sizes = [input_bound(call.request, condition.model, scale) for call in calls]
    tokens = max(sizes, default=0)
    return cost_bound(tokens, condition.model, condition.price)


def _estimate(
    plan: Plan, condition: PlannedCondition, sample: Sample, live: list[SetupLog]
) -> _TrialEstimate:
    scale = plan.environment.scale
    correction = _measured(condition, sample, scale, live)

    most = min(plan.max_decisions, plan.max_actions)
    # A full `context` changes its start at every call, which a shorter sample does not show.
    fills_later = len(sample.charges) <= sample.grows_until < most

    def each_step(calls: list[SampleCall], cached: bool = not fills_later) -> list[float]:
        costs = list(sample.charges)
        uses = likely_cache_use([call.request for call in calls], condition.model, scale)
        for call in calls:
            use = next(uses) if cached else CacheUse()
            costs[call.step] += _call_cost(condition, call, scale, correction or _Correction(), use)
        for helped in sample.helper_calls:
            if helper := condition.helpers.get(helped.helper or ""):
                costs[helped.step] += derive(helped.usage, helper.price).total or 0
        return costs

    most_calls = sample.with_every_lookup(plan.agent)
    counts = [0.0] * len(sample.charges)
    for call in most_calls:
        counts[call.step] += 1
    for helped in sample.helper_calls:
        counts[helped.step] += 1
    own_cap = plan.budget.max_cost or math.inf
    high = min(own_cap, _extended(each_step(most_calls), most, sample))
    uncached = min(own_cap, _extended(each_step(most_calls, cached=False), most, sample))
    low = None
    if actions := perfect_actions(plan.checks):
        fewest = math.ceil(actions / sample.actions_per_decision)
        low = min(high, _extended(each_step(sample.calls), fewest, sample))
    calls = _extended(counts, most, sample)
    output_rate = condition.price.output if condition.price else 0
    thinking = min(own_cap - high, calls * THINKING_TOKENS * output_rate / MILLION)
    reserve = dearest_reserve(plan, condition, sample)
    return _TrialEstimate(
        calls, low, high, uncached, thinking, reserve, measured=correction is not None
    )


def _extended(each_step: list[float], decisions: int, sample: Sample) -> float:
    """The sum over so many decisions. Later ones are like the sample's second half, or grow."""
    if sample.grows_until:
        return sum(_grown(each_step, step, sample.grows_until) for step in range(decisions))
    settled = each_step if sample.ended_at_charge else each_step[len(each_step) // 2 :]
    beyond = max(0, decisions - len(each_step))
    return sum(each_step[:decisions]) + beyond * fmean(settled)


def _grown(each_step: list[float], step: int, grows_until: int) -> float:
    """A step's amount. Past the sample it goes on in a straight line, until memory is full."""
    last = len(each_step) - 1
    if step <= last:
        return each_step[step]
    slope = (each_step[last] - each_step[0]) / max(1, last)
    return each_step[last] + slope * max(0, min(step, grows_until) - last)


def _call_cost(
    condition: PlannedCondition,
    call: SampleCall,
    scale: int,
    correction: _Correction,
    use: CacheUse,
) -> float:
    tokens = likely_input_tokens(call.request, condition.model, scale) * correction.input_ratio
    usage = Usage(
        input=round(tokens),
        cached_input=int(tokens * use.read),
        cache_write=int(tokens * use.written),
        output=max(0, round(call.reply_tokens + correction.more_output)),
    )
    return (derive(usage, condition.price).total or 0) * correction.cost_ratio


def _measured(
    condition: PlannedCondition, sample: Sample, scale: int, live: list[SetupLog]
) -> _Correction | None:
    """What live checks found, if any put this sample's requests to this very model."""
    by_prompt = {call.request.sha256: call for call in sample.decision_calls}
    asked: list[SampleCall] = []
    answers: list[CallFinished] = []
    for found in live:
        if found.condition.model != condition.model or found.condition.price != condition.price:
            continue
        for call in found.log.calls:
            if call.answer and call.cost is not None and call.started.prompt_sha256 in by_prompt:
                asked.append(by_prompt[call.started.prompt_sha256])
                answers.append(call.answer)
    if not answers:
        return None
    tokens = _token_correction(condition, scale, asked, answers)
    expected = sum(_call_cost(condition, call, scale, tokens, CacheUse()) for call in asked)
    billed = sum(answer.cost.total or 0 for answer in answers)
    if has_known_cache(condition.model):  # a few calls say less of that than its rules do
        billed = sum(answer.cost.uncached or answer.cost.total or 0 for answer in answers)
    return _Correction(tokens.input_ratio, tokens.more_output, billed / expected if expected else 1)


def _token_correction(
    condition: PlannedCondition, scale: int, asked: list[SampleCall], answers: list[CallFinished]
) -> _Correction:
    if any(answer.usage.input is None or answer.usage.output is None for answer in answers):
        return _Correction()
    expected_input = fmean(likely_input_tokens(c.request, condition.model, scale) for c in asked)
    expected_output = fmean(call.reply_tokens for call in asked)
    real_input = fmean(answer.usage.input or 0 for answer in answers)
    real_output = fmean(answer.usage.output or 0 for answer in answers)
    return _Correction(real_input / expected_input, real_output - expected_output)


def _assumptions(plan: Plan, samples: Samples, trials: list[_TrialEstimate]) -> list[str]:
    """What the figures rest on, in sentences."""
    measured = []
    assumed = []
    replies = []
    thinking = 0.0
    for condition, trial in zip(plan.conditions, trials, strict=True):
        if trial.measured:
            measured.append(condition.id)
        elif condition.pricing == BILLED_BY_HELPERS:
            continue
        elif condition.price and condition.model.provider != "scripted":
            assumed.append(condition.id)
            replies += [call.reply_tokens for call in samples.of(condition).decision_calls]
            thinking += plan.trials.pairs * trial.thinking
    notes = []
    if measured:
        notes.append(f"For {', '.join(measured)}, it uses the costs that a live check measured.")
    if assumed:
        subject = f"For {', '.join(assumed)}, it" if measured else "It"
        notes.append(
            f"{subject} assumes replies of about {fmean(replies):.0f} tokens, as a script writes "
            f"them, and no thinking or retries. Every {THINKING_TOKENS:,} tokens of "
            f"thinking a call would add {_money(thinking)} to the top. "
            "`parcelrun check --live` measures a real decision."
        )
    notes += _discounts(plan, trials)
    if looking := [each.id for each in plan.conditions if offers_lookups(each.reply_schema)]:
        notes.append(
            f"For {', '.join(looking)}, the top figure assumes that every decision makes all the "
            f"lookups that it may ({plan.agent.max_lookups}), and that their results fill the caps."
        )
    for condition in plan.conditions:
        sample = samples.of(condition)
        if sample.helper_calls:
            notes.append(
                f"The helper calls of {condition.id} are priced as a stand-in answered them, with "
                "a few words and no thinking. Real replies, and the prompts that quote them, are "
                "longer."
            )
        if condition.pricing == BILLED_BY_HELPERS:
            notes.append(
                f"It leaves out the helper calls that the model of {condition.id} makes, since "
                "the free checks do not run it. The cap counts them."
            )
        if sample.ended_at_charge:
            notes.append(
                f"A free check stops where a policy uses its own client, so {condition.id} is "
                f"assumed to charge ${sum(sample.charges):g} again and again, at the interval "
                "at which it first did."
            )
    if any(condition.model.provider == "scripted" for condition in plan.conditions):
        notes.append("Scripted players cost nothing, but count here at example rates.")
    if names := unpriced(plan):
        notes.append(f"It leaves out the calls to {', '.join(names)}.")
    return notes


def _discounts(plan: Plan, trials: list[_TrialEstimate]) -> list[str]:
    """What the figures assume of caches and of the flex tier."""
    notes = []
    if any(trial.high < trial.uncached for trial in trials):
        uncached = plan.trials.pairs * sum(trial.uncached for trial in trials)
        notes.append(
            "It assumes that prompt caches follow their providers' rules and do not expire. "
            f"With no caching, the top would be {_money(uncached)}."
        )
    if flex := [each.id for each in plan.conditions if each.model.service_tier and each.price]:
        notes.append(f"For {', '.join(flex)}, it uses the price of the flex tier.")
    return notes


def _early_stops(plan: Plan, high: float) -> str:
    """What the top of the bill would be if the study stopped at each of its looks."""
    *early, last = plan.analysis.looks
    tops = [f"{_money(high * pairs / last)} after {pairs} pairs" for pairs in early]
    return f"That is for all {last} pairs. An early stop lowers the top to {', or '.join(tops)}."


def _money(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"
