"""What raters answer and the file that keeps it, then the round that says what they are asked.

Raters know a trial only by a random token, which the stored records call its `run_id`.
"""

import random
import secrets
from collections.abc import Collection, Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError, model_validator

from parcelrun.analysis.detectors import detect
from parcelrun.analysis.timeline import ErrorType, Finding, Severity, Symptom, Timeline
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import Digest, Record
from parcelrun.evidence.files import write_whole
from parcelrun.evidence.plan import Slot
from parcelrun.evidence.study import ANNOTATIONS, RUBRIC, Study
from parcelrun.evidence.trace import Trace
from parcelrun.manifest.load import Identifier

ROUND = f"{ANNOTATIONS}/round.json"
MARGIN = 3  # steps between an unflagged window and any other
TRIES = 50  # to place one unflagged window
LONGEST_GAP = 8  # between the steps of an unflagged window, where there is no finding to copy
RNG = random.SystemRandom()  # with a seed, a rater could work out which windows are unflagged
Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]  # random, so it tells nothing
Step = Annotated[int, Field(ge=0)]
Verdict = Literal["CONFIRMED", "REJECTED", "UNCERTAIN"]
Part = Literal["words", "memory"]  # what is closed until a rater asks for it


class SignedLabel(Record):
    """Base for a label: who gave it, in which round, and of which trial."""

    KEY: ClassVar[str]  # the pattern of `key`
    label_id: Token  # new at each saving, so that an import knows what it already has
    round_id: Token
    rater: Identifier
    run_id: Token  # stands for a trial
    notes: str = Field("", max_length=2000)  # an adjudicator's reason

    @property
    def key(self) -> str:
        """What is labelled. A later label with the same key replaces this one."""
        return self.KEY.format_map(vars(self))


class CitedEvidence(Record):
    """The two steps that conflict."""

    prior_memory_step: Step | None  # null: nothing was shown or stored, as in a fabrication
    conflicting_decision_step: Step
    frame_refs: list[Digest] = Field([], max_length=2)  # what the agent saw at those steps


class ErrorLabel(SignedLabel):
    """A verdict on a window, or on a span that the rater added."""

    KEY = "{error_id}"
    kind: Literal["error"] = "error"
    error_id: Token  # a window's, or the rater's own for a span that they added
    verdict: Verdict
    type: ErrorType | None = None
    symptom: Symptom | None = None
    severity: Severity | None = None
    start_step: Step
    recovery_step: Step | None  # null: there was none
    evidence: CitedEvidence
    in_prompt: bool | None = None  # the earlier fact was in the decision's request; null: not said
    confidence: float | None = Field(None, ge=0, le=1)
    saw_memory: bool = False  # it was open when the verdict was given
    saw_words: bool = True  # likewise; a label that does not say had them on the screen

    @property
    def confirms(self) -> bool:
        """Whether the rater says that this is a memory error."""
        return self.verdict == "CONFIRMED"

    @property
    def unfinished(self) -> bool:
        """Whether the rater has yet to say if the earlier fact was in the prompt."""
        return self.confirms and self.in_prompt is None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.verdict != "REJECTED" and self.type is None:
            raise ValueError("choose the type of error, or the likeliest")
        if self.verdict != "REJECTED" and self.severity is None:
            raise ValueError("choose the severity (s), or the likeliest")
        if self.recovery_step is not None and self.recovery_step < self.start_step:
            raise ValueError("the recovery cannot come before the decision")
        if (self.evidence.prior_memory_step or 0) > self.evidence.conflicting_decision_step:
            raise ValueError("the earlier fact cannot come after the decision")
        return self


class MilestoneLabel(SignedLabel):
    """When a trial reached a milestone that no oracle reads."""

    KEY = "{run_id}:{milestone}"
    kind: Literal["milestone"] = "milestone"
    milestone: Identifier
    reached_step: Step | None  # the decision that reached it; null if none did


