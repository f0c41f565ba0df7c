"""What a rater says, and the file in which it is kept."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError, model_validator

from parcelrun.analysis.timeline import ErrorType, Severity, Symptom
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Digest, Record
from parcelrun.evidence.trace import Trace
from parcelrun.manifest.load import Identifier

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
    severity: Severity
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
    ErrorLabel | MilestoneLabel | RoomLabel | Guess | Opening, Field(discriminator="kind")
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
