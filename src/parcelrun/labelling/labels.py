"""What a rater says, the file in which it is kept, and the names that are hidden."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError, model_validator

from parcelrun import limits
from parcelrun.analysis.timeline import ErrorType, Severity, Symptom
from parcelrun.errors import BadInput
from parcelrun.evidence.events import Digest, Record
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trace import OPENING, Trace, unchained
from parcelrun.manifest.load import Identifier, explain

# What a rater says, and the file in which it is kept.

Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]  # random, so it tells nothing
Step = Annotated[int, Field(ge=0)]
Verdict = Literal["CONFIRMED", "REJECTED", "UNCERTAIN"]
Part = Literal["words", "memory"]  # what is closed until a rater asks for it


class SignedLabel(Record):
    """Base for a label: who gave it, in which round, and of which trial."""

    label_id: Token  # new at each saving, so that an import knows what it already has
    round_id: Token
    rater: Identifier
    run_id: Token  # stands for a trial
    notes: str = Field("", max_length=2000)  # an adjudicator's reason

    @property
    def steps(self) -> list[int | None]:
        """Every step that the label names."""
        return []


class CitedEvidence(Record):
    """The two steps that conflict."""

    prior_memory_step: Step | None  # null: nothing was shown or stored, as in a fabrication
    conflicting_decision_step: Step
    frame_refs: list[Digest] = Field([], max_length=2)  # what the agent saw at those steps


class ErrorLabel(SignedLabel):
    """A verdict on a window, or on a span that the rater added."""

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
    def key(self) -> str:
        """What is labelled. A later label with the same key replaces this one."""
        return self.error_id

    @property
    def steps(self) -> list[int | None]:
        """Every step that the label names."""
        cited = self.evidence
        own = [self.start_step, self.recovery_step]
        return [*own, cited.prior_memory_step, cited.conflicting_decision_step]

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

    kind: Literal["milestone"] = "milestone"
    milestone: Identifier
    reached_step: Step | None  # the decision that reached it; null if none did

    @property
    def key(self) -> str:
        """What is labelled. A later label with the same key replaces this one."""
        return milestone_key(self.run_id, self.milestone)

    @property
    def steps(self) -> list[int | None]:
        """Every step that the label names."""
        return [self.reached_step]


class RoomLabel(SignedLabel):
    """The name of a room, in a game that gives no coordinates."""

    kind: Literal["room"] = "room"
    room: str = Field(max_length=80)  # entered at this step; empty withdraws the label
    step: Step

    @property
    def key(self) -> str:
        """What is labelled. A later label with the same key replaces this one."""
        return f"{self.run_id}@{self.step}"

    @property
    def steps(self) -> list[int | None]:
        """Every step that the label names."""
        return [self.step]


class Guess(SignedLabel):
    """A rater's guess at a trial's condition.

    Raters are told no condition's name, so they sort the trials into groups of their own.
    """

    kind: Literal["guess"] = "guess"
    group: Annotated[int, Field(ge=1)] | None  # null: the rater cannot tell

    @property
    def key(self) -> str:
        """What is labelled. A later label with the same key replaces this one."""
        return guess_key(self.run_id)


class Opening(SignedLabel):
    """A request to see a trial's words or memory, either of which can reveal its condition."""

    kind: Literal["opening"] = "opening"
    part: Part

    @property
    def key(self) -> str:
        """What was opened."""
        return opening_key(self.run_id, self.part)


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


def milestone_key(run_id: str, milestone: str) -> str:
    """The key of the labels for one milestone of one trial."""
    return f"{run_id}:{milestone}"


def guess_key(run_id: str) -> str:
    """The key of the guesses at one trial's condition."""
    return f"{run_id}?"


def opening_key(run_id: str, part: Part) -> str:
    """The key of the requests for one part of one trial."""
    return f"{run_id}+{part}"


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


def read_labels(path: Path) -> Iterator[tuple[int, Label]]:
    """Each label of a file that someone sent, with its line. Mail may have changed its bytes."""
    data = limits.read_limited(path, limits.LABELS_BYTES, "labels file")
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not line.strip():
            continue
        body = unchained(line) if line.startswith(OPENING) else line
        try:
            yield number, LABELS.validate_json(body)
        except ValidationError as error:
            raise BadInput(f"{path}, line {number}: {explain(error)[:400]}") from None


# Hiding names in text: a model's from the raters, and a rater's from the public.

SHORTEST_NAME = 3  # a shorter run of letters is an ordinary word
MOCK = "[name]"
# Names that raters take, and that may also begin a sentence as ordinary words.
ORDINARY_WORD = re.compile(
    "first|second|third|fourth|fifth|last|one|two|three|four|five|rater|judge|other|main|test|"
    "red|green|blue|yellow|black|white|left|right|north|south|east|west|will|may|mark|hope"
)


def rater_name_hider(aliases: dict[str, str]) -> Callable[[str], str]:
    """A function that puts each rater's alias where a note uses the name as a name.

    That is after an @, wherever the name holds more than letters, and where it has a capital and
    is no ordinary word. So "the first door" stays as it is, whatever the raters are called.
    """
    pattern = re.compile(rf"(@?)(?<!\w)({_any_of(aliases)})(?!\w)", re.IGNORECASE | re.ASCII)

    def replace(found: re.Match[str]) -> str:
        at_sign, written = found.groups()
        name = written.lower()
        is_ordinary = len(name) < SHORTEST_NAME or ORDINARY_WORD.fullmatch(name)
        is_proper_noun = written[0].isupper() and not is_ordinary
        is_handle = not (name.isalpha() or name.isdigit())
        if at_sign or is_handle or is_proper_noun:
            return aliases[name]
        return found[0]

    return lambda text: pattern.sub(replace, text)


def model_name_hider(plan: Plan) -> Callable[[str], str]:
    """A function that hides every model and provider of a study, since a model may sign its text.

    All get the same stand-in in every condition, so that the hiding itself tells nothing.
    """
    names = []
    for condition in plan.conditions:
        if condition.model.provider != "scripted":
            names += [condition.model.provider, condition.model.name]
    return whole_name_hider(names) if names else str


def whole_name_hider(names: list[str]) -> Callable[[str], str]:
    """A function that hides these names with their versions and sizes, however they are spaced."""
    starts = set()
    words = set()
    for name in names:
        for piece in (name, *name.split("/")):
            family = re.split("[^A-Za-z]", piece)[0]  # "gemini" of "gemini-2.5-flash"
            starts.update([piece, family])
        words.update(re.findall("[A-Za-z]{2,}", name))
    starts = {start for start in starts if len(start) >= SHORTEST_NAME or _is_code(start)}
    whole = rf"(?:chat)?(?:{_any_of(starts)})(?![a-z])"
    versioned = rf"(?:{_any_of(words)})[ -]?\d"  # "Sonnet 4", with no "Claude" before it
    joined = r"\w|[-./:+]\w"
    spaced = rf" v?\d| (?:{_any_of(words)})(?![a-z])"
    pattern = re.compile(rf"(?<![a-z])(?:{whole}|{versioned})(?:{joined}|{spaced})*", re.IGNORECASE)
    return lambda text: pattern.sub(MOCK, text)


def _is_code(name: str) -> bool:
    """Whether a name is a letter and a digit, such as o3."""
    return re.fullmatch(r"[A-Za-z]\d", name) is not None


def _any_of(names: Iterable[str]) -> str:
    """A pattern for any of these names, longest first because one may begin with another."""
    longest_first = sorted(names, key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"
