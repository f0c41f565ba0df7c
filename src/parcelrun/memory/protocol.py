"""What a memory is: it picks entries of a store to show, within the caps, and proposes changes.

The changes are logged, so the store at any decision can be rebuilt without the memory's code.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field

from parcelrun.evidence.events import Entry, Json, MemoryChange, Reply
from parcelrun.manifest.study import AgentSettings

Store = Mapping[str, Entry]  # in order of first writing


class Part(BaseModel):
    """Base for a piece of the model's reply: closed, and strictly typed."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def advised(items: int | None = None, chars: int | None = None) -> Any:
    """An annotation that puts a length in the schema, for servers to enforce, and checks none."""
    lengths: Json = {"maxItems": items} if items else {"maxLength": chars}
    return Field(json_schema_extra=lengths)


@dataclass(frozen=True)
class Turn:
    """One decision, as a memory sees it: nothing here comes from the oracle."""

    step: int  # for `Entry.hidden`; the agent must not see it
    frame_sha256: str
    reply: Reply  # truncated, with the buttons that were pressed and a sound `memory`
    ask: Callable[[str], str | None]  # a billed question to the same model; None if it failed
    charge: Callable[[str, float], None]  # label and US dollars; call it before you spend
    screenshot: bytes = b""  # the PNG of the frame that the agent decided on

    @property
    def digest(self) -> Json:
        """The decision as a record to store: what was observed, pressed and aimed at."""
        reply = self.reply
        seen = reply.observation.model_dump()
        return {"observation": seen, "actions": [*reply.buttons], "goal": reply.goal}


@dataclass(frozen=True)
class Lookup:
    """What the agent asks its memory for, before it decides."""

    query: str  # in the model's own words
    screenshot: bytes  # the PNG of the current frame


class Matches(list[Entry]):
    """The entries that a search gives, when it also knows how many more matched."""

    def __init__(self, entries: Iterable[Entry], more: int) -> None:
        super().__init__(entries)
        self.more = more


def count_matches(results: list[Entry]) -> int:
    """How many entries a search is known to have matched."""
    return len(results) + (results.more if isinstance(results, Matches) else 0)


class MemorySystem(Protocol):
    """A kind of memory. It is built with AgentSettings, and `memory_options` as keywords."""

    instructions: str  # for the system prompt; state every limit
    part: type[Part] | None  # the reply's `memory` field, if the memory wants one

    def read(self, store: Store) -> list[str]:
        """The keys to show, in order. The same store gives the same keys, within the caps."""

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """The changes after this reply. Reject an impossible one; never raise for it."""


@runtime_checkable
class Searchable(Protocol):
    """A memory that also answers lookups."""

    def search(self, store: Store, lookup: Lookup) -> list[Entry]:
        """The entries to show for a lookup. Those at the end that pass the caps are left out."""


class BuiltInMemory:
    """Base for the memories in the registry: the traits that other code asks about.

    A plug-in need not extend it, and always has these defaults, since `verify` runs no plug-in.
    """

    version = 1  # raise it when its reads or writes change; its instructions are free to
    older_versions: tuple[int, ...] = ()  # that it still plays, when its `version` is set to one
    part: type[Part] | None = None
    always_changing = False  # what it shows changes at each decision, so no cache reaches past it
    own_cap: str | None = None  # the `agent` setting that caps its records, in place of all caps
    libraries: tuple[str, ...] = ()  # the modules that do its work; a study records their versions
    stateful = False  # it keeps state outside the store, so a fork can only wipe it
    is_folder = False  # an outside agent writes it, so it has no caps and cannot be run again
    stores_facts = False  # each entry is a `Fact`

    def read(self, store: Store) -> list[str]:
        """Every entry, in order of first writing."""
        return list(store)


@dataclass(frozen=True)
class Caps:
    """The most that one request may show of a store, lookups included. It may hold more."""

    records: int
    chars: float  # of JSON, which binds all providers alike
    images: int
    lookups: int  # for one decision

    def hold(self, entries: Iterable[Entry]) -> bool:
        """Whether these entries are within the caps."""
        entries = list(entries)
        return (
            len(entries) <= self.records
            and sum(len(entry.text) for entry in entries) <= self.chars
            and sum(1 for entry in entries if entry.screenshot) <= self.images
        )

    def fitting(self, found: list[Entry], shown: list[Entry]) -> list[Entry]:
        """As many of the first entries found as there is room for, beside those already shown."""
        kept: list[Entry] = []
        for entry in found:
            if not self.hold([*shown, *kept, entry]):
                break
            kept.append(entry)
        return kept

    def share_of(self, ranked: list[Entry]) -> list[Entry]:
        """As many of a lookup's best entries as leave equal room for the others. At least one."""
        share = Caps(
            records=self.records // self.lookups,
            chars=self.chars / self.lookups,
            images=self.images // self.lookups,
            lookups=1,
        )
        return share.fitting(ranked, []) or ranked[:1]


def shared_caps(settings: AgentSettings) -> Caps:
    """The caps of every memory that has none of its own."""
    return Caps(
        records=settings.memory_max_records,
        chars=settings.memory_max_chars,
        images=settings.memory_max_images,
        lookups=settings.max_lookups,
    )


def fits(entries: Iterable[Entry], settings: AgentSettings) -> bool:
    """Whether entries are within the study's caps on records, characters and screenshots."""
    return shared_caps(settings).hold(entries)


def evict(store: dict[str, Entry], order: list[str], settings: AgentSettings) -> list[MemoryChange]:
    """Remove keys in this order until the store fits."""
    evicted = []
    for key in order:
        if fits(store.values(), settings):
            break
        del store[key]
        evicted.append(MemoryChange(operation="evict", key=key))
    return evicted
