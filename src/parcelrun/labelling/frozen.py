"""Frozen labels: the only ones that change a number, and the only ones that are published."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, groupby
from statistics import fmean
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from parcelrun.analysis.metrics import Judgement
from parcelrun.analysis.timeline import ErrorType, Finding, FindingStatus, Severity
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Record
from parcelrun.evidence.integrity import SUMS
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import ANNOTATIONS, Study
from parcelrun.labelling import agreement
from parcelrun.labelling.agreement import Case, SpanAgreement, StepSpan, Units, span_of
from parcelrun.labelling.labels import (
    ErrorLabel,
    Guess,
    MilestoneLabel,
    Opening,
    Part,
    RoomLabel,
    Verdict,
)
from parcelrun.labelling.rounds import LabellingRound, one_per_decision

# Frozen labels: the only ones that change a number, and the only ones that are published.

FROZEN = f"{ANNOTATIONS}/frozen.json"
STANDINGS: dict[str, FindingStatus] = {
    "CONFIRMED": "rater-confirmed",
    "REJECTED": "rejected",
    "UNCERTAIN": "uncertain",
}


class Frozen(Record):
    """annotations/frozen.json: the round, with every rater's last labels and each ruling."""

    raters: list[str]  # R1, R2 and so on, in no order that names them
    round: LabellingRound
    cases: list[Case]
    rooms: list[RoomLabel]
    guesses: list[Guess] = []
    openings: list[Opening] = []  # the adjudicator's too

    @model_validator(mode="after")
    def _cases_fit_the_round(self) -> Self:
        """Check every case, since the file may come from a stranger's bundle."""
        for case in self.cases:
            raters = [label.rater for label in case.labels]
            is_window = case.key in self.round.brief.windows
            if not raters or (is_window and raters != sorted(self.raters)):
                raise ValueError("a rater's label is missing")
            for label in (*case.labels, case.final):
                self.round.brief.check(label)
                is_compared = isinstance(label, ErrorLabel | MilestoneLabel)
                if not is_compared or (is_window and label.key != case.key):
                    raise ValueError("a label is in the wrong case")
        about_trials: list[Guess | Opening] = [*self.guesses, *self.openings]
        for label in about_trials:
            self.round.brief.check(label)
        return self


def read_frozen(study: Study) -> Frozen | None:
    """The study's frozen labels. Null until SHA256SUMS lists them."""
    if study.holds(FROZEN) and f"  {FROZEN}\n".encode() in (study.root / SUMS).read_bytes():
        return _parse((study.root / FROZEN).read_bytes())
    return None


@lru_cache(1)
def _parse(data: bytes) -> Frozen:
    try:
        return Frozen.model_validate_json(data)
    except (ValueError, BadInput):
        raise CheckFailed(f"{FROZEN} is damaged.") from None


def ratings(study: Study) -> dict[str, Judgement]:
    """What the frozen labels say of each trial that they cover, by its id."""
    frozen = read_frozen(study)
    if frozen is None:
        return {}
    cases_of = defaultdict(list)
    for case in frozen.cases:
        cases_of[case.run_id].append(case)
    judgements = {}
    for run_id, trial_id in frozen.round.trials.items():
        judgements[trial_id] = _judge(cases_of[run_id], frozen.round)
    return judgements


def findings_of(cases: list[Case], round: LabellingRound) -> list[Finding]:
    """What stands of each case of an error, with the oracle's proofs first."""
    proofs = []
    judged = []
    for case in cases:
        label = case.final
        candidate = round.candidates.get(case.key)
        if round.version > 1 and candidate and candidate.standing == "oracle-proven":
            proofs.append(candidate)
        elif isinstance(label, ErrorLabel):
            finding = _finding(label, candidate)
            if finding:
                judged.append(finding)
    return proofs + judged


def _judge(cases: list[Case], round: LabellingRound) -> Judgement:
    milestones = []
    for case in cases:
        label = case.final
        if isinstance(label, MilestoneLabel) and label.reached_step is not None:
            milestones.append((label.milestone, label.reached_step))
    findings = one_per_decision(findings_of(cases, round))
    return Judgement(findings, rated=True, milestones=milestones)