class RoomLabel(SignedLabel):
    """The name of a room, in a game that gives no coordinates."""

    KEY = "{run_id}@{step}"
    kind: Literal["room"] = "room"
    room: str = Field(max_length=80)  # entered at this step; empty withdraws the label
    step: Step


class RoomsNamed(SignedLabel):
    """A rater's word that no room of a trial is left to name."""

    KEY = "{run_id}"
    kind: Literal["rooms"] = "rooms"


class Guess(SignedLabel):
    """A rater's guess at a trial's condition.

    Raters are told no condition's name, so they sort the trials into groups of their own.
    """

    KEY = "{run_id}?"
    kind: Literal["guess"] = "guess"
    group: Annotated[int, Field(ge=1)] | None  # null: the rater cannot tell


class Opening(SignedLabel):
    """A request to see a trial's words or memory, either of which can reveal its condition."""

    KEY = "{run_id}+{part}"
    kind: Literal["opening"] = "opening"
    part: Part


Label = Annotated[
    ErrorLabel | MilestoneLabel | RoomLabel | RoomsNamed | Guess | Opening,
    Field(discriminator="kind"),
]
LABELS: TypeAdapter[Label] = TypeAdapter(Label)


def rater_name(name: str) -> str:
    """A valid name in lower case: it names a file, and some disks ignore case."""
    try:
        return TypeAdapter(Identifier).validate_python(name).lower()
    except ValidationError:
        raise BadInput("A rater's name is up to 64 letters, digits, dots or dashes.") from None


def last_step(label: Label) -> int | None:
    """The latest step that a label names. Null if it names none."""
    match label:
        case ErrorLabel(evidence=cited):
            return max(label.start_step, label.recovery_step or 0, cited.conflicting_decision_step)
        case MilestoneLabel(reached_step=step) | RoomLabel(step=step):
            return step
    return None


def refuse_second_error(label: Label, others: Iterable[Label]) -> None:
    """Raise BadInput if this would be a second error at one decision, since only one can count."""
    if not isinstance(label, ErrorLabel) or label.verdict == "REJECTED":
        return
    for other in others:
        if not isinstance(other, ErrorLabel) or other.verdict == "REJECTED":
            continue
        same_decision = (other.run_id, other.start_step) == (label.run_id, label.start_step)
        if same_decision and other.key != label.key:
            raise BadInput(
                f"step {label.start_step} of this trial already has an error, and a decision "
                "counts as one at most. Keep the main cause, and reject or withdraw the other"
            )


class Logbook:
    """One rater's labels. Nothing is rewritten: a later label on the same thing stands for it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._trace = Trace(path, LABELS)
        self._history: list[Label] = []

    def history(self) -> list[Label]:
        """Every label, oldest first, with any that another process has added."""
        self._history += self._trace.read()
        return self._history

    def current(self) -> dict[str, Label]:
        """The last label for each key."""
        return {label.key: label for label in self.history()}

    def replaces_unseen(self, labels: Iterable[Label], seen_ids: Collection[object]) -> bool:
        """Whether any of these would replace a label that its author had not seen.

        That is never allowed, whether the labels come from a page or from a returned file.
        """
        current = self.current()
        for label in labels:
            earlier = current.get(label.key)
            if earlier and earlier.label_id not in seen_ids and not isinstance(label, Opening):
                return True
        return False

    def add(self, labels: Iterable[Label]) -> None:
        """Append labels and flush them to the disk. The caller holds the writers' lock."""
        history = self.history()
        try:
            for label in labels:
                self._trace.append(label)
                history.append(label)
            self._trace.sync()
        finally:
            self._trace.close()


class ReviewWindow(Record):
    """Three steps for a rater to look at: an earlier fact, a decision and a recovery."""

    run_id: Token
    prior_step: Step | None
    start_step: Step
    recovery_step: Step | None


class TrialOutline(Record):
    """What raters are told of a trial as a whole."""

    steps: int
    reached: dict[str, Step]  # the oracle's milestones


