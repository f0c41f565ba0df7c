"""Every number that a probe set gives. At choices the unit is the world, never the call."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from parcelrun.agent.layouts import recorded_reply
from parcelrun.analysis.stats import ALPHA, Paired, holm, sign_flip
from parcelrun.errors import CheckFailed
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import Spend
from parcelrun.probes.plan import PROBES, ProbePoint, ProbeSet, ProbeSettings

INVALID = "invalid"
REFUSED = "refused"
SHUFFLES = 9_999
NAMING = ("right", "decoy", "other")  # the picks that name somebody
Counts = dict[str, Counter[str]]  # for each variant, its replies by pick or by action
Shares = dict[int, float]  # by the number of the pair


@dataclass(frozen=True)
class Contrast:
    """The share of one kind of pick in a variant, less that share in its control."""

    variant: str
    control: str
    pick: str


CONTRASTS = {
    "swap": Contrast("swapped", "repaired", "decoy"),
    "removal": Contrast("removed", "intact", "right"),
    "repair": Contrast("repaired", "intact", "right"),
    "irrelevant edit": Contrast("irrelevant", "intact", "right"),
}


@dataclass(frozen=True)
class ProbeReply:
    """What the model did with one variant of one decision's memory."""

    point: ProbePoint
    variant: str
    sample: int
    action: str  # a button, INVALID or REFUSED

    @property
    def usable(self) -> bool:
        """Whether it was a valid reply, which pressed something."""
        return self.action not in (INVALID, REFUSED)

    @property
    def pick(self) -> str:
        """At a choice: right, decoy, other, or none for a press that picks nobody.

        For a reply that is not usable, and at a target, it is the action.
        """
        key = self.point.stake
        if key is None or not self.usable:
            return self.action
        for button, name in key.options.items():
            if button == self.action:
                return {key.answer: "right", key.decoy: "decoy"}.get(name, "other")
        return "none"


@dataclass(frozen=True)
class Effect:
    """A difference over worlds, and its p once adjusted for the others in its family."""

    paired: Paired
    holm_p: float | None  # null with too few worlds for a test


@dataclass(frozen=True)
class Shift:
    """How far two samples of actions differ."""

    distance: float  # total variation: the share of the actions that moved
    p: float


@dataclass(frozen=True)
class ChoiceResult:
    """The probes of one condition's choices."""

    picks: Counts
    accuracy: dict[str, float | None]  # by variant; null if none of its replies was usable
    replies: int  # each variant counts, even where two share a call
    named: int  # the replies that picked somebody
    effects: dict[str, Effect]  # none if no reply picked anybody

    @property
    def follows_swap(self) -> bool | None:
        """Whether the picks are shown to follow the swapped name. Null if it was not tested."""
        swap = self.effects.get("swap")
        if swap is None or swap.holm_p is None:
            return None
        return swap.holm_p < ALPHA and (swap.paired.mean or 0) > 0


@dataclass(frozen=True)
class TargetResult:
    """The probes of one decision."""

    actions: Counts
    shifts: dict[str, Shift]  # from intact; only where both variants have a usable reply


@dataclass(frozen=True)
class ProbeResult:
    """One probe set: what was asked and spent, and what it shows."""

    name: str
    settings: ProbeSettings
    served: list[str]  # the ids under which the model answered
    questions: int
    answered: int  # validly or not
    usable: int
    commonest_problem: str | None  # of the replies that were not usable
    calls: int
    closed: bool  # finished or given up
    priced: bool
    spend: Spend
    replies: list[ProbeReply]
    conditions: dict[str, ChoiceResult]  # empty at a target
    target: TargetResult | None
    unswapped: Counter[str]  # by condition: the choices at which no `swapped` could be made

    @property
    def model(self) -> str:
        """Who answered, as provider:name."""
        return f"{self.settings.model.provider}:{self.settings.model.name}"

    @property
    def mostly_unusable(self) -> bool:
        """Whether under half of its replies were usable."""
        return 2 * self.usable < self.answered

    @property
    def data(self) -> dict[str, Any]:
        """What summary.json holds for this set, under `probes`."""
        data: dict[str, Any] = {
            "model": self.model,
            "questions": self.questions,
            "answered": self.answered,
            "usable": self.usable,
            "calls": self.calls,
            "spend": asdict(self.spend),
        }
        if self.conditions:
            data["conditions"] = {}
        for id, found in self.conditions.items():
            tested = {}
            for name, effect in found.effects.items():
                tested[name] = asdict(effect.paired) | {"holm_p": effect.holm_p}
            data["conditions"][id] = {"picks": found.picks, "effects": tested}
        if self.target:
            data["actions"] = self.target.actions
            data["shifts"] = {name: asdict(moved) for name, moved in self.target.shifts.items()}
        return data


def probe_result(study: Study, probes: ProbeSet) -> ProbeResult:
    """Work out a set's numbers, whether or not it is finished."""
    replies = _read_replies(study.plan, probes)
    answers = probes.answers.values()
    problems = Counter(answer.problem for answer in answers if answer.problem is not None)
    settings = probes.plan.brief
    by_condition = defaultdict(list)
    unswapped: Counter[str] = Counter()
    if not settings.target:
        for reply in replies:
            by_condition[reply.point.condition].append(reply)
        if "swapped" in settings.variants:
            unswapped.update(p.condition for p in probes.plan.points if "swapped" not in p.prompts)
    return ProbeResult(
        name=probes.name,
        settings=settings,
        served=sorted({answer.served_model for answer in answers if answer.served_model}),
        questions=probes.plan.calls,
        answered=len(answers),
        usable=len(answers) - problems.total(),
        commonest_problem=max(problems, key=problems.__getitem__, default=None),
        calls=len(probes.record.calls),
        closed=probes.record.end is not None,
        priced=probes.plan.price is not None,
        spend=probes.record.spend(),
        replies=replies,
        conditions={id: _at_choices(own) for id, own in by_condition.items()},
        target=_at_target(replies) if settings.target else None,
        unswapped=unswapped,
    )


