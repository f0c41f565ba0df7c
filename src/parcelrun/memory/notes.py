"""The memories that the agent writes in its own words: files, or one compact record."""

from typing import Annotated

from pydantic import Field

from parcelrun.evidence.events import Entry, MemoryChange
from parcelrun.manifest.study import AgentSettings
from parcelrun.memory.protocol import BuiltInMemory, Part, Store, Turn, advised, evict, fits

MAX_FILES = 8  # that one reply should write
MAX_NAME = 80  # characters

STATE = "state"  # the one record's key
MAX_ITEMS = 32
MAX_CHARS = 1000
STATE_LIMIT = "A record over {limit} characters"  # the scripted reader finds its limit by these

Text = Annotated[str, advised(chars=MAX_CHARS)]


class File(Part):
    """A file to write whole. Empty text deletes it."""

    name: Annotated[str, advised(chars=MAX_NAME)]
    text: str


class Files(Part):
    """The reply's `memory` under `notes`."""

    files: Annotated[list[File], advised(items=MAX_FILES)]


class Notes(BuiltInMemory):
    """Files of free text, which the agent creates, replaces and deletes."""

    part: type[Part] | None = Files

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = (
            "`memory` holds your files of notes. To create a file, or to replace its whole text, "
            "put its `name` and `text` in `files` in the `memory` of your reply. Empty text "
            "deletes a file. Files that you do not list stay as they are, so `files` may be empty. "
            f"List at most {MAX_FILES}, with names of at most {MAX_NAME} characters. Beyond "
            f"{settings.memory_max_records} files or {settings.memory_max_chars} characters in "
            "all, those written longest ago are dropped."
        )

    def read(self, store: Store) -> list[str]:
        """Every file, the one written longest ago first."""
        return sorted(store, key=lambda name: _written(store[name]))

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Write or delete each listed file, and evict those that no longer fit."""
        after = {name: store[name] for name in self.read(store)}
        changes = []
        for file in Files.model_validate(turn.reply.memory).files:
            changes.append(self._write_file(after, file))
        return [*changes, *evict(after, list(after), self.settings)]

    def _write_file(self, files: dict[str, Entry], file: File) -> MemoryChange:
        """Make one change to `files`, which stay in their order of writing."""
        name = file.name.strip()[:MAX_NAME]
        if not name:
            return MemoryChange(operation="add", key=name, rejected="a file needs a name")
        if not file.text.strip():
            if files.pop(name, None) is None:
                return MemoryChange(operation="delete", key=name, rejected="there is no such file")
            return MemoryChange(operation="delete", key=name)
        operation = "update" if name in files else "add"
        written = 1 + max(map(_written, files.values()), default=0)
        entry = Entry(content={"name": name, "text": file.text}, hidden={"written": written})
        if not fits([entry], self.settings):
            return MemoryChange(operation=operation, key=name, rejected="over the size cap")
        files.pop(name, None)
        files[name] = entry
        return MemoryChange(operation=operation, key=name, entry=entry)


def _written(file: Entry) -> int:
    """A file's place in the order of writing."""
    return int(str(file.hidden["written"]))


class Location(Part):
    """Where the agent believes that it is."""

    map_label: Text
    local_landmarks: Annotated[list[Text], advised(items=MAX_ITEMS)]
    confidence: float


class RouteStep(Part):
    """A way that the agent tried, and where it led."""

    origin: Text = Field(alias="from")
    action: Text
    result: Text


class StateRecord(Part):
    """The reply's `memory` under `state`."""

    current_goal: Text
    location: Location
    last_action: Text
    last_action_effect: Text
    completed_checkpoints: Annotated[list[Text], advised(items=MAX_ITEMS)]
    route_memory: Annotated[list[RouteStep], advised(items=MAX_ITEMS)]
    open_questions: Annotated[list[Text], advised(items=MAX_ITEMS)]
    recovery_plan: Text


class State(BuiltInMemory):
    """One record, replaced whole by each reply."""

    part: type[Part] | None = StateRecord
    always_changing = True

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        self.instructions = (
            "`memory` holds the one record that you wrote last. The `memory` of your reply "
            "replaces it whole, so carry over what you still need. `confidence` is from 0 to 1. "
            f"Keep each list to {MAX_ITEMS} items and each text to {MAX_CHARS} characters. "
            f"{STATE_LIMIT.format(limit=settings.memory_max_chars)} of JSON is not stored."
        )

    def write(self, store: Store, turn: Turn) -> list[MemoryChange]:
        """Replace the record, unless the new one is too large or the same."""
        entry = Entry(content=turn.reply.memory or {})
        if not fits([entry], self.settings):
            return [MemoryChange(operation="update", key=STATE, rejected="over the size cap")]
        if STATE in store and store[STATE].content == entry.content:
            return []
        return [MemoryChange(operation="update", key=STATE, entry=entry)]