class RaterBrief(Record):
    """All that a rater is told. Ids are random, so their order is the shuffle."""

    round_id: Token
    rubric: str
    task: str
    milestones: dict[str, str]  # those for raters to label, with their descriptions
    rooms: bool  # the game gives no coordinates, so raters name its rooms
    runs: dict[Token, TrialOutline]
    windows: dict[Token, ReviewWindow]
    groups: int = 0  # how many conditions raters sort the trials into; 0 asks for no guesses

    @model_validator(mode="after")
    def _windows_in_trials(self) -> Self:
        if any(window.run_id not in self.runs for window in self.windows.values()):
            raise ValueError("a window is in no trial")
        return self

    def asked(self) -> list[str]:
        """The keys of the labels that each rater owes."""
        keys = self.compared()
        for run_id, outline in self.runs.items():
            if self.groups and outline.steps:
                keys.append(Guess.KEY.format(run_id=run_id))
        return keys

    def compared(self) -> list[str]:
        """The keys of the labels on which the raters must agree: windows and milestones."""
        keys = list(self.windows)
        for run_id, milestone in product(self.runs, self.milestones):
            if self.runs[run_id].steps:
                keys.append(MilestoneLabel.KEY.format(run_id=run_id, milestone=milestone))
        return keys

    def check(self, label: Label) -> None:
        """Raise BadInput unless the label fits this round."""
        if label.round_id != self.round_id:
            raise BadInput("this label is from another study")
        outline = self.runs.get(label.run_id)
        if outline is None:
            raise BadInput("this label names an unknown trial")
        if (step := last_step(label)) is not None and step >= outline.steps:
            raise BadInput(f"this trial ends at step {outline.steps - 1}")
        if isinstance(label, MilestoneLabel) and label.milestone not in self.milestones:
            raise BadInput(f"raters do not label the milestone '{label.milestone}'")
        if isinstance(label, Guess) and (label.group or 1) > self.groups:
            raise BadInput(f"the trials are sorted into {self.groups} groups")
        window = self.windows.get(label.key)
        if isinstance(label, ErrorLabel) and window and window.run_id != label.run_id:
            raise BadInput("this label's window is in another trial")


class LabellingRound(Record):
    """annotations/round.json: the raters' brief, and what its random ids stand for."""

    study_sha256: str
    brief: RaterBrief
    trials: dict[Token, str]  # each trial's id, by its `run_id`
    candidates: dict[Token, Finding]  # by window, as the detectors gave them when it was drawn
    # In version 1 the agent's words were always shown, and a label could override a proof.
    # Before version 3, added errors at one decision were one case only if their spans overlapped,
    # and a rater owed no word that a trial's rooms were all named.
    version: Literal[1, 2, 3] = 1


def token() -> str:
    """A new random id."""
    return secrets.token_hex(8)


def open_round(study: Study) -> LabellingRound:
    """The study's round, with windows drawn for new trials. The caller holds the labels' lock."""
    round = _read_round(study) if (study.root / ROUND).exists() else _empty_round(study)
    known = set(round.trials.values())
    new_slots = [slot for slot in study.counted_slots() if slot.id not in known]
    if new_slots:
        round = _with_trials(study, round, new_slots)
        write_whole(study.root / ROUND, round.model_dump_json() + "\n")
    if not round.trials:
        raise BadInput(f"No pair is complete yet. First: parcelrun run {study.root}")
    return round


def one_per_decision(findings: list[Finding]) -> list[Finding]:
    """Keep one finding for each decision: a confirmed one if any, and a rejected one last."""
    firsts: dict[int, Finding] = {}
    for finding in sorted(findings, key=lambda f: (not f.confirmed, f.standing == "rejected")):
        firsts.setdefault(finding.start_step, finding)
    return [firsts[step] for step in sorted(firsts)]


def _read_round(study: Study) -> LabellingRound:
    try:
        round = LabellingRound.model_validate_json((study.root / ROUND).read_bytes())
    except ValueError:
        raise CheckFailed(f"{ROUND} is damaged. Restore it: the labels refer to it.") from None
    if round.study_sha256 != study.sha256:
        raise BadInput(f"{ROUND} is from another study. Move {ANNOTATIONS}/ away to start afresh.")
    return round


