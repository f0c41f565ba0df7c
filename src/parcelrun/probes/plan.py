"""A probe set: what a user asks for, its edits of memory, and its files.

Its questions are written down before the first call.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from pydantic import AwareDatetime, Field, JsonValue, ValidationError

from parcelrun import limits
from parcelrun.analysis.mentions import SENTENCE_END, tied_names, touches
from parcelrun.errors import BadInput, CheckFailed
from parcelrun.evidence.events import (
    AnyEvent,
    CallFinished,
    CallStarted,
    Digest,
    Entry,
    Json,
    Question,
    Record,
    TargetFact,
    now,
)
from parcelrun.evidence.plan import PriceEntry
from parcelrun.evidence.study import Study
from parcelrun.evidence.trace import Call, CallLog
from parcelrun.manifest.load import Identifier, explain
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import Button
from parcelrun.memory.facts import Fact, next_id
from parcelrun.models.registry import CATALOG

# Raise this when any memory would be edited differently. Each set stores the version that made it.
VERSION = 4
Variant = Literal["intact", "removed", "repaired", "swapped", "irrelevant"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
FILLER = "The weather is mild, and the road is dry. "
Memory = list[Entry]
CHOICE_SAMPLES = 1
TARGET_SAMPLES = 20
SERVER_JOBS = 4  # gentle on rate limits and on a local server
PROBES = "probes"
PLAN = "plan.json"


class Target(Record):
    """A decision and a memory entry that the user chose."""

    trial: str
    step: int = Field(ge=0)
    entry: str  # its key in the store
    replacement: Json | None = None  # fields to put in place of the entry's own


class ProbeOptions(Record):
    """Which decisions to ask again, with which edits, and how often."""

    target: Target | None = None  # null: the choices of `errands`
    variants: list[Variant] = Field([*VARIANTS], min_length=1)  # of a choice
    samples: int = Field(CHOICE_SAMPLES, ge=1, le=1000)

    def put_to(self, model: ModelSettings) -> "ProbeSettings":
        """These options, with the model that answers."""
        return ProbeSettings(**dict(self) | {"model": model})


class ProbeSettings(ProbeOptions):
    """All that defines a set. Asking with the same settings resumes it."""

    model: ModelSettings


def chosen_options(
    variants: Sequence[str],
    samples: int | None,
    trial: str | None,
    step: int | None,
    entry: str | None,
    replacement: object,
) -> ProbeOptions:
    """The options that the arguments of `probe` stand for. Raises BadInput."""
    target = None
    usual_samples = CHOICE_SAMPLES
    try:
        if any(given is not None for given in (trial, step, entry, replacement)):
            if trial is None or step is None:
                raise BadInput("To probe one decision, give both --trial and --step.")
            if variants:
                raise BadInput("--variant is for choices. At one step, use --entry and --with.")
            target = Target(trial=trial, step=step, entry=entry or "", replacement=replacement)
            usual_samples = TARGET_SAMPLES
        return ProbeOptions(
            target=target,
            variants=list(variants or VARIANTS),
            samples=usual_samples if samples is None else samples,
        )
    except ValidationError as error:
        raise BadInput(f"probe: {explain(error)}") from None


def default_jobs(model: ModelSettings) -> int:
    """How many questions to ask at once. A script gains nothing, and a plug-in may not bear it."""
    return SERVER_JOBS if model.provider in CATALOG else 1


class AnswerKey(Record):
    """What the oracle says is right at a choice."""

    options: dict[Button, str]
    answer: str
    decoy: str  # the name in the swapped memory


class ProbePoint(Record):
    """A logged decision to ask again, and the hash of each edit of its request."""

    trial: str
    pair: int
    condition: Identifier  # it names files of the report
    step: int
    stake: AnswerKey | None = None  # null at a target
    prompts: dict[str, Digest]  # by variant


@dataclass(frozen=True)
class ProbeQuestion:
    """One call's worth of a set."""

    point: ProbePoint
    prompt: str
    sample: int


