"""Atomic, revisable facts that the agent adds, confirms, supersedes and completes by id.

Only this file knows how a fact is laid out in a store's entry.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import JsonValue

from parcelrun.evidence.context import apply_changes
from parcelrun.evidence.events import Entry, Json, MemoryChange, Reply
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Part, Store, Turn, advised, evict, fits

MAX_OPERATIONS = 8
MAX_CITED = 32
MAX_CHARS = 120
GUESS_CONFIDENCE = 0.4
WORTH = {"superseded": 0, "guess": 1, "completed": 2, "confirmed": 3}  # the least is evicted first

Text = Annotated[str, advised(chars=MAX_CHARS)]

INSTRUCTIONS = f"""\
`memory` lists the facts that you have stored. In your reply's `memory`, `used` cites the ids that \
you relied on, and `operations` holds at most {MAX_OPERATIONS} changes:
- add: a new fact. Leave `fact_id` empty.
- confirm: you see again that `fact_id` is true. Give the evidence.
- supersede: `fact_id` is wrong or out of date; the fact that you give replaces it.
- complete: the objective `fact_id` is done. It stays, marked as completed.
Give every field. A text that an operation does not need may be empty, but `kind` must always be a \
listed kind, and `confidence` a number from 0 to 1. A completed or superseded fact cannot be \
changed: add it anew. `used` holds at most {MAX_CITED} ids. An operation is rejected if `subject`, \
`predicate`, `object` or `evidence` is over {MAX_CHARS} characters. `evidence` \
is what the screen shows; without it a fact is a guess, with confidence at most \
{GUESS_CONFIDENCE}. Facts with one subject and predicate but different objects are listed together \
under `conflicts_with`. Beyond {{records}} facts or {{chars}} characters, guesses are dropped \
first, then completed facts, then those confirmed longest ago; objectives go last."""


@dataclass(slots=True)
class Fact:
    """One revisable claim, as the agent is shown it. Change one only with `replace`."""

    id: str | None  # a plug-in's fact may lack this, its kind or its confidence
    kind: str | None
    subject: str
    predicate: str
    object: str
    status: str  # confirmed, guess, completed or superseded
    confidence: float | None
    evidence: str
    conflicts_with: tuple[str, ...] = ()  # ids
    # These follow from the rest. They are kept because every decision looks at every fact.
    active: bool = field(init=False)  # neither completed nor superseded
    superseded: bool = field(init=False)
    topic: tuple[str, str] = field(init=False)  # subject and predicate, as they are compared
    value: str = field(init=False)  # the object, as it is compared

    def __post_init__(self) -> None:
        self.active = self.status in ("confirmed", "guess")
        self.superseded = self.status == "superseded"
        self.topic = (self.subject.strip().casefold(), self.predicate.strip().casefold())
        self.value = self.object.strip().casefold()

    @staticmethod
    def parse(content: JsonValue) -> "Fact | None":
        """The fact in any memory's record. Null without a subject, predicate, object and status."""
        if not isinstance(content, dict):
            return None
        match content:
            case {
                "subject": str(subject),
                "predicate": str(predicate),
                "object": str(object),
                "status": str(status),
            }:
                confidence = content.get("confidence")
                rivals = content.get("conflicts_with")
                return Fact(
                    id=_text(content.get("fact_id")),
                    kind=_text(content.get("kind")),
                    subject=subject,
                    predicate=predicate,
                    object=object,
                    status=status,
                    confidence=confidence if isinstance(confidence, int | float) else None,
                    evidence=_text(content.get("evidence")) or "",
                    conflicts_with=tuple(map(str, rivals)) if isinstance(rivals, list) else (),
                )
        return None

    def content(self) -> Json:
        """The fact as an entry's content. Stored prompts depend on the order of these keys."""
        content: Json = {
            "fact_id": self.id,
            "kind": self.kind,
            "subject": self.subject,
            "predicate": self.predicate,
            "object": self.object,
            "status": self.status,
            "confidence": self.confidence,
            "evidence": self.evidence,
        }
        if self.conflicts_with:
            content["conflicts_with"] = list(self.conflicts_with)
        return content

    @property
    def claim(self) -> str:
        """What it says, as one sentence."""
        return f"{self.subject} {self.predicate} {self.object}"