def _finding(label: ErrorLabel, candidate: Finding | None) -> Finding | None:
    """What a label makes of a window's candidate. Null if there is nothing to report."""
    proven = candidate is not None and candidate.standing == "oracle-proven"
    if label.verdict == "REJECTED" or label.type is None:
        return candidate.model_copy(update={"standing": "rejected"}) if candidate else None
    if proven and label.verdict == "UNCERTAIN":
        return candidate  # doubt does not undo a proof
    return Finding(
        standing="oracle-proven" if proven else STANDINGS[label.verdict],
        detector=candidate.detector if candidate else None,
        type=label.type,
        symptom=label.symptom,
        severity=label.severity,
        prior_step=label.evidence.prior_memory_step,
        start_step=label.start_step,
        recovery_step=label.recovery_step,
        in_prompt=bool(label.in_prompt),
        note=label.notes or (candidate.note if candidate else "A rater found this."),
    )


# Agreement among the frozen labels, as they stood before adjudication.

TYPES = get_args(ErrorType)
SEVERITIES = get_args(Severity)  # mildest first
VERDICTS = get_args(Verdict)


@dataclass(frozen=True)
class Reliability:
    """How far the raters agreed.

    A figure that the labels do not define is null. A figure for two raters is the mean over
    every two of them.
    """

    raters: int
    windows: int
    unflagged_windows: int
    unflagged_confirmed: int  # errors that the detectors missed
    added_spans: int
    disagreements: int
    alpha: float | None  # of the verdicts on windows, as are the next four
    alpha_interval: tuple[float, float] | None
    kappa: float | None
    raw_agreement: float | None
    positive_agreement: float | None
    type_alpha: float | None  # among labels that confirm, as is the next
    severity_alpha: float | None
    milestone_alpha: float | None
    span_f1: float | None  # of added spans; a window's span is given, and would flatter
    span_overlap: float | None
    span_boundary_error: float | None


@dataclass(frozen=True)
class TwoRaters:
    """The figures that are defined for exactly two raters."""

    kappa: float | None
    raw_agreement: float | None
    positive_agreement: float | None
    spans: SpanAgreement


def reliability(frozen: Frozen) -> Reliability:
    """Work out every figure of agreement."""
    windows = [case for case in frozen.cases if case.key in frozen.round.brief.windows]
    unflagged = [case.final for case in windows if case.key not in frozen.round.candidates]
    missed = [label for label in unflagged if isinstance(label, ErrorLabel) and label.confirms]
    verdicts = []
    verdicts_by_trial = defaultdict(list)
    types = []
    severities = []
    for case in windows:
        given = [VERDICTS.index(label.verdict) for label in case.error_labels]
        verdicts.append(given)
        verdicts_by_trial[case.run_id].append(given)
        confirming = [label for label in case.error_labels if label.confirms]
        types.append([TYPES.index(label.type) for label in confirming])
        severities.append([SEVERITIES.index(label.severity) for label in confirming])
    twos = [_compare(frozen, windows, a, b) for a, b in combinations(frozen.raters, 2)]
    return Reliability(
        raters=len(frozen.raters),
        windows=len(windows),
        unflagged_windows=len(unflagged),
        unflagged_confirmed=len(missed),
        added_spans=sum(case.added for case in frozen.cases),
        disagreements=sum(case.disputed for case in frozen.cases),
        alpha=agreement.alpha(verdicts),
        alpha_interval=agreement.alpha_interval(list(verdicts_by_trial.values())),
        kappa=_mean(two.kappa for two in twos),
        raw_agreement=_mean(two.raw_agreement for two in twos),
        positive_agreement=_mean(two.positive_agreement for two in twos),
        type_alpha=agreement.alpha(types, "nominal"),
        severity_alpha=agreement.alpha(severities, "ordinal"),
        milestone_alpha=agreement.alpha(_milestone_steps(frozen), "interval"),
        span_f1=_mean(two.spans.f1 for two in twos),
        span_overlap=_mean(two.spans.overlap for two in twos),
        span_boundary_error=_mean(two.spans.boundary_error for two in twos),
    )


