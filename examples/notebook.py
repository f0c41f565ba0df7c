"""A memory system. Put this file beside a manifest, and write `memory: notebook:Notebook`."""

from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import Part, Store, Turn, evict


class Note(Part):
    note: str


class Notebook:
    part = Note  # the `memory` field of each reply

    def __init__(self, settings: AgentSettings, longest: int = 200) -> None:
        self.settings, self.longest = settings, longest
        self.instructions = f"`memory` lists your notes. Add one, up to {longest} characters."

    def read(self, store: Store) -> list[str]:
        return list(store)

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        key, note = f"n{turn.step}", Note.model_validate(turn.reply.memory).note
        if len(note) > self.longest:
            return [MemoryChange(operation="add", key=key, rejected="too long")]
        after = {**store, key: Entry(content={"note": note})}
        added = MemoryChange(operation="add", key=key, entry=after[key])
        return [added, *evict(after, list(after), self.settings)] if note else []
