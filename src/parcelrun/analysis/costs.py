"""What a trial used and cost, in US dollars, and why one condition costs more than another."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from parcelrun.agent.layouts import layout_of
from parcelrun.analysis.stats import ratio, sum_of_known
from parcelrun.analysis.timeline import Timeline
from parcelrun.evidence.events import (
    MODEL_OUTCOMES,
    CallFinished,
    Usage,
    compact,
    dollars,
    sum_if_known,
)
from parcelrun.evidence.plan import Plan, PlannedCondition
from parcelrun.evidence.trace import Call
from parcelrun.evidence.trial import Trial
from parcelrun.models.cost import likely_input_tokens

Numbers = dict[str, float | None]  # columns of trials.csv, which docs/reference.md defines
INSTRUCTIONS = re.compile(r"^# Memory\n.*?(?=^# |\Z)", re.MULTILINE | re.DOTALL)


def counts(plan: Plan, trial: Trial) -> Numbers:
    """How often each thing happened in a trial."""
    outcomes = [call.finished.outcome for call in trial.calls if call.finished]
    ended = [call.finished.outcome for call in trial.all_calls if call.finished]
    presses = 0
    rejected = 0
    for decision in trial.own_decisions:
        presses += len(decision.actions)
        rejected += sum(bool(change.rejected) for change in decision.changes)
    wrong_starter = None  # if the task names none, or none was taken
    if (named := plan.scenario.starter_species) is not None:
        for _, _, action in trial.actions():
            if party := action.reading.party_species:
                wrong_starter = int(party[0] != named)
                break
    return {
        "actions": presses + len(trial.lost),
        "decisions": len(trial.own_decisions),
        "lost_decisions": len(trial.lost),
        "calls": len(trial.calls),
        "helper_calls": len(trial.helper_calls),
        "reused_calls": len(_reused(trial)),
        "invalid_outputs": sum(call.invalid for call in trial.calls),
        "invalid_helper_outputs": sum(call.invalid for call in trial.helper_calls),
        "truncated_outputs": outcomes.count("truncated"),
        "rejected_memory_changes": rejected,
        "failed_calls": sum(outcome not in MODEL_OUTCOMES for outcome in ended),
        "wrong_starter": wrong_starter,
        "resumes": len(trial.resumes),
    }


@dataclass(frozen=True)
class Spending:
    """A trial's known cost, split for explaining a gap between conditions."""

    # The ordinary calls: each decision's first reply, outside recovery from an error.
    decisions: float
    text_tokens: float
    image_tokens: float
    reply_tokens: float
    input_cost: float
    output_cost: float
    # The cost of all the rest.
    retries: float  # with repairs and lost decisions
    memory: float
    recovery: float