def _compare(frozen: Frozen, windows: list[Case], first: str, second: str) -> TwoRaters:
    verdicts = []
    confirmations = []
    for case in windows:
        by_rater = {label.rater: label for label in case.error_labels}
        verdicts.append((by_rater[first].verdict, by_rater[second].verdict))
        confirmations.append((by_rater[first].confirms, by_rater[second].confirms))
    first_spans = _added_spans(frozen, first)
    second_spans = _added_spans(frozen, second)
    spans = [(first_spans[run_id], second_spans[run_id]) for run_id in frozen.round.brief.runs]
    return TwoRaters(
        kappa=agreement.kappa(verdicts),
        raw_agreement=_mean(a == b for a, b in verdicts),
        positive_agreement=agreement.positive_agreement(confirmations),
        spans=agreement.span_agreement(spans),
    )


def _added_spans(frozen: Frozen, rater: str) -> dict[str, list[StepSpan]]:
    """The spans that one rater added to each trial, by its `run_id`."""
    spans = defaultdict(list)
    for case in frozen.cases:
        for label in case.error_labels:
            if case.added and label.rater == rater:
                spans[label.run_id].append(span_of(label, frozen.round.brief))
    return spans


def _milestone_steps(frozen: Frozen) -> Units:
    """The steps that raters gave each milestone. Never counts as the trial's length."""
    units = []
    for case in frozen.cases:
        steps = []
        for label in case.labels:
            if isinstance(label, MilestoneLabel):
                never = frozen.round.brief.runs[label.run_id].steps
                steps.append(never if label.reached_step is None else label.reached_step)
        units.append(steps)
    return units


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


# Counts from the frozen labels: the rooms that raters named, and labels that do not count.


@dataclass(frozen=True)
class RoomFigures:
    """Means over walks. A walk is the rooms that one rater named in one trial, in order."""

    walks: int
    rooms: float  # different ones
    returns: float  # entries into a room that was visited before


def room_figures(frozen: Frozen, trial_ids: Collection[str]) -> RoomFigures | None:
    """The rooms of these trials, such as one condition's. Null if raters named none."""
    walks = defaultdict(list)
    for label in sorted(frozen.rooms, key=lambda label: label.step):
        if frozen.round.trials.get(label.run_id) in trial_ids:
            walks[label.run_id, label.rater].append(label.room.casefold())
    if not walks:
        return None
    rooms = fmean(len(set(walk)) for walk in walks.values())
    # A room that is named twice running was entered once.
    entries = fmean(len(list(groupby(walk))) for walk in walks.values())
    return RoomFigures(walks=len(walks), rooms=rooms, returns=entries - rooms)


def rejected_proofs(frozen: Frozen) -> int:
    """Count the errors that the oracle proved and the raters rejected."""
    count = 0
    for case in frozen.cases:
        candidate = frozen.round.candidates.get(case.key)
        proven = candidate is not None and candidate.standing == "oracle-proven"
        if proven and isinstance(case.final, ErrorLabel) and case.final.verdict == "REJECTED":
            count += 1
    return count


def second_errors(frozen: Frozen) -> int:
    """Count the confirmed errors that share a decision with another, and so do not count."""
    decisions = []
    for case in frozen.cases:
        for finding in findings_of([case], frozen.round):
            if finding.confirmed:
                decisions.append((case.run_id, finding.start_step))
    return len(decisions) - len(set(decisions))


# How well the blind held: what each rater opened, and how well they guessed the conditions.
#
# A rater sorts the trials into groups. Each group is matched to the condition that makes the most
# guesses right. That flatters even a random sorting, so chance is measured in the same way, with
# the conditions shuffled within each pair.