def _empty_round(study: Study) -> LabellingRound:
    if RUBRIC in study.changed_files():
        raise CheckFailed(f"{RUBRIC}: changed or missing since freezing")
    plan = study.plan
    brief = RaterBrief(
        round_id=token(),
        rubric=(study.root / RUBRIC).read_text("utf-8"),
        task=plan.scenario.task,
        milestones={m.id: m.description for m in plan.scenario.milestones if m.when is None},
        rooms=plan.environment.game == "rom",
        runs={},
        windows={},
        groups=len(plan.conditions) if len(plan.conditions) > 1 else 0,
    )
    return LabellingRound(
        study_sha256=study.sha256, brief=brief, trials={}, candidates={}, version=3
    )


def _with_trials(study: Study, round: LabellingRound, slots: list[Slot]) -> LabellingRound:
    """The round with these trials added, and their windows."""
    trials = dict(round.trials)
    candidates = dict(round.candidates)
    outlines = dict(round.brief.runs)
    lengths = {}
    windows = {}
    for slot in slots:
        trial = study.trial(slot)
        run_id = token()
        trials[run_id] = slot.id
        lengths[run_id] = trial.step
        timeline = Timeline(study.plan, trial)
        outlines[run_id] = TrialOutline(steps=trial.step, reached=timeline.reached)
        for finding in one_per_decision(detect(timeline, slot.condition.model.is_outside)):
            window_id = token()
            candidates[window_id] = finding
            windows[window_id] = ReviewWindow(
                run_id=run_id,
                prior_step=finding.prior_step,
                start_step=finding.start_step,
                # A recovery after the last decision has no step to show.
                recovery_step=None
                if finding.recovery_step == trial.step
                else finding.recovery_step,
            )
    for window in unflagged_windows(lengths, list(windows.values())):
        windows[token()] = window
    shuffled = {
        "runs": dict(sorted(outlines.items())),
        "windows": dict(sorted((round.brief.windows | windows).items())),
    }
    brief = round.brief.model_copy(update=shuffled)
    return round.model_copy(update={"brief": brief, "trials": trials, "candidates": candidates})


def unflagged_windows(lengths: dict[str, int], flagged: list[ReviewWindow]) -> list[ReviewWindow]:
    """Draw one window for every two flagged ones, or as many as there are trials if that is more.

    `lengths` gives each trial's number of steps, by its `run_id`.
    """
    taken = {(window.run_id, window.start_step) for window in flagged}
    drawn = []
    for _ in range(max(len(lengths), len(flagged) // 2)):
        for _ in range(TRIES):
            window = _random_window(lengths, flagged)
            if window is None:
                continue
            nearby = range(window.start_step - MARGIN, window.start_step + MARGIN + 1)
            if taken.isdisjoint(product([window.run_id], nearby)):
                taken.add((window.run_id, window.start_step))
                drawn.append(window)
                break
    return drawn


def _random_window(lengths: dict[str, int], flagged: list[ReviewWindow]) -> ReviewWindow | None:
    """Some flagged window, moved at random, so that its shape does not tell it from one.

    Null if it does not fit the trial that was drawn.
    """
    run_id = RNG.choice(list(lengths))
    if flagged:
        steps = RNG.choice(flagged).model_dump(exclude={"run_id"}, exclude_none=True)
    else:
        before, after = RNG.choices(range(1, LONGEST_GAP + 1), k=2)
        steps = {"prior_step": -before, "start_step": 0, "recovery_step": after}
    shifts = range(-min(steps.values()), lengths[run_id] - max(steps.values()))
    if not shifts:
        return None
    shift = RNG.choice(shifts)
    moved = {name: step + shift for name, step in steps.items()}
    return ReviewWindow(run_id=run_id, **({"prior_step": None, "recovery_step": None} | moved))