@dataclass(frozen=True)
class Provenance:
    """Where a fact came from. Its fields are the entry's `hidden`, which the agent never sees."""

    first_seen_decision: int | None
    last_confirmed_decision: int | None
    evidence_frame_sha256: str | None
    supersedes: str | None  # an id

    @staticmethod
    def of(entry: Entry) -> "Provenance":
        """An entry's provenance, with null for whatever its memory did not keep."""
        hidden = entry.hidden
        return Provenance(
            first_seen_decision=_step(hidden.get("first_seen_decision")),
            last_confirmed_decision=_step(hidden.get("last_confirmed_decision")),
            evidence_frame_sha256=_text(hidden.get("evidence_frame_sha256")),
            supersedes=_text(hidden.get("supersedes")),
        )


class Operation(Part):
    """One change that the agent asks for."""

    op: Literal["add", "confirm", "supersede", "complete"]
    fact_id: Text
    kind: Literal["objective", "location", "event", "inventory", "warning"]
    subject: Text
    predicate: Text
    object: Text
    confidence: float
    evidence: Text


class FactsPart(Part):
    """The reply's `memory` under `facts`."""

    used: Annotated[list[Text], advised(items=MAX_CITED)]
    operations: Annotated[list[Operation], advised(items=MAX_OPERATIONS)]


class Facts(BuiltInMemory):
    """A list of facts, which the agent changes by operations."""

    part: type[Part] | None = FactsPart
    stores_facts = True

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = INSTRUCTIONS.format(
            records=settings.memory_max_records, chars=settings.memory_max_chars
        )

    def read(self, store: Store) -> list[str]:
        """All facts but the superseded, each followed by those that conflict with it.

        They come in order of writing, which keeps the prompt's prefix stable.
        """
        keys: dict[str, None] = {}
        for key, entry in store.items():
            fact = _fact(entry.text)
            if not fact.superseded:
                keys[key] = None
                if fact.conflicts_with:
                    keys.update(dict.fromkeys(filter(store.__contains__, fact.conflicts_with)))
        return list(keys)

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Perform or reject each operation, then evict to fit the caps and mark the conflicts."""
        operations = FactsPart.model_validate(turn.reply.memory).operations
        if not operations:
            return []
        after = dict(store)
        changes: list[MemoryChange] = []
        for index, operation in enumerate(operations):
            if problem := _problem(operation, index, after):
                key = operation.fact_id[:MAX_CHARS]
                changes.append(MemoryChange(operation=operation.op, key=key, rejected=problem))
            else:
                made = _perform(operation, after, turn)
                apply_changes(after, made)
                changes += made
        while True:  # marking a conflict makes a fact longer, and evicting one can end a conflict
            if not fits(after.values(), self.settings):
                changes += evict(after, _eviction_order(after), self.settings)
            marked = _mark_conflicts(after)
            if not marked:
                return changes
            apply_changes(after, marked)
            changes += marked


def cited_ids(reply: Reply) -> list[str] | None:
    """The ids of the facts that a reply says it relied on. Null if it has no such list."""
    match reply.memory:
        case {"used": list(ids)}:  # a mistake elsewhere in the part does not undo its citations
            return [id for id in ids if isinstance(id, str)]
    return None


def next_id(last: str | None) -> str:
    """The id that follows this one: f1 at first, then f2 and so on."""
    number = int(last[1:]) if last else 0
    return f"f{number + 1}"


@lru_cache(maxsize=4096)  # every read and write looks at every fact
def _fact(text: str) -> Fact:
    """The fact in the text of one of this memory's entries."""
    fact = Fact.parse(json.loads(text))
    if fact is None:
        raise ValueError(f"not a fact: {text}")
    return fact


def _problem(operation: Operation, index: int, store: Store) -> str | None:
    """Why an operation must be rejected. Null if it can be performed."""
    texts = (operation.subject, operation.predicate, operation.object, operation.evidence)
    if index >= MAX_OPERATIONS:
        return f"more than {MAX_OPERATIONS} operations"
    if max(map(len, texts)) > MAX_CHARS:
        return f"a field is over {MAX_CHARS} characters"
    if not 0 <= operation.confidence <= 1:
        return "confidence is not from 0 to 1"
    if operation.op in ("add", "supersede") and not operation.subject.strip():
        return "no subject"
    if operation.op == "add":
        return None
    if operation.fact_id not in store:
        return "unknown id"
    fact = _fact(store[operation.fact_id].text)
    if not fact.active:
        return f"the fact is {fact.status}"
    if operation.op == "confirm" and not operation.evidence.strip():
        return "no evidence"
    return None