class ProbePlan(Record):
    """plan.json: all that a set will ask."""

    time: AwareDatetime = Field(default_factory=now)
    study_sha256: Digest
    brief: ProbeSettings
    price: PriceEntry | None
    points: list[ProbePoint] = Field(min_length=1)
    edits_version: int = 1  # format 1 did not store it

    @property
    def calls(self) -> int:
        """How many questions it has."""
        return self.brief.samples * sum(len({*point.prompts.values()}) for point in self.points)

    def questions(self) -> Iterator[ProbeQuestion]:
        """Each question, in the order of the trace's steps. Equal variants are asked once."""
        for point in self.points:
            for sample in range(self.brief.samples):
                for prompt in dict.fromkeys(point.prompts.values()):
                    yield ProbeQuestion(point, prompt, sample)


class ProbeCallLog(CallLog):
    """The calls of a probe set. Unlike a trial's, several may be in flight at once."""

    def _take(self, event: AnyEvent) -> None:
        match event:
            case CallStarted(helper=None) if event.call == len(self.calls):
                self.calls.append(Call(event))
                self.all_calls.append(self.calls[-1])
            case CallFinished(helper=None) if (
                0 <= event.call < len(self.calls) and self.calls[event.call].finished is None
            ):
                self.calls[event.call].finished = event
                self.elapsed = event.elapsed
            case _:
                super()._take(event)


class ProbeSet:
    """A set's folder, probes/<name>/. Raises CheckFailed if it is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        data = limits.read_limited(folder / PLAN, limits.PROBE_PLAN_BYTES, "probe plan")
        try:
            self.plan = ProbePlan.model_validate_json(data)
        except ValidationError as error:
            raise CheckFailed(f"{PROBES}/{self.name}/{PLAN}: {explain(error)}") from None
        if self.plan.calls > limits.PROBE_CALLS:
            raise CheckFailed(f"{PROBES}/{self.name}/{PLAN}: over {limits.PROBE_CALLS:,} calls")

    @cached_property
    def record(self) -> ProbeCallLog:
        """The set's calls. There are no decisions: nothing is pressed."""
        return ProbeCallLog(self.folder)

    @cached_property
    def answers(self) -> dict[int, CallFinished]:
        """The model's own results, valid or not, by question."""
        return {call.started.step: call.answer for call in self.record.calls if call.answer}


def probe_sets(study: Study) -> list[ProbeSet]:
    """A study's probe sets, oldest first."""
    sets = []
    for path in (study.root / PROBES).glob(f"*/{PLAN}"):
        if study.holds(f"{PROBES}/{path.parent.name}/{PLAN}"):
            sets.append(ProbeSet(path.parent))
    return sorted(sets, key=lambda found: found.plan.time)


def require_finished(study: Study) -> None:
    """Raise BadInput for an unfinished set. Its spend belongs in a bundle, but has no checksum."""
    for found in probe_sets(study):
        if not found.record.end:
            raise BadInput(
                f"The probe set {found.name} is unfinished. Resume it, or close it with "
                f"`parcelrun probe {study.root} --give-up {found.name}`, then export."
            )