class Bill:
    """What a trial's calls used and cost."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._spend = trial.spend()
        self._first = _first_replies(trial)
        # How each call ended that cost something, or may have. Null if it never did end.
        ends = [call.finished for call in trial.all_calls]
        self._billed = [end for end in ends if end is None or end.cost.source != "free"]

    @property
    def source(self) -> str | None:
        """The ways in which its calls' costs are known."""
        sources = {end.cost.source if end else "unknown" for end in self._billed}
        return "+".join(sorted(sources)) or None

    def tokens(self) -> Numbers:
        """The tokens of the billed calls. A total is null if any call's count is unknown."""
        usages = [end.usage if end else Usage() for end in self._billed]
        inputs = [usage.input for usage in usages]
        outputs = [usage.output for usage in usages]
        known_input = sum(filter(None, inputs))
        known_output = sum(filter(None, outputs))
        cached = sum_of_known(usage.cached_input for usage in usages)
        return {
            "input_tokens": None if None in inputs else known_input,
            "input_tokens_lower": known_input,
            "output_tokens": None if None in outputs else known_output,
            "output_tokens_lower": known_output,
            "cached_input_tokens": cached,
            "reasoning_tokens": sum_of_known(usage.reasoning for usage in usages),
            "cached_share": ratio(cached, known_input),
        }

    def costs(self, spending: Spending) -> Numbers:
        """A trial's cost and its parts. Without a price, all are null."""
        spend = self._spend
        priced = spend.upper is not None or spend.lower > 0
        first = [call.cost for call in self._first]
        prompt = sum_of_known(cost.input for cost in first)
        image = sum_of_known(cost.image for cost in first)
        uncached = [end.cost.uncached if end else None for end in self._billed]
        uncached += [charge.cost for charge in self._trial.charges]
        helper = math.fsum(call.cost or 0 for call in self._trial.helper_calls)
        return {
            "total_cost": spend.total,
            "cost_lower": spend.lower if priced else None,
            "cost_upper": spend.upper,
            "input_cost": None if prompt is None else dollars(prompt - (image or 0)),
            "image_cost": image,
            "output_cost": sum_of_known(cost.output for cost in first),
            "retry_cost": spending.retries if priced else None,
            "memory_cost": spending.memory if priced else None,
            "helper_cost": dollars(helper) if priced else None,
            "reused_cost": dollars(math.fsum(call.cost or 0 for call in _reused(self._trial)))
            if priced
            else None,
            "uncached_cost": sum_if_known(uncached) if uncached else None,
        }

    def split(self, recovering: set[int]) -> Spending:
        """Split a trial's known cost. `recovering` holds the steps spent recovering from errors."""
        ordinary = [call for call in self._first if call.step not in recovering]
        first_cost = math.fsum(call.cost.total or 0 for call in self._first)
        ordinary_cost = math.fsum(call.cost.total or 0 for call in ordinary)
        output_cost = math.fsum(call.cost.output or 0 for call in ordinary)
        memory = _cost_for(self._trial, "memory", "lookup")
        memory += math.fsum(charge.cost for charge in self._trial.charges)
        image_tokens = sum(call.usage.image or 0 for call in ordinary)
        return Spending(
            decisions=sum(call.helper is None for call in ordinary),
            text_tokens=sum(call.usage.input or 0 for call in ordinary) - image_tokens,
            image_tokens=image_tokens,
            reply_tokens=sum(call.usage.output or 0 for call in ordinary),
            input_cost=ordinary_cost - output_cost,
            output_cost=output_cost,
            retries=abs(dollars(self._spend.lower - first_cost - memory)),  # never -0.0
            memory=dollars(memory),
            recovery=dollars(first_cost - ordinary_cost),
        )


def unknown_costs(condition: PlannedCondition, trial: Trial) -> Numbers:
    """The columns that would hold what a memory's service spent, unless that was charged."""
    if condition.services is None or trial.charges:
        return {}
    return dict.fromkeys(
        ["total_cost", "cost_upper", "uncached_cost", "memory_cost", "memory_total_cost"]
    )


def memory_use(
    timeline: Timeline, condition: PlannedCondition, memory_cost: float | None
) -> Numbers:
    """What a trial paid for its memory. `memory_cost` is that of the calls that only it needed."""
    trial = timeline.trial
    added: list[float | None] = []
    added_costs: list[float | None] = []
    for call, share in _memory_shares(timeline, condition):
        assert call.answer
        added.append(_share_of(call.answer.usage.input, share))
        if call.started.purpose != "lookup":
            added_costs.append(_share_of(call.answer.cost.input, share))
    all_tokens = sum_if_known(added)
    token_cost = None if memory_cost is None else sum_if_known(added_costs)
    own_steps = range(trial.first_step, trial.step + 1)
    return {
        "memory_tokens": None if all_tokens is None else round(all_tokens),
        "memory_token_cost": token_cost,
        "lookups": sum(len(trial.lookups_at(step)) for step in own_steps),
        "lookup_cost": None if memory_cost is None else dollars(_cost_for(trial, "lookup")),
        "memory_total_cost": sum_if_known([token_cost, memory_cost]),
    }