def _perform(operation: Operation, store: Store, turn: Turn) -> list[MemoryChange]:
    """The changes that a sound operation makes."""
    key = operation.fact_id
    if operation.op == "complete":
        return [_revise("complete", key, store, status="completed")]
    stated = _stated(operation, next_id(_newest(store)))
    if operation.op == "confirm":
        return [_confirm(key, store, stated, turn)]
    if operation.op == "supersede":
        retired = _revise("retire", key, store, status="superseded")
        return [retired, _add("supersede", stated, turn, supersedes=key)]
    for twin, entry in store.items():  # to add what is already stored confirms it
        fact = _fact(entry.text)
        if fact.topic == stated.topic and fact.value == stated.value and fact.active:
            if stated.status == "confirmed":
                return [_confirm(twin, store, stated, turn)]
            return [MemoryChange(operation="add", key=twin, rejected="already stored")]
    return [_add("add", stated, turn, supersedes=None)]


def _stated(operation: Operation, id: str) -> Fact:
    """The fact that an operation states. Without evidence it is a guess."""
    proven = bool(operation.evidence.strip())
    return Fact(
        id=id,
        kind=operation.kind,
        subject=operation.subject,
        predicate=operation.predicate,
        object=operation.object,
        status="confirmed" if proven else "guess",
        confidence=operation.confidence if proven else min(operation.confidence, GUESS_CONFIDENCE),
        evidence=operation.evidence,
    )


def _add(name: str, fact: Fact, turn: Turn, supersedes: str | None) -> MemoryChange:
    if fact.status == "confirmed":
        provenance = Provenance(turn.step, turn.step, turn.frame_sha256, supersedes)
    else:
        provenance = Provenance(turn.step, None, None, supersedes)
    entry = Entry(content=fact.content(), hidden=vars(provenance))
    return MemoryChange(operation=name, key=str(fact.id), entry=entry)


def _confirm(key: str, store: Store, stated: Fact, turn: Turn) -> MemoryChange:
    """Give a stored fact the evidence and confidence that were just stated."""
    old = _fact(store[key].text)
    fact = replace(old, status="confirmed", confidence=stated.confidence, evidence=stated.evidence)
    provenance = replace(
        Provenance.of(store[key]),
        last_confirmed_decision=turn.step,
        evidence_frame_sha256=turn.frame_sha256,
    )
    entry = Entry(content=fact.content(), hidden=vars(provenance))
    return MemoryChange(operation="confirm", key=key, entry=entry)


def _revise(name: str, key: str, store: Store, **fields: Any) -> MemoryChange:
    """Change these fields of a stored fact, and keep its provenance."""
    fact = replace(_fact(store[key].text), **fields)
    entry = Entry(content=fact.content(), hidden=store[key].hidden)
    return MemoryChange(operation=name, key=key, entry=entry)


def _newest(store: Store) -> str | None:
    return list(store)[-1] if store else None


def _mark_conflicts(store: Store) -> list[MemoryChange]:
    """Changes that make each fact list the active ones on its topic with another object."""
    facts = {key: _fact(entry.text) for key, entry in store.items()}
    topics = defaultdict(list)
    for key, fact in facts.items():
        if fact.active:
            topics[fact.topic].append(key)
    changes = []
    for key, fact in facts.items():
        rivals: tuple[str, ...] = ()
        if fact.active and len(topics[fact.topic]) > 1:
            rivals = tuple(
                other for other in topics[fact.topic] if facts[other].value != fact.value
            )
        if rivals != fact.conflicts_with:
            changes.append(_revise("conflict", key, store, conflicts_with=rivals))
    return changes


def _eviction_order(store: Store) -> list[str]:
    newest = _newest(store)  # kept to the last, so that its id is never given again

    def rank(key: str) -> tuple[object, ...]:
        fact = _fact(store[key].text)
        hidden = store[key].hidden
        age = _step(hidden.get("last_confirmed_decision") or hidden.get("first_seen_decision"))
        worth = WORTH.get(fact.status, WORTH["guess"])  # a fork may have set any status
        return key == newest, worth, fact.kind == "objective", age

    return sorted(store, key=rank)


def _text(value: JsonValue) -> str | None:
    return value if isinstance(value, str) else None


def _step(value: JsonValue) -> int | None:
    return value if isinstance(value, int) else None