def between_sets(results: list[ProbeResult]) -> dict[str, Effect]:
    """Accuracy on intact memory, for every two sets of choices that had a usable reply to it."""
    scores = {}
    for result in results:
        if result.conditions and "intact" in _usable_variants(result.replies):
            scores[result.name] = by_world(result.replies, "intact")
    family = {}
    for earlier, later in combinations(scores, 2):
        family[f"{later} − {earlier}"] = (scores[later], scores[earlier])
    return _tested(family)


def _read_replies(plan: Plan, probes: ProbeSet) -> list[ProbeReply]:
    """One for each variant of each answered question. Equal variants share a call."""
    replies = []
    for step, question in enumerate(probes.plan.questions()):
        answer = probes.answers.get(step)
        if answer is None:
            continue
        point = question.point
        if answer.problem is not None:
            action = REFUSED if answer.outcome == "refused" else INVALID
        elif reply := recorded_reply(plan, plan.condition(point.condition), answer.text):
            # A list of presses counts as the first of them that picks somebody.
            picking = point.stake.options if point.stake else {}
            action = next((button for button in reply.buttons if button in picking), reply.action)
        else:
            raise CheckFailed(f"{PROBES}/{probes.name}, step {step}: a valid reply is missing.")
        for variant, prompt in point.prompts.items():
            if prompt == question.prompt:
                replies.append(ProbeReply(point, variant, question.sample, action))
    return replies


def _at_choices(replies: list[ProbeReply]) -> ChoiceResult:
    counts = _counts(replies)
    accuracy: dict[str, float | None] = dict.fromkeys(counts)
    for variant in _usable_variants(replies):
        accuracy[variant] = counts[variant]["right"] / counts[variant].total()
    named = sum(reply.pick in NAMING for reply in replies)
    return ChoiceResult(counts, accuracy, len(replies), named, _effects(replies) if named else {})


def _effects(replies: list[ProbeReply]) -> dict[str, Effect]:
    """Each contrast, over the samples that have a reply for every variant of their point."""
    samples = defaultdict(list)
    for reply in replies:
        samples[reply.point.trial, reply.point.step, reply.sample].append(reply)
    whole = []
    for sample in samples.values():
        if len(sample) == len(sample[0].point.prompts):
            whole += sample
    family = {}
    for name, contrast in CONTRASTS.items():
        with_variant = [reply for reply in whole if contrast.variant in reply.point.prompts]
        edited = by_world(with_variant, contrast.variant, contrast.pick)
        family[name] = (edited, by_world(with_variant, contrast.control, contrast.pick))
    return _tested(family)


def by_world(replies: list[ProbeReply], variant: str, pick: str = "right") -> Shares:
    """The share of a variant's replies that made this kind of pick, in each world."""
    hits = defaultdict(list)
    for reply in replies:
        if reply.variant == variant:
            hits[reply.point.pair].append(reply.pick == pick)
    return {pair: fmean(values) for pair, values in hits.items()}


def _tested(family: dict[str, tuple[Shares, Shares]]) -> dict[str, Effect]:
    """Each share less its control, over any worlds that both have, with Holm's adjustment."""
    tests = {}
    for name, (shares, control) in family.items():
        if gaps := [shares[pair] - control[pair] for pair in control if pair in shares]:
            tests[name] = sign_flip(gaps, limit=1)
    ps = holm({name: paired.p for name, paired in tests.items() if paired.p is not None})
    return {name: Effect(paired, ps.get(name)) for name, paired in tests.items()}


def _at_target(replies: list[ProbeReply]) -> TargetResult:
    counts = _counts(replies)
    usable = _usable_variants(replies)
    shifts = {}
    for variant, actions in counts.items():
        if variant != "intact" and {variant, "intact"} <= usable:
            shifts[variant] = shift(counts["intact"], actions)
    return TargetResult(counts, shifts)


def shift(before: Counter[str], after: Counter[str]) -> Shift:
    """The distance between two counts of actions, with a permutation test."""
    both = before + after
    totals = np.array(list(both.values()))
    observed = [before[action] for action in both]
    random = np.random.default_rng(0)
    shuffled = random.multivariate_hypergeometric(totals, before.total(), SHUFFLES)
    befores = np.vstack([observed, shuffled])
    gaps = befores / before.total() - (totals - befores) / after.total()
    distances = np.abs(gaps).sum(axis=1) / 2
    distance = float(distances[0])
    return Shift(distance, p=float(np.mean(distances >= distance - 1e-12)))


def _usable_variants(replies: list[ProbeReply]) -> set[str]:
    return {reply.variant for reply in replies if reply.usable}


def _counts(replies: list[ProbeReply]) -> Counts:
    """For each variant that has a reply, in the plan's order."""
    fullest = max((reply.point.prompts for reply in replies), key=len, default={})
    counts: Counts = {variant: Counter() for variant in fullest}
    for reply in replies:
        counts[reply.variant][reply.pick] += 1
    return {variant: picks for variant, picks in counts.items() if picks}