def explain_gap(baseline: Sequence[Spending], other: Sequence[Spending]) -> dict[str, float]:
    """The other's mean cost less the baseline's, in parts that add up to it.

    A factor's change is priced at the midpoint of the rest.
    """
    before = _cost_factors(baseline)
    after = _cost_factors(other)
    change = {}
    middle = {}
    for factor in before:
        change[factor] = float(after[factor] - before[factor])
        middle[factor] = (after[factor] + before[factor]) / 2
    decisions = middle["decisions"]
    dearer_input = (middle["text_tokens"] + middle["image_tokens"]) * change["input_price"]
    dearer_output = middle["reply_tokens"] * change["output_price"]
    parts = {
        "decisions, outside recovery": change["decisions"] * middle["decision_cost"],
        "prompt length": decisions * change["text_tokens"] * middle["input_price"],
        "images": decisions * change["image_tokens"] * middle["input_price"],
        "reply length": decisions * change["reply_tokens"] * middle["output_price"],
        "token price": decisions * (dearer_input + dearer_output),
        "retries and repairs": change["retries"],
        "memory calls": change["memory"],
        "recovery from errors": change["recovery"],
    }
    # What a provider reports without token counts cannot be split.
    unsplit = change["cost"] - sum(parts.values())
    if abs(unsplit) > 1e-9:
        parts["unsplit"] = unsplit
    return parts


def _cost_factors(trials: Sequence[Spending]) -> dict[str, float]:
    """What a condition's mean cost is made of. Tokens are per decision, and prices per token."""
    mean = Spending(*np.mean([astuple(trial) for trial in trials], axis=0).tolist())
    decisions = mean.decisions or 1
    decision_cost = (mean.input_cost + mean.output_cost) / decisions
    return vars(mean) | {
        "text_tokens": mean.text_tokens / decisions,
        "image_tokens": mean.image_tokens / decisions,
        "reply_tokens": mean.reply_tokens / decisions,
        "decision_cost": decision_cost,
        "input_price": ratio(mean.input_cost, mean.text_tokens + mean.image_tokens) or 0,
        "output_price": ratio(mean.output_cost, mean.reply_tokens) or 0,
        "cost": mean.decisions * decision_cost + mean.retries + mean.memory + mean.recovery,
    }


def _reused(trial: Trial) -> list[Call]:
    """The calls that got a reply which an earlier study had bought."""
    return [call for call in trial.all_calls if call.started.reused and call.has_reply]


def _first_replies(trial: Trial) -> list[CallFinished]:
    """The calls that every agent must pay for: no repair, fault, lost decision or memory call.

    The helper calls that a plug-in model made for such a reply are among them.
    """
    lost_at = Counter(lost.step for lost in trial.lost)
    replies = []
    for call in trial.calls:
        if call.started.purpose != "decision" or call.answer is None:
            continue
        if lost_at[call.started.step]:  # a step's lost decisions come before the one that stands
            lost_at[call.started.step] -= 1
        else:
            replies.append(call.answer)
    numbers = {reply.call for reply in replies}
    for call in trial.helper_calls:
        if call.answer and call.within and call.within.started.call in numbers:
            replies.append(call.answer)
    return replies


def _memory_shares(timeline: Timeline, condition: PlannedCondition) -> Iterator[tuple[Call, float]]:
    """Each answered call of a decision, with the share of its input that memory took."""
    if not condition.has_store:
        return
    layout = layout_of(timeline.plan)
    scale = timeline.plan.environment.scale
    forgetful = _without_memory(condition)
    for call in timeline.trial.calls:
        if call.answer and call.is_for_decision and call.started.step < timeline.end:
            view = timeline.steps[call.started.step]
            lookups = [each for each in view.lookups if each.call < call.started.call]
            bare = layout.decision(forgetful, view.window, [])
            request = layout.decision(condition, view.window, view.memory, lookups)
            without = likely_input_tokens(bare, condition.model, scale)
            yield call, 1 - without / likely_input_tokens(request, condition.model, scale)


def _without_memory(condition: PlannedCondition) -> PlannedCondition:
    """The condition without its memory's instructions, or its fields in the schema."""
    schema = json.loads(condition.reply_schema)
    for field in ("memory", "lookup"):
        schema["properties"].pop(field, None)
    prompt = INSTRUCTIONS.sub("", condition.prompt.replace(condition.reply_schema, compact(schema)))
    return condition.model_copy(update={"prompt": prompt, "reply_schema": compact(schema)})


def _cost_for(trial: Trial, *purposes: str) -> float:
    """The known cost of the calls made for these purposes, and of the helper calls inside them."""
    calls = [call for call in trial.all_calls if (call.within or call).started.purpose in purposes]
    return math.fsum(call.cost or 0 for call in calls)


def _share_of(amount: float | None, share: float) -> float | None:
    return None if amount is None else share * amount