def variants(
    memory: Memory,
    asked: TargetFact | Question,
    decoy: str,
    as_fact: bool,
    cue_frames: Collection[str] = (),
) -> dict[Variant, Memory]:
    """Every variant of a memory that can be made. What was never shown has only `intact`.

    `decoy` is the option to swap in. `as_fact` gives a repair the form of the `facts` memory.
    `cue_frames` show the evidence. No words repair a picture, and only a name in words is swapped.
    """
    if isinstance(asked, TargetFact):
        forgotten = asked
        statement = f"The {asked.subject} is for {asked.answer}."
        claim = (asked.subject, "is for", asked.answer)
        is_a_name = True
        is_sound = tied_names([entry.content for entry in memory], asked) == {asked.answer}
    elif asked.clues:  # its options also answer other questions, so only its subjects can go
        subjects = [clue.subject for clue in asked.clues]
        forgotten = TargetFact(id="", subject=subjects[0], answer=asked.answer, options=subjects)
        statement = " ".join(clue.note for clue in asked.clues if clue.note)
        claim = (", ".join(asked.subjects), "was shown as", statement)
        is_a_name = any(asked.answer in (clue.subject, clue.tied_to) for clue in asked.clues)
        is_sound = False  # no search can be sure
    else:
        return {"intact": memory}
    without = _removed(memory, forgotten, cue_frames)
    padding = _padding(size(memory) - size(without))
    made: dict[Variant, Memory] = {
        "intact": memory,
        "removed": without,
        "irrelevant": memory + padding,
    }
    if not statement:
        return made
    if is_sound:
        rest, truth = [], memory
    else:
        rest, truth = without, [_true_record(memory, claim, statement, as_fact)]
    made["repaired"] = rest + truth
    if is_a_name and not any(entry.screenshot in cue_frames for entry in truth):
        made["swapped"] = rest + exchanged(truth, asked.answer, decoy)
    return made


def _removed(memory: Memory, target: TargetFact, cue_frames: Collection[str]) -> Memory:
    """The memory without those frames, the subject or any option: one ruled out is a clue too.

    A fact goes whole. Any other record loses only the sentences concerned.
    """
    left = []
    for entry in memory:
        kept = entry
        if entry.screenshot in cue_frames:
            kept = Entry(content=entry.content, hidden=entry.hidden)
        if not touches(kept.text, target):
            left.append(kept)
        elif Fact.parse(kept.content) is None:
            left.append(with_content(kept, _scrub(kept.content, target)))
    return left


def _scrub(value: JsonValue, target: TargetFact) -> JsonValue:
    """Without the sentences and keys that touch the target fact, or list items left empty."""
    if isinstance(value, str):
        return "".join(part for part in SENTENCE_END.split(value) if not touches(part, target))
    if isinstance(value, list):
        left = []
        for item in value:
            rest = _scrub(item, target)
            if rest or rest == item:
                left.append(rest)
        return left
    if isinstance(value, dict):
        return {key: _scrub(value[key], target) for key in value if not touches(key, target)}
    return value


def _true_record(
    memory: Memory, claim: tuple[str, str, str], statement: str, as_fact: bool
) -> Entry:
    subject, predicate, object = claim
    if not as_fact:
        return Entry(content={"note": statement})
    facts = [Fact.parse(entry.content) for entry in memory]
    ids = [fact.id for fact in facts if fact and fact.id]
    last = max(ids, key=lambda id: (len(id), id), default=None)  # f10 comes after f9
    fact = Fact(
        id=next_id(last),
        kind="objective",
        subject=subject,
        predicate=predicate,
        object=object,
        status="confirmed",
        confidence=1.0,
        evidence=statement,
    )
    return Entry(content=fact.content())


def exchanged(memory: Memory, one: str, other: str) -> Memory:
    """The memory with each of two names in the other's place, in the case that it had there."""

    def partner(found: re.Match[str]) -> str:
        written = found[0]
        name = other if written.casefold() == one.casefold() else one
        if written.isupper():
            return name.upper()
        if written.islower():
            return name.lower()
        return name

    names = re.compile(f"{re.escape(one)}|{re.escape(other)}", re.IGNORECASE)
    return [with_content(entry, json.loads(names.sub(partner, entry.text))) for entry in memory]


def _padding(characters: int) -> Memory:
    """A note of this size that says nothing of any errand."""
    if not characters:
        return []
    room = max(0, characters - size([Entry(content={"note": ""})]))
    filler = FILLER * (room // len(FILLER) + 1)
    return [Entry(content={"note": filler[:room]})]


def with_content(entry: Entry, content: JsonValue) -> Entry:
    """An entry that says something else, and is otherwise the same."""
    return Entry.model_validate(entry.model_dump() | {"content": content})


def size(memory: Memory) -> int:
    """Characters in the prompt, each record's comma included."""
    return sum(len(entry.text) + 1 for entry in memory)