SHUFFLES = 2000
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Guessing:
    """How well one rater sorted the trials by condition."""

    guessed: int  # trials put in a group; of the others the rater could not tell
    right: int
    by_chance: float  # the mean of `right` with the conditions shuffled
    p: float  # how often chance does as well


@dataclass(frozen=True)
class Exposure:
    """How much one person saw of the agents' words, or of their memory."""

    trials: int  # in which it was opened
    verdicts: int  # given while it was open


@dataclass(frozen=True)
class RaterBlind:
    """What could have told one person the conditions, and whether it did."""

    rater: str
    verdicts: int
    words: Exposure
    memory: Exposure
    guessing: Guessing | None  # null if this person was not asked to guess


def measure_blind(frozen: Frozen, slots: list[Slot]) -> list[RaterBlind]:
    """Measure the blind of each rater, and of the adjudicator if there was one."""
    verdicts: dict[str, list[ErrorLabel]] = {rater: [] for rater in frozen.raters}
    for case in frozen.cases:
        for label in (*case.labels, case.ruling):
            if isinstance(label, ErrorLabel):
                verdicts.setdefault(label.rater, []).append(label)
    for opening in frozen.openings:
        verdicts.setdefault(opening.rater, [])
    by_id = {slot.id: slot for slot in slots}
    trials = {run_id: by_id[id] for run_id, id in frozen.round.trials.items() if id in by_id}
    measured = []
    for rater, labels in verdicts.items():
        with_words = [label for label in labels if label.saw_words]
        with_memory = [label for label in labels if label.saw_memory]
        groups = {guess.run_id: guess.group for guess in frozen.guesses if guess.rater == rater}
        measured.append(
            RaterBlind(
                rater=rater,
                verdicts=len(labels),
                words=_exposure(frozen, rater, "words", with_words),
                memory=_exposure(frozen, rater, "memory", with_memory),
                guessing=_guessing(groups, trials) if groups else None,
            )
        )
    return measured


def score_guesses(groups: list[int | None], conditions: list[str], pairs: list[int]) -> Guessing:
    """Score one rater's sorting. Each list has one item for each trial."""
    placed = [index for index, group in enumerate(groups) if group is not None]
    if not placed:
        return Guessing(guessed=0, right=0, by_chance=0, p=1)
    _, guesses = np.unique([groups[index] or 0 for index in placed], return_inverse=True)
    _, truth = np.unique(conditions, return_inverse=True)
    members = defaultdict(list)
    for index, pair in enumerate(pairs):
        members[pair].append(index)
    rng = np.random.default_rng(0)
    shuffles = np.tile(truth, (SHUFFLES, 1))
    for indices in members.values():
        shuffles[:, indices] = rng.permuted(shuffles[:, indices], axis=1)
    right = _most_right(guesses, truth[placed])
    lucky = np.array([_most_right(guesses, shuffled[placed]) for shuffled in shuffles])
    as_good = int((lucky >= right).sum())
    return Guessing(len(placed), right, float(lucky.mean()), (as_good + 1) / (SHUFFLES + 1))


def _guessing(groups: dict[str, int | None], trials: dict[str, Slot]) -> Guessing:
    return score_guesses(
        groups=[groups.get(run_id) for run_id in trials],
        conditions=[slot.condition.id for slot in trials.values()],
        pairs=[slot.pair.number for slot in trials.values()],
    )


def _most_right(groups: Numbers, conditions: Numbers) -> int:
    """How many guesses are right under the best one-to-one match of groups to conditions."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    counts = np.zeros((groups.max() + 1, conditions.max() + 1))
    np.add.at(counts, (groups, conditions), 1)
    return int(counts[linear_sum_assignment(counts, maximize=True)].sum())


def _exposure(frozen: Frozen, rater: str, part: Part, exposed: list[ErrorLabel]) -> Exposure:
    trials = {label.run_id for label in exposed}
    for opening in frozen.openings:
        if opening.rater == rater and opening.part == part:
            trials.add(opening.run_id)
    return Exposure(trials=len(trials), verdicts=len(exposed))
