"""A new built-in memory, which a test adds to a copy of the package."""

from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.memory.protocol import BuiltInMemory, Part


class Marks(Part):
    files: list[str]  # named as under `notes`, and of another shape


class Diary(BuiltInMemory):
    version = 3
    part = Marks
    own_cap = "context_decisions"
    instructions = "Every decision is shown."

    def __init__(self, settings):
        pass

    def write(self, store, turn):
        entry = Entry(content=turn.digest | turn.reply.memory)
        return [MemoryChange(operation="add", key=f"d{turn.step}", entry=entry)]
